//! The hooks that make a connection and describe it. The unix socket answers for options and names.

use core::arch::naked_asm;
use core::ffi::{c_int, c_void};

use busway_lane::sys::checked;
use busway_lane::{Endpoint, Errno, Listener, RawFd, Result};
use libc::{sockaddr, socklen_t};

use super::{array, finish};
use crate::slot::{Found, find};
use crate::{descriptors, fresh, next, process, swap};

#[unsafe(no_mangle)]
unsafe extern "C" fn socket(domain: c_int, kind: c_int, protocol: c_int) -> c_int {
    // SAFETY: libc's contract.
    let fd = unsafe { next::socket(domain, kind, protocol) };
    if let Some(stale) = descriptors::find_to_change(fd) {
        descriptors::forget(stale);
    }
    let stream = kind & !(libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK) == libc::SOCK_STREAM;
    if domain == libc::AF_UNIX && stream && process::may_read_table() {
        fresh::remember(fd);
    }
    fd
}

/// Adds the return address as a fourth argument, which Rust has no other way to read.
#[unsafe(no_mangle)]
#[unsafe(naked)]
unsafe extern "C" fn connect(fd: c_int, address: *const sockaddr, len: socklen_t) -> c_int {
    // Each begins with the mark that branch protection wants at the target of an indirect call.
    #[cfg(target_arch = "x86_64")]
    naked_asm!("endbr64", "mov rcx, [rsp]", "jmp {}", sym connect_for);
    #[cfg(target_arch = "aarch64")]
    naked_asm!("hint #34", "mov x3, x30", "b {}", sym connect_for);
}

unsafe extern "C" fn connect_for(
    fd: c_int,
    address: *const sockaddr,
    len: socklen_t,
    caller: *const c_void,
) -> c_int {
    // SAFETY: libc's contract.
    unsafe {
        if let Some(found) = find(fd) {
            // Unlike a TCP socket, a connected unix stream cannot be disconnected and used again.
            return finish(found.with(|_, _| Err(Errno(libc::EISCONN))));
        }
        let swapped = process::may_read_table()
            && fresh::forget(fd)
            && path(address, len).and_then(|path| swap::connect(fd, path, caller)).is_some();
        if swapped { 0 } else { next::connect(fd, address, len) }
    }
}

/// The path in the file system that an address names.
///
/// # Safety
/// As for `connect`.
unsafe fn path<'a>(address: *const sockaddr, len: socklen_t) -> Option<&'a [u8]> {
    // SAFETY: the caller's promise.
    let bytes = unsafe { array(address.cast::<u8>(), len as usize) }.ok()?;
    let (&family, rest) =
        bytes.split_first_chunk().filter(|_| bytes.len() <= size_of::<libc::sockaddr_un>())?;
    let path = rest.split(|byte| *byte == 0).next()?;
    (c_int::from(u16::from_ne_bytes(family)) == libc::AF_UNIX && !path.is_empty()).then_some(path)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn epoll_ctl(epoll: c_int, operation: c_int, fd: c_int, event: *mut c_void) -> c_int {
    fresh::forget(fd);
    // SAFETY: libc's contract.
    unsafe { next::epoll_ctl(epoll, operation, fd, event) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn shutdown(fd: c_int, how: c_int) -> c_int {
    match find(fd) {
        Some(found) => finish(found.with(|connection, lane| connection.shutdown(lane, how)).map(|()| 0)),
        // SAFETY: libc's contract.
        None => unsafe { next::shutdown(fd, how) },
    }
}

/// Makes a call on `fd`, or on the unix socket behind it.
#[inline]
pub fn ask_unix(fd: RawFd, call: impl FnOnce(RawFd) -> c_int) -> c_int {
    match find(fd) {
        Some(found) => finish(found.with(|connection, _| checked(|| call(connection.unix().raw())))),
        None => call(fd),
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn getsockopt(
    fd: c_int,
    level: c_int,
    name: c_int,
    value: *mut c_void,
    len: *mut socklen_t,
) -> c_int {
    // SAFETY: libc's contract.
    ask_unix(fd, |fd| unsafe { next::getsockopt(fd, level, name, value, len) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn setsockopt(
    fd: c_int,
    level: c_int,
    name: c_int,
    value: *const c_void,
    len: socklen_t,
) -> c_int {
    // SAFETY: libc's contract.
    ask_unix(fd, |fd| unsafe { next::setsockopt(fd, level, name, value, len) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn getsockname(fd: c_int, address: *mut sockaddr, len: *mut socklen_t) -> c_int {
    // SAFETY: libc's contract.
    ask_unix(fd, |fd| unsafe { next::getsockname(fd, address, len) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn getpeername(fd: c_int, address: *mut sockaddr, len: *mut socklen_t) -> c_int {
    // SAFETY: libc's contract.
    unsafe {
        let Some(found) = find(fd) else { return next::getpeername(fd, address, len) };
        finish(peer_name(found, address, len))
    }
}

/// # Safety
/// As for `getpeername`.
pub unsafe fn peer_name(found: Found, address: *mut sockaddr, len: *mut socklen_t) -> Result<usize> {
    let peer = found.with(|connection, _| Listener::ordinary_address(connection))?;
    // SAFETY: the caller's promise.
    unsafe {
        let len = len.as_mut().ok_or(Errno(libc::EFAULT))?;
        let room = array(address.cast::<u8>(), *len as usize)?.len();
        address.cast::<u8>().copy_from(peer.bytes().as_ptr(), room.min(peer.bytes().len()));
        *len = peer.bytes().len().try_into().unwrap_or(0);
    }
    Ok(0)
}
