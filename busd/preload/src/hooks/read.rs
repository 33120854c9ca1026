//! The hooks that read.

use core::ffi::{c_int, c_uint};
use core::slice;

use busway_lane::sys::MessageHeader;
use busway_lane::{self as lane, Ancillary, Errno, Result};
use libc::{iovec, mmsghdr, sockaddr, socklen_t, timespec};

use super::socket::peer_name;
use super::{array, cancellation_point, each_message, finish, iovecs};
use crate::next;
use crate::slot::{Found, find};

/// # Safety
/// `start` is null or points to `len` bytes that are the result's alone.
#[inline]
unsafe fn room<'a>(start: *mut u8, len: usize) -> &'a mut [u8] {
    // SAFETY: the caller's promise.
    if start.is_null() { &mut [] } else { unsafe { slice::from_raw_parts_mut(start, len) } }
}

/// # Safety
/// The pieces have been checked, and are ours to write.
unsafe fn receive(found: Found, pieces: &[iovec], ancillary: &mut Ancillary, flags: c_int) -> Result<usize> {
    cancellation_point();
    if flags & libc::MSG_OOB != 0 {
        return Err(Errno(libc::EINVAL));
    }
    // SAFETY: the caller's promise. Each piece is done with before the next is made.
    let buffers = pieces.iter().map(|piece| unsafe { room(piece.iov_base.cast(), piece.iov_len) });
    lane::receive(&found, buffers, ancillary, flags)
}

/// # Safety
/// As for `recvfrom`.
unsafe fn receive_from(
    found: Found,
    (buffer, len): (*mut u8, usize),
    flags: c_int,
    address: Option<(*mut sockaddr, *mut socklen_t)>,
) -> isize {
    let piece = iovec { iov_base: buffer.cast(), iov_len: len };
    // SAFETY: the caller's promise.
    finish(unsafe {
        array(buffer, len).and_then(|_| receive(found, &[piece], &mut Ancillary::default(), flags)).inspect(
            |_| {
                if let Some((address, len)) = address.filter(|(address, _)| !address.is_null()) {
                    // The bytes are read, and must be reported whatever becomes of the address.
                    let _ = peer_name(found, address, len);
                }
            },
        )
    })
}

/// # Safety
/// As for `recvmsg`.
unsafe fn receive_message(found: Found, header: *mut MessageHeader, flags: c_int) -> Result<usize> {
    // SAFETY: the caller's promise.
    unsafe {
        let header = header.as_mut().ok_or(Errno(libc::EFAULT))?;
        let pieces = iovecs(header.pieces, header.piece_count, libc::EMSGSIZE)?;
        let mut ancillary = Ancillary::new(room(header.control, header.control_len));
        let count = receive(found, pieces, &mut ancillary, flags)?;
        header.control_len = ancillary.control_len();
        header.flags =
            flags & libc::MSG_CMSG_CLOEXEC | if ancillary.truncated() { libc::MSG_CTRUNC } else { 0 };
        if !header.name.is_null() {
            let _ = peer_name(found, header.name.cast(), &raw mut header.name_len);
        }
        Ok(count)
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn read(fd: c_int, buffer: *mut u8, len: usize) -> isize {
    // SAFETY: libc's contract.
    unsafe {
        let Some(found) = find(fd) else { return next::read(fd, buffer, len) };
        receive_from(found, (buffer, len), 0, None)
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn readv(fd: c_int, pieces: *const iovec, count: c_int) -> isize {
    // SAFETY: libc's contract.
    unsafe {
        let Some(found) = find(fd) else { return next::readv(fd, pieces, count) };
        let pieces = iovecs(pieces, count.cast_unsigned() as usize, libc::EINVAL);
        finish(pieces.and_then(|pieces| receive(found, pieces, &mut Ancillary::default(), 0)))
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn recv(fd: c_int, buffer: *mut u8, len: usize, flags: c_int) -> isize {
    // SAFETY: libc's contract.
    unsafe {
        let Some(found) = find(fd) else { return next::recv(fd, buffer, len, flags) };
        receive_from(found, (buffer, len), flags, None)
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn recvfrom(
    fd: c_int,
    buffer: *mut u8,
    len: usize,
    flags: c_int,
    address: *mut sockaddr,
    address_len: *mut socklen_t,
) -> isize {
    // SAFETY: libc's contract.
    unsafe {
        let Some(found) = find(fd) else {
            return next::recvfrom(fd, buffer, len, flags, address, address_len);
        };
        receive_from(found, (buffer, len), flags, Some((address, address_len)))
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn recvmsg(fd: c_int, header: *mut MessageHeader, flags: c_int) -> isize {
    // SAFETY: libc's contract.
    unsafe {
        let Some(found) = find(fd) else { return next::recvmsg(fd, header, flags) };
        finish(receive_message(found, header, flags))
    }
}

/// The kernel looks at the timeout only between messages. With one, this returns once nothing more is there.
#[unsafe(no_mangle)]
unsafe extern "C" fn recvmmsg(
    fd: c_int,
    headers: *mut mmsghdr,
    count: c_uint,
    flags: c_int,
    timeout: *mut timespec,
) -> c_int {
    // SAFETY: libc's contract.
    unsafe {
        let Some(found) = find(fd) else { return next::recvmmsg(fd, headers, count, flags, timeout) };
        let hurried = flags & libc::MSG_WAITFORONE != 0 || !timeout.is_null();
        finish(each_message(headers, count, |header, first| {
            receive_message(
                found,
                header.cast(),
                flags | if hurried && !first { libc::MSG_DONTWAIT } else { 0 },
            )
        }))
    }
}

// What `_FORTIFY_SOURCE` calls instead. An overflow is left to libc, which ends the program.

#[unsafe(no_mangle)]
unsafe extern "C" fn __read_chk(fd: c_int, buffer: *mut u8, len: usize, room: usize) -> isize {
    // SAFETY: libc's contract.
    unsafe {
        let Some(found) = find(fd).filter(|_| len <= room) else {
            return next::__read_chk(fd, buffer, len, room);
        };
        receive_from(found, (buffer, len), 0, None)
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn __recv_chk(fd: c_int, buffer: *mut u8, len: usize, room: usize, flags: c_int) -> isize {
    // SAFETY: libc's contract.
    unsafe {
        match find(fd).filter(|_| len <= room) {
            Some(found) => receive_from(found, (buffer, len), flags, None),
            None => next::__recv_chk(fd, buffer, len, room, flags),
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn __recvfrom_chk(
    fd: c_int,
    buffer: *mut u8,
    len: usize,
    room: usize,
    flags: c_int,
    address: *mut sockaddr,
    address_len: *mut socklen_t,
) -> isize {
    // SAFETY: libc's contract.
    unsafe {
        match find(fd).filter(|_| len <= room) {
            Some(found) => receive_from(found, (buffer, len), flags, Some((address, address_len))),
            None => next::__recvfrom_chk(fd, buffer, len, room, flags, address, address_len),
        }
    }
}
