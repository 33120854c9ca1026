//! The functions that the library exports in libc's place.
//!
//! Each has the contract of libc's function, which is what makes its `unsafe` sound. Each leaves `errno` alone
//! unless it fails.

#![allow(unsafe_code)]

mod descriptors;
mod read;
mod socket;
mod write;

use core::ffi::{c_int, c_short, c_uint};
use core::slice;

use busway_lane::sys::checked;
use busway_lane::{Connection, Endpoint, Errno, RawFd, Result};

use crate::slot::Found;
use crate::{next, process};

#[used]
#[unsafe(link_section = ".init_array")]
static AT_LOAD: extern "C" fn() = {
    extern "C" fn at_load() {
        next::look_up_all();
        process::start();
    }
    at_load
};

/// The kernel's limit on the pieces of one call, and on the messages of one call.
const MAX_PIECES: usize = 1024;

impl Endpoint for Found {
    /// To the program, the hidden socket's number is one that it has not opened.
    #[inline]
    fn with<T>(&self, step: impl FnOnce(&mut Connection, RawFd) -> Result<T>) -> Result<T> {
        if self.hidden { Err(Errno(libc::EBADF)) } else { self.lock(|connection| step(connection, self.fd)) }
    }

    /// libc's `poll`, because a thread that waits can be cancelled.
    fn poll(&self, fd: RawFd, events: c_short, timeout: c_int) -> Result<()> {
        let mut entry = libc::pollfd { fd, events, revents: 0 };
        // SAFETY: there is one entry.
        checked(|| unsafe { next::poll(&raw mut entry, 1, timeout) }).map(drop)
    }
}

/// Every read and write is a cancellation point, also one that does not wait.
#[inline]
fn cancellation_point() {
    // SAFETY: no frame of the library holds a lock or a destructor here.
    unsafe { next::pthread_testcancel() };
}

/// Returns a result as libc does.
#[inline]
fn finish<T: TryFrom<usize> + From<i8>>(result: Result<usize>) -> T {
    result.and_then(|value| T::try_from(value).map_err(|_| Errno(libc::EOVERFLOW))).unwrap_or_else(|error| {
        error.set();
        T::from(-1)
    })
}

/// Checks an array as far as can be done without the kernel.
///
/// # Safety
/// `start` is null or points to `len` values that outlive the result.
#[inline]
unsafe fn array<'a, T>(start: *const T, len: usize) -> Result<&'a [T]> {
    match len {
        0 => Ok(&[]),
        _ if start.is_null() => Err(Errno(libc::EFAULT)),
        _ if len > isize::MAX.cast_unsigned() / size_of::<T>() => Err(Errno(libc::EINVAL)),
        // SAFETY: the caller's promise.
        _ => Ok(unsafe { slice::from_raw_parts(start, len) }),
    }
}

/// # Safety
/// As for [`array`], for the list and for each of its pieces.
#[inline]
unsafe fn iovecs<'a>(start: *const libc::iovec, count: usize, too_many: c_int) -> Result<&'a [libc::iovec]> {
    if count > MAX_PIECES {
        return Err(Errno(too_many));
    }
    // SAFETY: the caller's promise.
    unsafe {
        let list = array(start, count)?;
        list.iter().try_for_each(|piece| array(piece.iov_base.cast::<u8>(), piece.iov_len).map(drop))?;
        Ok(list)
    }
}

/// Runs `sendmmsg` or `recvmmsg` one message at a time. `one` is told whether its message is the first.
///
/// # Safety
/// `headers` points to `count` headers.
unsafe fn each_message(
    headers: *mut libc::mmsghdr,
    count: c_uint,
    mut one: impl FnMut(*mut libc::msghdr, bool) -> Result<usize>,
) -> Result<usize> {
    let count = (count as usize).min(MAX_PIECES);
    for index in 0..count {
        let header = headers.wrapping_add(index);
        match one(header.cast(), index == 0) {
            // SAFETY: the caller's promise. `one` has refused a null pointer.
            Ok(len) => unsafe { (*header).msg_len = len.try_into().unwrap_or(c_uint::MAX) },
            Err(error) if index == 0 => return Err(error),
            Err(_) => return Ok(index),
        }
    }
    Ok(count)
}
