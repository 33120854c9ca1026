//! What happens in a child between fork and exec, where another thread may have left any lock taken.

#![allow(unsafe_code)]

use crate::privileges::Account;
use rustix::fs::{Mode, OFlags};
use rustix::process::{Resource, Rlimit};
use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;

pub fn limit_descriptors(command: &mut Command, limit: Rlimit) {
    // SAFETY: it makes one system call.
    unsafe { command.pre_exec(move || Ok(rustix::process::setrlimit(Resource::Nofile, limit)?)) };
}

/// Keeps from a service what was meant for the bus alone, and then makes it `account`'s.
pub fn start_afresh(command: &mut Command, descriptor_limit: Rlimit, account: Option<Account>) {
    limit_descriptors(command, descriptor_limit);
    let last_signal = libc::SIGRTMAX();
    let prepare = move || {
        reset_signals(last_signal);
        // A service is better started with a favour than not at all, as where /proc is missing.
        let _ = give_up_oom_shield();
        let _ = give_up_priority();
        account.as_ref().map_or(Ok(()), Account::assume)
    };
    // SAFETY: it makes system calls and looks nothing up. It takes no lock but the allocator's, which the C
    // library's fork leaves free.
    unsafe { command.pre_exec(prepare) };
}

/// Exec resets the signals that have handlers, but not those that are ignored or blocked.
fn reset_signals(last: libc::c_int) {
    // SAFETY: no handler is installed, and a set of zeroes is a valid, empty one.
    unsafe {
        for signal in 1..=last {
            libc::signal(signal, libc::SIG_DFL);
        }
        let none: libc::sigset_t = std::mem::zeroed();
        libc::sigprocmask(libc::SIG_SETMASK, &raw const none, std::ptr::null_mut());
    }
}

fn give_up_oom_shield() -> io::Result<()> {
    let file = rustix::fs::open(c"/proc/self/oom_score_adj", OFlags::RDWR | OFlags::CLOEXEC, Mode::empty())?;
    let mut sign = [0];
    rustix::io::pread(&file, &mut sign, 0)?;
    if sign == *b"-" {
        rustix::io::write(&file, b"0")?;
    }
    Ok(())
}

fn give_up_priority() -> io::Result<()> {
    if rustix::process::getpriority_process(None)? < 0 {
        rustix::process::setpriority_process(None, 0)?;
    }
    Ok(())
}
