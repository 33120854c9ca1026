//! Why a bus is not accelerated, in words that tell an administrator what to change.

use crate::Built;
use rustix::thread::{CapabilitySet, capabilities};
use std::error::Error;
use std::io;

/// The oldest kernel that has all the helpers which the programs call.
const OLDEST_KERNEL: (u32, u32) = (5, 17);

const NEEDED: [(CapabilitySet, &str); 4] = [
    (CapabilitySet::BPF, "CAP_BPF"),
    (CapabilitySet::PERFMON, "CAP_PERFMON"),
    (CapabilitySet::NET_ADMIN, "CAP_NET_ADMIN"),
    (CapabilitySet::SYS_ADMIN, "CAP_SYS_ADMIN"),
];

/// What keeps the programs from running.
#[derive(Debug, thiserror::Error)]
pub enum Cause {
    #[error("this busd was built without the `bpf` feature; install a full build")]
    NotBuilt,
    #[error("the router needs a 64-bit little-endian machine")]
    Architecture,
    #[error("busd lacks {}; start it as root, or with these as ambient capabilities", .0.join(", "))]
    Capabilities(Vec<&'static str>),
    #[error("Linux {0} is too old; the router needs 6.1 or later, with the fixes of December 2024")]
    Version(String),
    #[error(
        "cannot make a private network namespace ({0}); it takes CONFIG_NET_NS, CONFIG_INET and CAP_SYS_ADMIN"
    )]
    Network(io::Error),
    #[error("cannot read /sys/kernel/btf/vmlinux ({0}); the kernel needs CONFIG_DEBUG_INFO_BTF")]
    NoBtf(io::Error),
    #[error(
        "the kernel's BTF does not give {0}; the kernel needs CONFIG_BPF_SYSCALL and CONFIG_NET_SOCK_MSG"
    )]
    Layout(String),
    #[error("the kernel was built without CONFIG_BPF_SYSCALL")]
    NoBpf,
    #[error(
        "the kernel does not permit BPF here ({0}); CAP_BPF counts only outside a user namespace, and a container's \
         system-call filter, a security module or lockdown may forbid it"
    )]
    Forbidden(String),
    #[error(
        "the kernel refused the programs ({0}); they need CONFIG_BPF_JIT, CONFIG_BPF_EVENTS and CONFIG_NET_SOCK_MSG"
    )]
    Refused(String),
    #[error(
        "the kernel failed the router's self-test ({0}); it needs Linux 6.1 or later, with the fixes of December 2024"
    )]
    SelfTest(String),
}

impl Cause {
    /// Checks what can be known without trying. Passing proves nothing: the self-test decides.
    pub fn rule_out() -> Result<(), Self> {
        Built::check()?;
        if cfg!(not(all(target_pointer_width = "64", target_endian = "little"))) {
            return Err(Self::Architecture);
        }
        let release = rustix::system::uname().release().to_string_lossy().into_owned();
        if is_too_old(&release) {
            return Err(Self::Version(release));
        }
        let held = capabilities(None).map_or(CapabilitySet::empty(), |sets| sets.effective);
        let missing: Vec<_> =
            NEEDED.iter().filter(|(one, _)| !held.contains(*one)).map(|(_, name)| *name).collect();
        if missing.is_empty() { Ok(()) } else { Err(Self::Capabilities(missing)) }
    }

    /// Sorts a failure to load by the system call's error at its root.
    pub(crate) fn from_load(error: &(dyn Error + 'static)) -> Self {
        let chain = || std::iter::successors(Some(error), |&error| error.source());
        let errno = chain().find_map(|error| error.downcast_ref::<io::Error>()?.raw_os_error());
        let mut detail = last_lines(&error.to_string(), 4);
        if let Some(errno) = errno {
            detail = format!("{detail}: {}", io::Error::from_raw_os_error(errno));
        }
        match errno {
            Some(libc::ENOSYS) => Self::NoBpf,
            Some(libc::EPERM) => Self::Forbidden(detail),
            _ => Self::Refused(detail),
        }
    }
}

fn is_too_old(release: &str) -> bool {
    let mut numbers = release.split(|c: char| !c.is_ascii_digit()).map_while(|part| part.parse().ok());
    numbers.next().zip(numbers.next()).is_some_and(|version| version < OLDEST_KERNEL)
}

/// As one line. A verifier's log is long, and ends in the reason and a line of statistics.
pub(crate) fn last_lines(text: &str, count: usize) -> String {
    let lines: Vec<_> = text.lines().filter(|line| !line.is_empty()).collect();
    lines[lines.len().saturating_sub(count)..].join(" / ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_kernel_that_certainly_lacks_the_helpers_is_too_old() {
        assert!(is_too_old("5.15.0-91-generic"));
        assert!(is_too_old("4.19.0"));
        assert!(!is_too_old("6.1.0-40-amd64"));
        assert!(!is_too_old("10.0"));
        assert!(!is_too_old("custom"));
    }

    #[test]
    fn a_failure_to_load_is_named_by_its_system_call() {
        let cause = |errno| Cause::from_load(&io::Error::from_raw_os_error(errno));
        assert!(matches!(cause(libc::ENOSYS), Cause::NoBpf));
        assert!(matches!(cause(libc::EPERM), Cause::Forbidden(_)));
        assert!(cause(libc::EINVAL).to_string().contains("CONFIG_BPF_JIT"));
    }
}
