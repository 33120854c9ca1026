//! Keeping signals for the program that this process executes next.
//!
//! What a handler has noted is forgotten in an exec, and so is what any thread but the executing one has taken. A
//! signal that is pending for the main thread stays.

use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};

/// While it lives, its signals wait at the main thread, which alone may make and drop it.
pub struct Deferral {
    signals: SigSet,
    earlier: Vec<(Signal, SigAction)>,
}

extern "C" fn pass_to_main_thread(signal: libc::c_int) {
    // SAFETY: both are plain system calls. Neither fails, so errno stays.
    unsafe { libc::syscall(libc::SYS_tgkill, libc::getpid(), libc::getpid(), signal) };
}

impl Deferral {
    pub fn begin(signals: SigSet) -> nix::Result<Self> {
        signals.thread_block()?;
        let mut deferral = Self { signals, earlier: Vec::new() };
        let action = SigAction::new(SigHandler::Handler(pass_to_main_thread), SaFlags::SA_RESTART, signals);
        for signal in &signals {
            // SAFETY: the handler is safe in any context.
            deferral.earlier.push((signal, unsafe { sigaction(signal, &action) }?));
        }
        Ok(deferral)
    }
}

impl Drop for Deferral {
    fn drop(&mut self) {
        for (signal, action) in &self.earlier {
            // SAFETY: it was the signal's action before.
            let _ = unsafe { sigaction(*signal, action) };
        }
        let _ = self.signals.thread_unblock();
    }
}
