//! Gives the descriptors of `busway-lane`, which has no `std`, the types of `std` and Tokio.

#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::sync::{Mutex, MutexGuard};

use busway_lane::Connection;
use busway_lane::sys::Fd;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

pub fn own(fd: Fd) -> OwnedFd {
    // SAFETY: the descriptor is open, and its only owner gives it up.
    unsafe { OwnedFd::from_raw_fd(fd.leak()) }
}

pub fn borrow(fd: &Fd) -> BorrowedFd<'_> {
    // SAFETY: the descriptor is open until it is dropped.
    unsafe { BorrowedFd::borrow_raw(fd.raw()) }
}

/// Registers an [`OwnedFd`] or a [`BorrowedFd`] with the current runtime.
pub fn watch<T: AsFd + AsRawFd>(fd: T, interest: Interest) -> io::Result<AsyncFd<T>> {
    // SAFETY: either type stands for one descriptor, which is open for as long as the value lives.
    Ok(unsafe { AsyncFd::register_with_interest(fd, interest) }?)
}

/// A connection whose unix socket can be waited for and read without its lock. It is never renumbered.
pub struct Unix {
    fd: RawFd,
    connection: Mutex<Connection>,
}

impl Unix {
    pub fn new(connection: Connection) -> Self {
        Self { fd: connection.unix().raw(), connection: Mutex::new(connection) }
    }

    pub fn connection(&self) -> MutexGuard<'_, Connection> {
        super::lock(&self.connection)
    }
}

impl AsFd for Unix {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the connection keeps the socket open under this number until it is dropped.
        unsafe { BorrowedFd::borrow_raw(self.fd) }
    }
}
