//! The hooks that write.

use core::ffi::{c_int, c_uint};

use busway_lane::sys::{MessageHeader, Piece};
use busway_lane::{self as lane, Errno, Result};
use libc::{iovec, mmsghdr, sockaddr, socklen_t};

use super::{array, cancellation_point, each_message, finish, iovecs};
use crate::next;
use crate::slot::{Found, find};

/// `addressed` says that the caller named a destination, which a connected stream refuses.
fn transmit(found: Found, pieces: &[Piece], control: &[u8], flags: c_int, addressed: bool) -> Result<usize> {
    cancellation_point();
    if flags & libc::MSG_OOB != 0 {
        return Err(Errno(libc::EOPNOTSUPP));
    }
    if addressed { Err(Errno(libc::EISCONN)) } else { lane::send(&found, pieces, control, flags) }
}

/// # Safety
/// As for `send`.
unsafe fn send_bytes(found: Found, bytes: *const u8, len: usize, flags: c_int, addressed: bool) -> isize {
    // SAFETY: the caller's promise.
    let bytes = unsafe { array(bytes, len) };
    finish(bytes.and_then(|bytes| transmit(found, &[Piece::new(bytes)], &[], flags, addressed)))
}

/// # Safety
/// As for `writev`.
unsafe fn pieces<'a>(start: *const iovec, count: usize, too_many: c_int) -> Result<&'a [Piece<'a>]> {
    // SAFETY: the caller's promise. A piece is laid out as an iovec is.
    unsafe { iovecs(start, count, too_many).and_then(|list| array(list.as_ptr().cast(), list.len())) }
}

/// # Safety
/// As for `sendmsg`.
unsafe fn send_message(found: Found, header: *const MessageHeader, flags: c_int) -> Result<usize> {
    // SAFETY: the caller's promise.
    unsafe {
        let header = header.as_ref().ok_or(Errno(libc::EFAULT))?;
        let pieces = pieces(header.pieces, header.piece_count, libc::EMSGSIZE)?;
        let addressed = !header.name.is_null() && header.name_len != 0;
        transmit(found, pieces, array(header.control, header.control_len)?, flags, addressed)
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn write(fd: c_int, bytes: *const u8, len: usize) -> isize {
    // SAFETY: libc's contract.
    unsafe {
        let Some(found) = find(fd) else { return next::write(fd, bytes, len) };
        send_bytes(found, bytes, len, 0, false)
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn writev(fd: c_int, list: *const iovec, count: c_int) -> isize {
    // SAFETY: libc's contract.
    unsafe {
        let Some(found) = find(fd) else { return next::writev(fd, list, count) };
        let pieces = pieces(list, count.cast_unsigned() as usize, libc::EINVAL);
        finish(pieces.and_then(|pieces| transmit(found, pieces, &[], 0, false)))
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn send(fd: c_int, bytes: *const u8, len: usize, flags: c_int) -> isize {
    // SAFETY: libc's contract.
    unsafe {
        let Some(found) = find(fd) else { return next::send(fd, bytes, len, flags) };
        send_bytes(found, bytes, len, flags, false)
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn sendto(
    fd: c_int,
    bytes: *const u8,
    len: usize,
    flags: c_int,
    address: *const sockaddr,
    address_len: socklen_t,
) -> isize {
    // SAFETY: libc's contract.
    unsafe {
        let Some(found) = find(fd) else { return next::sendto(fd, bytes, len, flags, address, address_len) };
        send_bytes(found, bytes, len, flags, !address.is_null() && address_len != 0)
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn sendmsg(fd: c_int, header: *const MessageHeader, flags: c_int) -> isize {
    // SAFETY: libc's contract.
    unsafe {
        let Some(found) = find(fd) else { return next::sendmsg(fd, header, flags) };
        finish(send_message(found, header, flags))
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn sendmmsg(fd: c_int, headers: *mut mmsghdr, count: c_uint, flags: c_int) -> c_int {
    // SAFETY: libc's contract.
    unsafe {
        let Some(found) = find(fd) else { return next::sendmmsg(fd, headers, count, flags) };
        // Nothing may follow a message that was cut short.
        let mut cut = false;
        finish(each_message(headers, count, |header, _| {
            let header: *const MessageHeader = header.cast();
            let count = if cut { Err(Errno::AGAIN) } else { send_message(found, header, flags) }?;
            cut = count
                < array((*header).pieces, (*header).piece_count)?.iter().map(|piece| piece.iov_len).sum();
            Ok(count)
        }))
    }
}

// These move bytes that the library would not see. `EINVAL` tells their callers to read and write instead.

#[unsafe(no_mangle)]
unsafe extern "C" fn sendfile(to: c_int, from: c_int, offset: *mut i64, len: usize) -> isize {
    // SAFETY: libc's contract.
    refuse(to, from).unwrap_or_else(|| unsafe { next::sendfile(to, from, offset, len) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn sendfile64(to: c_int, from: c_int, offset: *mut i64, len: usize) -> isize {
    // SAFETY: libc's contract.
    refuse(to, from).unwrap_or_else(|| unsafe { next::sendfile64(to, from, offset, len) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn splice(
    from: c_int,
    from_offset: *mut i64,
    to: c_int,
    to_offset: *mut i64,
    len: usize,
    flags: c_uint,
) -> isize {
    // SAFETY: libc's contract.
    refuse(to, from).unwrap_or_else(|| unsafe { next::splice(from, from_offset, to, to_offset, len, flags) })
}

fn refuse(to: c_int, from: c_int) -> Option<isize> {
    find(to).or_else(|| find(from)).map(|_| finish(Err(Errno(libc::EINVAL))))
}
