//! Servers that cannot outlive xtask, however it ends.
//!
//! A second xtask, the tether, runs the server and stops it when its own standard input closes. Unlike
//! a signal, that reaches through sudo and needs no living sender. The two have a process group of their
//! own, so that a Ctrl-C meant for a client leaves the server alone.

use std::ffi::OsString;
use std::io;
use std::os::unix::process::CommandExt as _;
use std::process::{Child, Command, ExitCode, ExitStatus, Stdio};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use rustix::process::{Pid, Signal, kill_process};

use crate::privileges::{self, Privileges};
use crate::process::{CommandExt, XTASK, exit_code};

/// How long a server may take to obey SIGTERM.
const GRACE: Duration = Duration::from_secs(10);

/// A running server. Dropping it stops the server, and waits.
pub struct Tethered(pub Child);

impl Tethered {
    /// A command to which the caller adds the server's program and arguments, and then hands to `start`.
    pub fn command(privileges: Privileges) -> Command {
        let mut command;
        if privileges == Privileges::Sudo {
            command = Command::new("sudo");
            command.arg("--non-interactive").args(privileges::sudo_args()).arg(&*XTASK);
        } else {
            command = Command::new(&*XTASK);
        }
        command
            .arg("tether")
            .args((privileges == Privileges::Withheld).then_some("--unprivileged"))
            .arg("--");
        command
    }

    pub fn start(command: &mut Command) -> Result<Self> {
        Ok(Self(command.stdin(Stdio::piped()).process_group(0).start()?))
    }

    /// The server's status, if it has ended.
    pub fn ended(&mut self) -> Result<Option<ExitStatus>> {
        Ok(self.0.try_wait()?)
    }

    pub fn stop(&mut self) -> Result<ExitStatus> {
        drop(self.0.stdin.take());
        Ok(self.0.wait()?)
    }
}

impl Drop for Tethered {
    fn drop(&mut self) {
        if let Err(error) = self.stop() {
            eprintln!("xtask: cannot wait for a server: {error}");
        }
    }
}

#[derive(clap::Args)]
pub struct Args {
    #[arg(long)]
    unprivileged: bool,
    program: OsString,
    args: Vec<OsString>,
}

/// The tether itself. Its status is the server's.
pub fn main(args: &Args) -> Result<ExitCode> {
    if args.unprivileged {
        privileges::renounce()?;
    }
    let mut server = Command::new(&args.program).args(&args.args).stdin(Stdio::null()).start()?;
    privileges::renounce()?;
    let pid = Pid::from_child(&server);
    thread::spawn(move || {
        // An error cuts the tether too, and a server that cannot be signalled has already ended.
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        let _ = kill_process(pid, Signal::TERM);
        thread::sleep(GRACE);
        let _ = kill_process(pid, Signal::KILL);
    });
    Ok(exit_code(server.wait()?))
}
