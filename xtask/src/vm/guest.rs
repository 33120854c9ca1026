//! One boot of a guest. It may read this machine's files, and nothing that it writes lasts.
//!
//! The job's output, the kernel's log and the guest's report each have a serial port, so that none can
//! be mistaken for another.

use std::fs::{self, File};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};

use super::kernel::Kernel;
use crate::privileges::Privileges;
use crate::process::{CommandExt, which};
use crate::signals::Signals;
use crate::tether::Tethered;

/// What it takes to mount this machine's files.
const MODULES: &[&str] = &["virtio_pci", "9pnet_virtio", "9p", "overlay"];

/// Any of these in the kernel's log fails the run.
const COMPLAINTS: &[&str] = &[
    "cut here",
    "WARNING: CPU",
    "BUG:",
    "Oops",
    "Kernel panic",
    "blocked for more than",
    "detected stall",
    "Out of memory",
];

/// What each first process prints before all else.
const STARTED: &str = "init has started";

const POLL: Duration = Duration::from_millis(100);

pub struct Guest {
    pub kernel: Kernel,
    /// Added to the kernel's command line.
    pub parameters: String,
    /// The first process: a script for busybox, which sees to it that `/job` runs and is reported on.
    pub init: &'static str,
    pub job: String,
    /// More files for the initramfs, and their names there.
    pub files: Vec<(&'static str, PathBuf)>,
}

/// Returns the status of the guest's job.
pub fn run(guest: &Guest, timeout: Duration, signals: &mut Signals) -> Result<u8> {
    let mut outcome = boot(guest, timeout, signals)?;
    if is_emulators_fault(&outcome.0) {
        eprintln!("xtask: the kernel crashed before it ran anything of ours; booting it once more");
        outcome = boot(guest, timeout, signals)?;
    }
    let (console, verdict) = outcome;
    verdict.inspect_err(|_| eprintln!("xtask: the guest's console:\n{console}"))
}

/// While a booting kernel patches its own code, another emulated processor can meet a breakpoint that is gone.
fn is_emulators_fault(console: &str) -> bool {
    console.contains("int3: ") && !console.contains(STARTED)
}

/// Without the processor's help, `/dev/kvm` is a paravirtual kind such as PVM, which is made for guests built for it.
fn has_kvm() -> Result<bool> {
    let processors = fs::read_to_string("/proc/cpuinfo")?;
    Ok(processors.split_whitespace().any(|flag| matches!(flag, "vmx" | "svm"))
        && File::options().read(true).write(true).open("/dev/kvm").is_ok())
}

/// Returns the console's text, and the verdict.
fn boot(guest: &Guest, timeout: Duration, signals: &mut Signals) -> Result<(String, Result<u8>)> {
    let Guest { kernel, parameters, .. } = guest;
    let work = tempfile::Builder::new().prefix("busway-vm-").tempdir()?;
    write_initramfs(guest, work.path()).context("cannot make the initramfs")?;

    let accelerator = if has_kvm()? { "kvm" } else { "tcg" };
    let preemption = kernel.series.preemption();
    eprintln!("xtask: booting Linux {} with preempt={preemption}, on {accelerator}", kernel.release);
    let mut qemu = Tethered::command(Privileges::Withheld);
    qemu.current_dir(&work)
        .args(["qemu-system-x86_64", "-nodefaults", "-no-reboot", "-display", "none"])
        .args(["-accel", accelerator, "-cpu", "max", "-smp", "2", "-m", "3G"])
        .args(["-serial", "file:console", "-serial", "stdio", "-serial", "file:report"])
        .args(["-virtfs", "local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap"])
        .args(["-initrd", "initramfs", "-append"])
        .arg(format!("console=ttyS0 loglevel=5 panic=-1 mitigations=off preempt={preemption} {parameters}"))
        .arg("-kernel")
        .arg(kernel.image());
    let mut qemu = Tethered::start(&mut qemu)?;

    let started = Instant::now();
    while qemu.ended()?.is_none() && started.elapsed() < timeout {
        signals.check()?;
        std::thread::sleep(POLL);
    }
    let has_hung = qemu.ended()?.is_none();
    let status = qemu.stop()?;
    ensure!(has_hung || status.success(), "QEMU failed ({status})");

    let read =
        |name| fs::read(work.path().join(name)).map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    let console = read("console")?;
    let verdict = if has_hung {
        Err(anyhow::anyhow!("the guest had not finished after {} s (see --timeout)", timeout.as_secs()))
    } else {
        judge(&console, &read("report")?, preemption)
    };
    Ok((console, verdict))
}

/// The job's status, if the guest was sound.
fn judge(console: &str, report: &str, preemption: &str) -> Result<u8> {
    if let Some(line) =
        console.lines().find(|line| COMPLAINTS.iter().any(|complaint| line.contains(complaint)))
    {
        bail!("the kernel complained: {line}");
    }
    let value = |key| report.lines().find_map(|line| line.strip_prefix(key));
    let status = value("status ").and_then(|status| status.parse().ok());
    let status = status.context("the guest died before the command ended")?;
    // The kernel lists its models, with the active one in parentheses.
    let models = value("preempt ").unwrap_or_default();
    ensure!(models.contains(&format!("({preemption})")), "preempt={preemption} took no effect: {models:?}");
    Ok(status)
}

fn write_initramfs(guest: &Guest, work: &Path) -> Result<()> {
    let Guest { kernel, init, job, files, .. } = guest;
    let root = work.join("root");
    fs::create_dir_all(root.join("modules"))?;
    fs::copy(which("busybox").context("busybox is not on PATH")?, root.join("busybox"))?;
    fs::write(root.join("init"), init)?;
    fs::set_permissions(root.join("init"), fs::Permissions::from_mode(0o755))?;
    fs::write(root.join("job"), job)?;
    for (name, file) in files {
        fs::copy(file, root.join(name))?;
    }
    symlink(kernel.modules(), root.join("all-modules"))?;
    for (place, file) in kernel.module_files(MODULES)?.iter().enumerate() {
        let name = file.file_name().context("modprobe named no file")?;
        fs::copy(file, root.join(format!("modules/{place:02}-{}", name.display())))?;
    }
    let pack = "./busybox find . | ./busybox cpio -o -H newc >../initramfs";
    Command::new("sh").args(["-c", pack]).current_dir(root).run()
}

#[cfg(test)]
mod tests {
    use super::{is_emulators_fault, judge};

    const REPORT: &str = "preempt none voluntary (full) \r\nstatus 3\r\n";

    #[test]
    fn a_sound_guest_gives_the_status_of_its_job() {
        assert_eq!(judge("[ 9.1] reboot: Power down\r\n", REPORT, "full").unwrap(), 3);
    }

    #[test]
    fn a_complaint_of_the_kernel_outweighs_the_job() {
        let error =
            judge("[ 5.0] WARNING: CPU: 1 PID: 7 at net/core/stream.c\r\n", REPORT, "full").unwrap_err();
        assert!(error.to_string().contains("net/core/stream.c"));
    }

    #[test]
    fn a_crash_is_blamed_on_the_emulator_only_before_init_starts() {
        assert!(is_emulators_fault("[ 3.7] Oops: int3: 0000 [#1]"));
        assert!(!is_emulators_fault("init has started\r\n[ 3.7] Oops: int3: 0000 [#1]"));
    }

    #[test]
    fn a_guest_that_reports_no_status_has_died() {
        assert!(
            judge("", "preempt none voluntary (full)\r\n", "full").unwrap_err().to_string().contains("died")
        );
    }

    #[test]
    fn a_preemption_model_that_was_ignored_fails_the_run() {
        assert!(judge("", REPORT, "voluntary").unwrap_err().to_string().contains("took no effect"));
    }
}
