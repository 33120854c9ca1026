//! Gives the descriptors of `busway-lane`, which has no `std`, the types of `std` and Tokio, and maps a tap's ring.

#![allow(unsafe_code)]

use busway_shared::tap::Ring;
use rustix::mm::{MapFlags, ProtFlags};
use std::io;
use std::ops::Deref;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::ptr::{self, NonNull};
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

/// A tap's ring in this process's memory.
pub struct MappedRing(NonNull<Ring>);

// SAFETY: it owns its mapping, which holds atomic words only.
unsafe impl Send for MappedRing {}

impl MappedRing {
    /// The kernel refuses a length beyond the map's.
    pub fn new(ring: BorrowedFd<'_>) -> io::Result<Self> {
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: a new mapping, at an address of the kernel's choice, aliases nothing.
        let address = unsafe {
            rustix::mm::mmap(ptr::null_mut(), size_of::<Ring>(), access, MapFlags::SHARED, ring, 0)
        }?;
        NonNull::new(address.cast()).map(Self).ok_or_else(|| io::Error::other("mapped at address 0"))
    }
}

impl Deref for MappedRing {
    type Target = Ring;

    fn deref(&self) -> &Ring {
        // SAFETY: the mapping is page-aligned and lives as long as `self`; any bits are valid atomic words.
        unsafe { self.0.as_ref() }
    }
}

impl Drop for MappedRing {
    fn drop(&mut self) {
        // SAFETY: this is the mapping that `new` made, and nothing borrows it any more.
        let _ = unsafe { rustix::mm::munmap(self.0.as_ptr().cast(), size_of::<Ring>()) };
    }
}
