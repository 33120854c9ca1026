//! Being the network helper: its privileges, and how it starts its successor.

use crate::log::{self, Detached, Sinks};
use crate::options::Options;
use crate::{installed, privileges, sys};
use anyhow::{Context, Result};
use busway_shaper::{Process, protocol};
use rustix::process::{DumpableBehavior, Pid, set_dumpable_behavior};
use rustix::thread::CapabilitySet;
use std::ffi::OsString;
use std::os::unix::net::UnixStream;
use std::path::Path;

struct This<'a> {
    options: &'a Options,
    _log: Option<Detached>,
}

pub fn arguments(sinks: Sinks, installed: &Path) -> [OsString; 3] {
    let sinks = match sinks {
        Sinks::Stderr => "--nosyslog",
        Sinks::System => "--syslog-only",
        Sinks::Both => "--syslog",
    };
    ["--network-helper".into(), sinks.into(), installed::argument(installed)]
}

pub fn serve(options: &Options) -> Result<()> {
    let _ = rustix::thread::set_name(c"busd-network");
    // The daemon runs as the same user, and must not reach the programs by tracing this process.
    set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    busway_shaper::be_helper(&mut This { options, _log: None })
}

impl Process for This<'_> {
    fn drop_privileges(&mut self, kept: CapabilitySet) -> Result<()> {
        privileges::drop_all_but(kept, self.options.helper_user.as_ref())?;
        // Waiting for the log, it would leave the interfaces throttled.
        self._log = Some(log::detach());
        // A change of user sets it to the machine's default.
        Ok(set_dumpable_behavior(DumpableBehavior::NotDumpable)?)
    }

    fn start_successor(&self, input: &UnixStream, capabilities: CapabilitySet) -> Result<Pid> {
        let path = self.options.installed.as_deref().context("it does not know where busd is installed")?;
        let program = installed::open_trusted(path)?;
        let arguments = ["busd".into()].into_iter().chain(arguments(self.options.sinks(false), path));
        // The only other threads are the log's. Idle or stuck in a write, they hold no lock that the child needs.
        log::catch_up();
        Ok(sys::process::fork_sibling(|| {
            let prepared =
                privileges::pass_on(capabilities).and_then(|()| Ok(nix::unistd::dup2_stdin(input)?));
            let error = prepared.err().unwrap_or_else(|| installed::execute(&program, arguments));
            let _ = protocol::send(input, &Err::<(), _>(format!("cannot execute {path:?}: {error}")));
        })?)
    }
}
