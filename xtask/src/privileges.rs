//! The rights to load BPF programs.
//!
//! Nothing runs as another user than the caller: sudo only lends a program the four capabilities.

use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{getgid, getuid};
use rustix::thread::{self, CapabilitySet};

use crate::process::which;

const NEEDED: CapabilitySet = CapabilitySet::BPF
    .union(CapabilitySet::PERFMON)
    .union(CapabilitySet::NET_ADMIN)
    .union(CapabilitySet::SYS_ADMIN);

/// How a program comes by the capabilities, if it does.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Privileges {
    Inherited,
    Sudo,
    /// It gets none of them, even if we have them.
    Withheld,
}

impl Privileges {
    /// Finds a way to the capabilities, which may ask for a password. The error says why there is none.
    pub fn acquire() -> Result<Self> {
        let lacking = NEEDED - thread::capabilities(None)?.effective;
        if lacking.is_empty() {
            return Ok(Self::Inherited);
        }
        let is_bounded = |one: &CapabilitySet| !thread::capability_is_in_bounding_set(*one).unwrap_or(false);
        let out_of_reach: CapabilitySet = lacking.iter().filter(is_bounded).collect();
        ensure!(
            out_of_reach.is_empty(),
            "not even root can have {} here, as in a container",
            names(out_of_reach)
        );
        let lacking = names(lacking);
        ensure!(!getuid().is_root(), "this process is root, but without {lacking}");
        ensure!(which("sudo").is_some(), "loading needs {lacking}, and there is no sudo to ask");

        eprintln!("xtask: asking sudo for {lacking}, to load the BPF programs");
        ask_sudo(&[])
            // The real uses run in the background, where sudo cannot ask again.
            .and_then(|()| ask_sudo(&["--non-interactive"]))
            .with_context(|| format!("loading needs {lacking}, which sudo did not grant"))?;
        Ok(Self::Sudo)
    }
}

fn ask_sudo(options: &[&str]) -> Result<()> {
    let output =
        Command::new("sudo").args(options).args(sudo_args()).arg("true").stdin(Stdio::null()).output()?;
    if !output.status.success() {
        let complaint = String::from_utf8_lossy(&output.stderr);
        bail!(complaint.lines().last().map_or(output.status.to_string(), str::to_owned));
    }
    Ok(())
}

/// What stands between `sudo` and a command, for it to run as us with the capabilities.
/// `NAME=VALUE` words may follow.
pub fn sudo_args() -> Vec<String> {
    let capabilities = NEEDED.iter_names().map(|(name, _)| format!("+{}", name.to_lowercase()));
    let capabilities = capabilities.collect::<Vec<_>>().join(",");
    let mut args = vec![
        "setpriv".to_owned(),
        format!("--reuid={}", getuid().as_raw()),
        format!("--regid={}", getgid().as_raw()),
        "--init-groups".to_owned(),
        format!("--inh-caps={capabilities}"),
        format!("--ambient-caps={capabilities}"),
        "env".to_owned(),
    ];
    // sudo resets the environment. Only these come back, since a command line is public and is logged.
    args.extend(std::env::vars_os().filter_map(|(name, value)| {
        let (name, value) = (name.to_str()?, value.to_str()?);
        let is_kept = ["PATH", "HOME", "USER", "LOGNAME", "TMPDIR", "CI", "CARGO", "CARGO_HOME"]
            .contains(&name)
            || ["BUSWAY_", "RUST_", "RUSTUP_HOME"].iter().any(|prefix| name.starts_with(prefix));
        is_kept.then(|| format!("{name}={value}"))
    }));
    args
}

/// Gives up the capabilities, for this thread and all that it starts.
pub fn renounce() -> Result<()> {
    let mut sets = thread::capabilities(None)?;
    sets.effective -= NEEDED;
    sets.permitted -= NEEDED;
    sets.inheritable -= NEEDED;
    thread::set_capabilities(None, sets)?;
    // Root would get them back with its next exec.
    Ok(thread::set_no_new_privs(true)?)
}

fn names(set: CapabilitySet) -> String {
    set.iter_names().map(|(name, _)| format!("CAP_{name}")).collect::<Vec<_>>().join(", ")
}
