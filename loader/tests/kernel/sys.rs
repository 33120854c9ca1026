//! The one socket option that has no safe wrapper.

#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

/// Gives a TCP socket kernel TLS as its upper-layer protocol, without any keys.
pub fn add_tls(socket: BorrowedFd<'_>) -> io::Result<()> {
    // SAFETY: the option reads exactly these three bytes.
    let result = unsafe {
        libc::setsockopt(socket.as_raw_fd(), libc::IPPROTO_TCP, libc::TCP_ULP, c"tls".as_ptr().cast(), 3)
    };
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}
