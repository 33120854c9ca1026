//! The descriptors that the bus was started with. None of them, and no word of them, reaches its children.

use crate::options::Options;
use crate::sys::process;
use anyhow::{Context, Result, ensure};
use std::collections::BTreeSet;
use std::fs::File;
use std::io::Write;
use std::os::fd::OwnedFd;

/// Must come before anything is opened, which could take a number that was named by mistake.
pub fn check(options: &Options) -> Result<()> {
    for number in [options.print_address, options.print_pid].into_iter().flatten() {
        ensure!(process::is_open(number), "cannot print to descriptor {number}: it is not open");
    }
    Ok(())
}

/// Returns the service manager's sockets, and where to print.
pub fn take(options: &Options) -> Result<(Vec<OwnedFd>, Reports)> {
    let passed: Vec<_> = sd_notify::listen_fds().context("cannot take the sockets of LISTEN_FDS")?.collect();
    let sockets = passed.iter().copied().map(process::duplicate).collect::<Result<_, _>>()?;
    let [address, pid] = [options.print_address, options.print_pid];
    let file =
        |number: Option<_>| number.map(|number| process::duplicate(number).map(File::from)).transpose();
    let reports = Reports { address: file(address)?, pid: file(pid)? };

    let named: BTreeSet<_> = passed.into_iter().chain(address).chain(pid).collect();
    named.range(3..).copied().for_each(process::close_inherited);
    process::close_all_on_exec();
    for name in ["LISTEN_PID", "LISTEN_PIDFDID", "LISTEN_FDS", "LISTEN_FDNAMES"] {
        process::set_variable(name, None);
    }
    nix::unistd::dup2_stdin(super::fork::null()?)?;
    Ok((sockets, reports))
}

/// Where `--print-address` and `--print-pid` go.
pub struct Reports {
    address: Option<File>,
    pid: Option<File>,
}

impl Reports {
    /// Closes the descriptors too: some readers wait for the end.
    pub fn print(self, address: &str) -> Result<()> {
        // In one write, since other readers take what their first read returns.
        let print = |file: Option<File>, line: String| {
            file.map_or(Ok(()), |mut file| file.write_all(line.as_bytes()))
        };
        print(self.address, format!("{address}\n")).context("cannot print the address")?;
        print(self.pid, format!("{}\n", std::process::id())).context("cannot print the process id")
    }
}
