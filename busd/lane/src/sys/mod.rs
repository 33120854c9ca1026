//! System calls.
//!
//! None of them changes `errno` or is a cancellation point. They avoid libc's wrappers, which `libbusway.so`
//! replaces.

#![allow(unsafe_code)]

mod memory;
mod socket;

use core::ffi::{CStr, c_int, c_long, c_short};
use core::sync::atomic::AtomicU32;
use core::{fmt, mem, ptr};

pub(super) use memory::Inherited;
pub use memory::{Mapping, Zeroed};
pub use socket::*;

pub type RawFd = c_int;

pub type Result<T> = core::result::Result<T, Errno>;

/// The number of an operating-system error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Errno(pub c_int);

impl Errno {
    pub const AGAIN: Self = Self(libc::EAGAIN);
    pub const INTERRUPTED: Self = Self(libc::EINTR);

    /// Stores this number in the thread's `errno`.
    #[inline]
    pub fn set(self) {
        // SAFETY: libc gives each thread a valid location.
        unsafe { *libc::__errno_location() = self.0 };
    }

    /// Reads the thread's `errno`.
    #[inline]
    pub fn last() -> Self {
        // SAFETY: libc gives each thread a valid location.
        Self(unsafe { *libc::__errno_location() })
    }
}

impl fmt::Display for Errno {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "a system call on the connection to the bus failed with errno {}", self.0)
    }
}

impl core::error::Error for Errno {}

/// Runs a libc function that fails with a negative result, and leaves `errno` as it was.
#[inline]
pub fn checked<T: TryInto<usize>>(function: impl FnOnce() -> T) -> Result<usize> {
    let saved = Errno::last();
    let result = function().try_into().map_err(|_| Errno::last());
    saved.set();
    result
}

fn descriptor(result: Result<usize>) -> Result<Fd> {
    RawFd::try_from(result?).map(Fd).map_err(|_| Errno(libc::EBADF))
}

/// A descriptor that is closed when dropped.
#[derive(Debug)]
pub struct Fd(RawFd);

impl Fd {
    #[inline]
    pub fn raw(&self) -> RawFd {
        self.0
    }

    /// Gives up the number without closing it.
    pub fn leak(self) -> RawFd {
        mem::ManuallyDrop::new(self).0
    }

    /// Makes a close-on-exec duplicate whose number is at least `lowest`.
    pub fn duplicate(&self, lowest: RawFd) -> Result<Self> {
        // SAFETY: the command takes an integer.
        descriptor(checked(|| unsafe {
            libc::syscall(libc::SYS_fcntl, self.0, libc::F_DUPFD_CLOEXEC, lowest)
        }))
    }

    /// Puts a close-on-exec duplicate in the place of `target`.
    pub fn duplicate_onto(&self, target: RawFd) -> Result<()> {
        // SAFETY: the call takes only integers.
        checked(|| unsafe { libc::syscall(libc::SYS_dup3, self.0, target, libc::O_CLOEXEC) }).map(drop)
    }
}

impl Drop for Fd {
    fn drop(&mut self) {
        // The number is free whatever the result.
        let _ = close(self.0);
    }
}

pub fn close(fd: RawFd) -> Result<usize> {
    // SAFETY: the call takes an integer.
    checked(|| unsafe { libc::syscall(libc::SYS_close, fd) })
}

pub fn closes_on_exec(fd: RawFd) -> bool {
    // SAFETY: the command takes no argument.
    checked(|| unsafe { libc::syscall(libc::SYS_fcntl, fd, libc::F_GETFD) }).is_ok_and(|flags| flags & 1 != 0)
}

pub fn status_flags(fd: RawFd) -> Result<c_int> {
    // SAFETY: the command takes no argument.
    let flags = checked(|| unsafe { libc::syscall(libc::SYS_fcntl, fd, libc::F_GETFL) })?;
    c_int::try_from(flags).map_err(|_| Errno(libc::EOVERFLOW))
}

pub fn set_status_flags(fd: RawFd, flags: c_int) -> Result<()> {
    // SAFETY: the command takes an integer.
    checked(|| unsafe { libc::syscall(libc::SYS_fcntl, fd, libc::F_SETFL, flags) }).map(drop)
}

/// The user who owns a file.
pub(super) fn owner(path: &CStr) -> Result<libc::uid_t> {
    // SAFETY: the structure holds only integers.
    let mut status: libc::stat = unsafe { mem::zeroed() };
    // SAFETY: the path ends in NUL, and the structure is ours to write.
    checked(|| unsafe { libc::stat(path.as_ptr(), &raw mut status) })?;
    Ok(status.st_uid)
}

/// Reads the beginning of a file.
pub(super) fn read_file(path: &CStr, buffer: &mut [u8]) -> Result<usize> {
    let flags = libc::O_RDONLY | libc::O_CLOEXEC;
    // SAFETY: the path ends in NUL.
    let file = descriptor(checked(|| unsafe {
        libc::syscall(libc::SYS_openat, libc::AT_FDCWD, path.as_ptr(), flags)
    }))?;
    // SAFETY: the pointer and the length are a slice's.
    checked(|| unsafe { libc::syscall(libc::SYS_read, file.0, buffer.as_mut_ptr(), buffer.len()) })
}

/// Waits for `events`, at most `timeout` milliseconds unless that is negative.
pub(super) fn poll(fd: RawFd, events: c_short, timeout: c_int) -> Result<()> {
    let mut entry = libc::pollfd { fd, events, revents: 0 };
    let mut limit = [c_long::from(timeout / 1000), c_long::from(timeout % 1000) * 1_000_000];
    let limit = if timeout < 0 { ptr::null_mut() } else { &raw mut limit };
    // SAFETY: there is one entry, the limit is null or the kernel's timespec, and there is no signal mask.
    checked(|| unsafe { libc::syscall(libc::SYS_ppoll, &raw mut entry, 1usize, limit, 0usize, 0usize) })
        .map(drop)
}

/// The monotonic clock, in milliseconds.
pub(super) fn now() -> u64 {
    // SAFETY: the structure holds only integers.
    let mut time: libc::timespec = unsafe { mem::zeroed() };
    // SAFETY: the structure is ours to write. The call cannot fail for this clock.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &raw mut time) };
    u64::try_from(time.tv_sec).unwrap_or(0) * 1000 + u64::try_from(time.tv_nsec).unwrap_or(0) / 1_000_000
}

pub fn process_id() -> libc::pid_t {
    // SAFETY: the call has no precondition.
    unsafe { libc::getpid() }
}

/// A number that is not zero, and that no other living thread has.
#[inline]
pub(super) fn thread() -> usize {
    // SAFETY: the call has no precondition.
    unsafe { libc::pthread_self() as *const () }.addr()
}

/// Sleeps while `word` holds `value`. It may return early.
pub(super) fn sleep_while(word: &AtomicU32, value: u32) {
    let operation = libc::FUTEX_WAIT | libc::FUTEX_PRIVATE_FLAG;
    // SAFETY: the word outlives the call, and there is no timeout.
    let _ = checked(|| unsafe { libc::syscall(libc::SYS_futex, word.as_ptr(), operation, value, 0usize) });
}

pub(super) fn wake_all(word: &AtomicU32) {
    let operation = libc::FUTEX_WAKE | libc::FUTEX_PRIVATE_FLAG;
    // SAFETY: the word outlives the call.
    let _ = checked(|| unsafe { libc::syscall(libc::SYS_futex, word.as_ptr(), operation, c_int::MAX) });
}

pub(super) fn raise_sigpipe() {
    // SAFETY: the call takes an integer.
    let _ = checked(|| unsafe { libc::raise(libc::SIGPIPE) });
}

/// Whether every handler that can have interrupted this thread's wait was installed with `SA_RESTART`.
pub(super) fn all_handlers_restart() -> bool {
    // A thread that waits causes none of these.
    const FAULTS: [c_int; 6] =
        [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE, libc::SIGTRAP, libc::SIGSYS];
    // SAFETY: both structures hold only integers and nullable pointers.
    let (mut blocked, mut action): (libc::sigset_t, libc::sigaction) = unsafe { mem::zeroed() };
    // SAFETY: with no new set, the call only writes the old one.
    unsafe { libc::pthread_sigmask(libc::SIG_BLOCK, ptr::null(), &raw mut blocked) };
    (1..libc::SIGRTMAX() + 1).filter(|signal| !FAULTS.contains(signal)).all(|signal| {
        // SAFETY: the set is initialised, and with no new action the second call only writes the old one.
        let deliverable = unsafe {
            checked(|| libc::sigismember(&raw const blocked, signal)) == Ok(0)
                && checked(|| libc::sigaction(signal, ptr::null(), &raw mut action)).is_ok()
        };
        // A handler for one use has removed itself by now, and left its flags.
        let handled = action.sa_sigaction > libc::SIG_IGN || action.sa_flags & libc::SA_RESETHAND != 0;
        !deliverable || !handled || action.sa_flags & libc::SA_RESTART != 0
    })
}
