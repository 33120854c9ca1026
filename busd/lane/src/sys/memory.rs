//! Memory straight from the kernel: `malloc` is not safe in a signal handler, and `close` must be.

use core::ffi::c_int;
use core::ops::{Deref, DerefMut};
use core::ptr::{self, NonNull};
use core::sync::atomic::{AtomicU8, AtomicU64};

use super::{Errno, Result, checked};

/// A type that a fresh page holds a value of.
///
/// # Safety
/// All zeros must be a valid value, and the alignment at most a page's.
pub unsafe trait Zeroed {}

// SAFETY: any bytes are valid.
unsafe impl<const N: usize> Zeroed for [u8; N] {}

/// One value in anonymous pages of its own. The value's destructor never runs.
pub struct Mapping<T>(NonNull<T>);

// SAFETY: the mapping owns its value, as a box does.
unsafe impl<T: Send> Send for Mapping<T> {}

impl<T: Zeroed> Mapping<T> {
    pub fn private() -> Result<Self> {
        Self::new(libc::MAP_PRIVATE)
    }

    /// The children of `fork` see the same value, so `T` should hold only atomics.
    pub(crate) fn shared() -> Result<Self> {
        Self::new(libc::MAP_SHARED)
    }

    fn new(sharing: c_int) -> Result<Self> {
        let (access, flags) = (libc::PROT_READ | libc::PROT_WRITE, sharing | libc::MAP_ANONYMOUS);
        let mut address = libc::MAP_FAILED;
        checked(|| {
            // SAFETY: the kernel chooses an address that nothing uses.
            address = unsafe { libc::mmap(ptr::null_mut(), size_of::<T>(), access, flags, -1, 0) };
            if address == libc::MAP_FAILED { -1 } else { 0 }
        })?;
        NonNull::new(address.cast()).map(Self).ok_or(Errno(libc::ENOMEM))
    }

    /// Keeps the value until the process ends.
    pub fn leak(self) -> &'static mut T {
        // SAFETY: the pages hold a valid value, and are never unmapped.
        unsafe { core::mem::ManuallyDrop::new(self).0.as_mut() }
    }
}

impl<T> Deref for Mapping<T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: the pages hold a valid value until the mapping is dropped.
        unsafe { self.0.as_ref() }
    }
}

impl<T> DerefMut for Mapping<T> {
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: the pages hold a valid value until the mapping is dropped, and it is borrowed uniquely.
        unsafe { self.0.as_mut() }
    }
}

impl<T> Drop for Mapping<T> {
    fn drop(&mut self) {
        // SAFETY: the pages are ours, and nothing borrows them any longer.
        let _ = checked(|| unsafe { libc::munmap(self.0.as_ptr().cast(), size_of::<T>()) });
    }
}

/// What belongs to the sockets, and so to every process that inherited them. It holds no pointer and no length:
/// a child that scribbles on it can only slow its parent down or disturb their common connection.
pub(crate) struct Inherited {
    /// The bytes written to the unix socket since the acknowledgement.
    pub turn: AtomicU64,
    /// Not zero while the lane socket has `O_NONBLOCK`. Asking the kernel would cost each empty read a call.
    pub nonblocking: AtomicU8,
    /// Not zero once the connection is shut down for writing, or has ended.
    pub shut: AtomicU8,
}

// SAFETY: it holds only integers.
unsafe impl Zeroed for Inherited {}
