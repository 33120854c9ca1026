//! What a process inherits: descriptors by number, and the environment.
//!
//! All of this but [`bequeath`] is for a process that has one thread.

use rustix::io::{FdFlags, fcntl_setfd};
use rustix::process::Pid;
use std::ffi::OsStr;
use std::os::fd::{BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::{env, fs, io};

pub fn is_open(number: RawFd) -> bool {
    // SAFETY: it only reads a flag, and fails for a number that is not open.
    unsafe { libc::fcntl(number, libc::F_GETFD) >= 0 }
}

/// A close-on-exec copy of an inherited descriptor.
pub fn duplicate(number: RawFd) -> io::Result<OwnedFd> {
    // SAFETY: it changes no existing descriptor, and fails for a number that is not open.
    match unsafe { libc::fcntl(number, libc::F_DUPFD_CLOEXEC, 3) } {
        ..0 => Err(io::Error::last_os_error()),
        // SAFETY: the kernel has just made it.
        copy => Ok(unsafe { OwnedFd::from_raw_fd(copy) }),
    }
}

/// Closes a descriptor that whoever started us has named as ours.
pub fn close_inherited(number: RawFd) {
    // SAFETY: it was open before we opened any, so nothing in this process owns it.
    unsafe { libc::close(number) };
}

/// Takes a descriptor that the state says was left open for this program. Each is named once.
pub fn adopt(number: RawFd) -> io::Result<OwnedFd> {
    // SAFETY: it only sets a flag, and fails for a number that is not open.
    if number < 3 || unsafe { libc::fcntl(number, libc::F_SETFD, libc::FD_CLOEXEC) } < 0 {
        return Err(io::Error::other(format!("descriptor {number} was not passed")));
    }
    // SAFETY: it was open before we opened any, so nothing in this process owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(number) })
}

/// Says whether a descriptor stays open in the program that this process executes next.
pub fn bequeath(number: RawFd, stays: bool) {
    // SAFETY: it only sets a flag, and fails for a number that is not open.
    unsafe { libc::fcntl(number, libc::F_SETFD, if stays { 0 } else { libc::FD_CLOEXEC }) };
}

/// Makes a further child of this process's parent, which runs `work` and then exits.
pub fn fork_sibling(work: impl FnOnce()) -> io::Result<Pid> {
    // SAFETY: without a stack or a shared resource this is a fork, and no other thread can hold a lock.
    match unsafe { libc::syscall(libc::SYS_clone, libc::CLONE_PARENT | libc::SIGCHLD, 0, 0, 0, 0) } {
        0 => {
            work();
            // SAFETY: it ends the process without running anything of the parent's.
            unsafe { libc::_exit(1) }
        }
        pid => pid
            .try_into()
            .ok()
            .filter(|&pid| pid > 0)
            .and_then(Pid::from_raw)
            .ok_or_else(io::Error::last_os_error),
    }
}

/// Keeps all but the standard descriptors from the programs that we start.
pub fn close_all_on_exec() {
    // Without /proc there is no helper or launcher to start either.
    for entry in fs::read_dir("/proc/self/fd").into_iter().flatten().flatten() {
        if let Some(number @ 3..) = entry.file_name().to_str().and_then(|name| name.parse().ok()) {
            // SAFETY: it was just listed, and no other thread could have closed it.
            let _ = fcntl_setfd(unsafe { BorrowedFd::borrow_raw(number) }, FdFlags::CLOEXEC);
        }
    }
}

/// Sets or removes a variable of the environment.
pub fn set_variable(name: &str, value: Option<&OsStr>) {
    // SAFETY: no other thread can be reading the environment.
    unsafe {
        match value {
            Some(value) => env::set_var(name, value),
            None => env::remove_var(name),
        }
    }
}

/// Returns the child's pid in the parent, and nothing in the child.
pub fn fork() -> io::Result<Option<nix::unistd::Pid>> {
    // SAFETY: no other thread can hold a lock that the child would need.
    Ok(match unsafe { nix::unistd::fork() }? {
        nix::unistd::ForkResult::Parent { child } => Some(child),
        nix::unistd::ForkResult::Child => None,
    })
}
