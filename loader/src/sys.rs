//! The few operations that have no safe wrapper.

#![allow(unsafe_code)]

use busway_shared::lane::maps::{Atom, Control, Decision, Name, NewStorage, Offsets, Rule, RuleKey};
use busway_shared::lane::{Cell, Hits, Members};
use busway_shared::mailbox::Mailbox;
use busway_shared::tap::Ring;
use rustix::mm::{MapFlags, ProtFlags};
use rustix::thread::UnshareFlags;
use std::io;
use std::ops::Deref;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::ptr::{self, NonNull};

/// Lets aya copy a shared type, which knows nothing of aya, to and from a map.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Plain<T>(pub T);

macro_rules! plain {
    ($($name:ty),*) => {$(
        // SAFETY: the type is `repr(C)`, holds only integers and has no padding.
        unsafe impl aya::Pod for Plain<$name> {}
    )*};
}
plain!(Atom, Decision, Members, Name, NewStorage, Offsets, Rule, RuleKey);

/// A type that may lie in memory which the kernel changes.
///
/// # Safety
///
/// It consists of atomic words only, or is an `UnsafeCell` whose user knows when the kernel writes.
pub unsafe trait Shared {}

// SAFETY: it consists of atomic words only.
unsafe impl Shared for Cell {}
// SAFETY: it consists of atomic words only.
unsafe impl Shared for Control {}
// SAFETY: it is an atomic word.
unsafe impl Shared for Hits {}
// SAFETY: it consists of atomic words only.
unsafe impl Shared for Mailbox {}
// SAFETY: it consists of atomic words only.
unsafe impl Shared for Ring {}

/// `BPF_F_MMAPABLE`.
pub const MAPPED: u32 = 1 << 10;

/// The first `N` values of an array map, in this process's memory.
pub struct Mapping<T: Shared, const N: usize>(NonNull<[T; N]>);

impl<T: Shared, const N: usize> Mapping<T, N> {
    /// The kernel refuses a length beyond the map's.
    pub fn new(map: BorrowedFd<'_>) -> io::Result<Self> {
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: a new mapping, at an address of the kernel's choice, aliases nothing.
        let address = unsafe {
            rustix::mm::mmap(ptr::null_mut(), size_of::<[T; N]>(), access, MapFlags::SHARED, map, 0)
        }?;
        NonNull::new(address.cast()).map(Self).ok_or_else(|| io::Error::other("mapped at address 0"))
    }
}

impl<T: Shared, const N: usize> Deref for Mapping<T, N> {
    type Target = [T; N];

    fn deref(&self) -> &Self::Target {
        // SAFETY: the mapping is page-aligned and lives as long as `self`; any bits are valid atomic words.
        unsafe { self.0.as_ref() }
    }
}

impl<T: Shared, const N: usize> Drop for Mapping<T, N> {
    fn drop(&mut self) {
        // SAFETY: this is the mapping that `new` made, and nothing borrows it any more.
        let _ = unsafe { rustix::mm::munmap(self.0.as_ptr().cast(), size_of::<[T; N]>()) };
    }
}

/// Moves this thread into a network namespace of its own.
pub fn leave_network() -> io::Result<()> {
    // SAFETY: only unsharing the table of descriptors can invalidate what other threads hold.
    Ok(unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWNET) }?)
}

/// Sets memory aside for a socket, which the kernel then does not reclaim.
pub fn reserve_memory(socket: BorrowedFd<'_>, bytes: usize) -> io::Result<()> {
    const SO_RESERVE_MEM: libc::c_int = 73;
    set_option(socket, SO_RESERVE_MEM, bytes.try_into().map_err(io::Error::other)?)
}

/// Sets an option of the socket layer that takes one `int`.
pub fn set_option(socket: BorrowedFd<'_>, name: libc::c_int, value: libc::c_int) -> io::Result<()> {
    // SAFETY: the kernel reads no more than the 4 bytes given.
    let result =
        unsafe { libc::setsockopt(socket.as_raw_fd(), libc::SOL_SOCKET, name, (&raw const value).cast(), 4) };
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// Brings up the loopback interface of the namespace that `socket` is in.
#[expect(clippy::cast_possible_truncation, reason = "the flag is 1")]
pub fn raise_loopback(socket: BorrowedFd<'_>) -> io::Result<()> {
    let mut ifr_name = [0; libc::IFNAMSIZ];
    for (slot, byte) in ifr_name.iter_mut().zip(b"lo") {
        *slot = libc::c_char::from_ne_bytes([*byte]);
    }
    let request =
        libc::ifreq { ifr_name, ifr_ifru: libc::__c_anonymous_ifr_ifru { ifru_flags: libc::IFF_UP as _ } };
    // SAFETY: this request reads one `ifreq`, of which it uses the name and the flags.
    let result = unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &raw const request) };
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}
