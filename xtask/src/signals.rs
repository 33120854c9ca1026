//! Requests to stop, turned into events so that xtask leaves through its destructors.

use std::process::{Child, ExitStatus};

use anyhow::{Result, bail};
use rustix::process::{Pid, Signal, kill_process};
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;

pub struct Signals {
    source: SignalsInfo<WithRawSiginfo>,
    stop_requested: bool,
}

impl Signals {
    /// From now on SIGINT, SIGTERM and SIGHUP no longer end this process.
    pub fn catch() -> Result<Self> {
        Ok(Self { source: SignalsInfo::new([SIGINT, SIGTERM, SIGHUP, SIGCHLD])?, stop_requested: false })
    }

    /// Sleeps until a child ends or a signal asks us to stop, and says whether one has asked. May wake early.
    pub fn wait(&mut self) -> bool {
        self.stop_requested |= self.source.wait().filter(|info| info.si_signo != SIGCHLD).count() > 0;
        self.stop_requested
    }

    /// Fails if a signal has asked us to stop.
    pub fn check(&mut self) -> Result<()> {
        self.stop_requested |= self.source.pending().filter(|info| info.si_signo != SIGCHLD).count() > 0;
        if self.stop_requested {
            bail!("interrupted");
        }
        Ok(())
    }

    /// Waits for `child`. Requests to stop go to it, and it decides.
    pub fn relay_to(&mut self, child: &mut Child) -> Result<ExitStatus> {
        loop {
            if let Some(status) = child.try_wait()? {
                return Ok(status);
            }
            for info in self.source.wait().filter(|info| info.si_signo != SIGCHLD) {
                self.stop_requested = true;
                // The terminal sends Ctrl-C to the whole process group: the child has that one already.
                let is_ctrl_c = info.si_signo == SIGINT && info.si_code == libc::SI_KERNEL;
                if let Some(signal) = Signal::from_named_raw(info.si_signo).filter(|_| !is_ctrl_c) {
                    kill_process(Pid::from_child(child), signal)?;
                }
            }
        }
    }
}
