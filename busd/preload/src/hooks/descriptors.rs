//! The hooks that duplicate, close and control descriptors.
//!
//! `fcntl`, `ioctl` and `syscall` are variadic. On the machines that the library supports, their further
//! arguments arrive as fixed ones would.

use core::ffi::{c_int, c_long, c_uint, c_ulong};

use busway_lane::sys::{self as lane_sys, checked};
use busway_lane::{Endpoint, Errno};

use super::finish;
use super::socket::ask_unix;
use crate::descriptors::{self, find_to_change};
use crate::next;
use crate::slot::find;

#[unsafe(no_mangle)]
unsafe extern "C" fn close(fd: c_int) -> c_int {
    match find_to_change(fd) {
        Some(found) => finish(descriptors::close(found)),
        // SAFETY: libc's contract.
        None => unsafe { next::close(fd) },
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn close_range(first: c_uint, last: c_uint, flags: c_int) -> c_int {
    // SAFETY: libc's contract.
    close_many(first, last, flags, |first, last, flags| unsafe { next::close_range(first, last, flags) })
}

/// Programs that are older than glibc's `close_range` make the system call through this function.
#[unsafe(no_mangle)]
#[expect(clippy::cast_possible_truncation, reason = "the kernel too reads only the arguments' low halves")]
unsafe extern "C" fn syscall(
    number: c_long,
    a: usize,
    b: usize,
    c: usize,
    d: usize,
    e: usize,
    f: usize,
) -> c_long {
    // SAFETY: libc's contract.
    let call = |a, b, c| unsafe { next::syscall(number, a, b, c, d, e, f) };
    let [first, last, flags] = [a as c_uint, b as c_uint, c as c_uint];
    match number {
        libc::SYS_close if let Some(found) = find_to_change(first.cast_signed()) => {
            finish(descriptors::close(found))
        }
        libc::SYS_close_range => close_many(first, last, flags.cast_signed(), |first, last, flags| {
            call(first as usize, last as usize, flags.cast_unsigned() as usize) as c_int
        })
        .into(),
        libc::SYS_clone | libc::SYS_clone3 => {
            crate::process::share_connections();
            call(a, b, c)
        }
        _ => call(a, b, c),
    }
}

fn close_many(
    first: c_uint,
    last: c_uint,
    flags: c_int,
    call: impl Fn(c_uint, c_uint, c_int) -> c_int,
) -> c_int {
    if flags.cast_unsigned() & libc::CLOSE_RANGE_CLOEXEC != 0 || !descriptors::range_needs_care(first, last) {
        return call(first, last, flags);
    }
    // A range that holds nothing fails as the whole call would, or unshares the table, before anything is closed.
    let probe = checked(|| call(c_uint::MAX, c_uint::MAX, flags));
    finish(
        probe.and_then(|_| {
            descriptors::close_range(first, last, |first, last| checked(|| call(first, last, 0)))
        }),
    )
}

#[unsafe(no_mangle)]
unsafe extern "C" fn closefrom(first: c_int) {
    // SAFETY: libc's contract.
    let call = |first| unsafe { next::closefrom(first) };
    let start = first.max(0).cast_unsigned();
    if !descriptors::range_needs_care(start, c_uint::MAX) {
        return call(first);
    }
    // This function cannot fail, so it does without `close_range`, which a seccomp filter may refuse.
    let _ = descriptors::close_range(start, c_uint::MAX, |first, last| {
        match last {
            c_uint::MAX => call(first.cast_signed()),
            _ => (first..last + 1).for_each(|fd| _ = lane_sys::close(fd.cast_signed())),
        }
        Ok(0)
    });
}

/// Makes a call that duplicates `fd` to a free number.
#[inline]
fn duplicate(fd: c_int, call: impl FnOnce() -> c_int) -> c_int {
    match find_to_change(fd).filter(|found| !found.hidden) {
        Some(found) => finish(descriptors::duplicate(found, || checked(call))),
        None => call(),
    }
}

/// Makes a call that duplicates `old` onto `new`.
#[inline]
fn replace(old: c_int, new: c_int, call: impl Fn() -> c_int) -> c_int {
    match (find_to_change(old).filter(|found| !found.hidden), find_to_change(new)) {
        (None, None) => call(),
        _ if old == new => call(),
        (source, target) => finish(descriptors::replace(source, new, target, || checked(&call))),
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn dup(fd: c_int) -> c_int {
    // SAFETY: libc's contract.
    duplicate(fd, || unsafe { next::dup(fd) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn dup2(old: c_int, new: c_int) -> c_int {
    // SAFETY: libc's contract.
    replace(old, new, || unsafe { next::dup2(old, new) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn dup3(old: c_int, new: c_int, flags: c_int) -> c_int {
    // SAFETY: libc's contract.
    replace(old, new, || unsafe { next::dup3(old, new, flags) })
}

/// Makes a call that may change `O_NONBLOCK`, and notes what it is afterwards.
fn change_status(fd: c_int, call: impl FnOnce() -> c_int) -> c_int {
    let Some(found) = find(fd) else { return call() };
    finish(found.with(|connection, lane| {
        let result = checked(call)?;
        connection.set_nonblocking(lane_sys::status_flags(lane)? & libc::O_NONBLOCK != 0);
        Ok(result)
    }))
}

#[inline]
fn control(fd: c_int, command: c_int, call: impl FnOnce() -> c_int) -> c_int {
    match command {
        libc::F_DUPFD | libc::F_DUPFD_CLOEXEC => duplicate(fd, call),
        libc::F_SETFL => change_status(fd, call),
        // A program that goes through all its descriptors must not hand the unix socket to the next.
        libc::F_SETFD if find(fd).is_some_and(|found| found.hidden) => 0,
        _ => call(),
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn fcntl(fd: c_int, command: c_int, argument: usize) -> c_int {
    // SAFETY: libc's contract.
    control(fd, command, || unsafe { next::fcntl(fd, command, argument) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn fcntl64(fd: c_int, command: c_int, argument: usize) -> c_int {
    // SAFETY: libc's contract.
    control(fd, command, || unsafe { next::fcntl64(fd, command, argument) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ioctl(fd: c_int, request: c_ulong, argument: usize) -> c_int {
    // SAFETY: libc's contract.
    let call = |fd| unsafe { next::ioctl(fd, request, argument) };
    match (request, find(fd)) {
        (libc::FIONBIO, _) => change_status(fd, || call(fd)),
        (libc::TIOCOUTQ, _) => ask_unix(fd, call),
        (libc::FIONCLEX, Some(found)) if found.hidden => 0,
        (libc::FIONREAD, Some(found)) => finish(found.with(|connection, lane| {
            // SAFETY: this request's argument points to an `int`.
            let count = unsafe { (argument as *mut c_int).as_mut() }.ok_or(Errno(libc::EFAULT))?;
            *count = connection.available(lane)?.try_into().unwrap_or(c_int::MAX);
            Ok(0)
        })),
        _ => call(fd),
    }
}
