//! What the library needs from libc and from raw memory, beyond the lane's own system calls.

#![allow(unsafe_code)]

use core::ffi::{CStr, c_char, c_void};
use core::mem::{self, MaybeUninit};
use core::ptr;
use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::{AtomicI32, AtomicPtr};

use busway_lane::sys::{Mapping, Zeroed, checked};
use busway_lane::{Errno, Result};

/// An atomic `Option<&'static T>`.
pub struct Link<T>(AtomicPtr<T>);

// SAFETY: zeros are the null pointer.
unsafe impl<T> Zeroed for Link<T> {}

impl<T: Sync + 'static> Link<T> {
    pub const fn new() -> Self {
        Self(AtomicPtr::new(ptr::null_mut()))
    }

    fn pointer(value: Option<&'static T>) -> *mut T {
        value.map_or(ptr::null_mut(), |value| ptr::from_ref(value).cast_mut())
    }

    #[inline]
    pub fn get(&self) -> Option<&'static T> {
        // SAFETY: the pointer is null, or was made from such a reference.
        unsafe { self.0.load(SeqCst).as_ref() }
    }

    pub fn set(&self, value: Option<&'static T>) {
        self.0.store(Self::pointer(value), SeqCst);
    }

    /// Stores `new` if the link still holds `old`, and says whether it did.
    pub fn replace(&self, old: Option<&'static T>, new: Option<&'static T>) -> bool {
        self.0.compare_exchange(Self::pointer(old), Self::pointer(new), SeqCst, SeqCst).is_ok()
    }

    /// Returns the value, after making one if there was none. The loser of a race wastes what it made.
    pub fn get_or_make(&self, make: impl FnOnce() -> Result<&'static T>) -> Result<&'static T> {
        if self.get().is_none() {
            self.replace(None, Some(make()?));
        }
        self.get().ok_or(Errno(libc::ENOMEM))
    }
}

/// An array of links that starts empty.
pub struct Links<T, const N: usize>(pub [Link<T>; N]);

// SAFETY: it holds only links.
unsafe impl<T, const N: usize> Zeroed for Links<T, N> {}

struct Room<T>(MaybeUninit<T>);

// SAFETY: any bytes are valid, and `leak` checks the alignment.
unsafe impl<T> Zeroed for Room<T> {}

/// Moves a value to pages of its own, for the rest of the process's life.
pub fn leak<T: 'static>(value: T) -> Result<&'static T> {
    const { assert!(align_of::<T>() <= 4096) };
    Ok(Mapping::<Room<T>>::private()?.leak().0.write(value))
}

/// Makes a number that every copy of this address space finds to be zero.
pub fn leak_wiped_on_fork(value: i32) -> Result<&'static AtomicI32> {
    let number = leak(AtomicI32::new(value))?;
    // SAFETY: the number has its page to itself, and zero is a valid value.
    checked(|| unsafe { libc::madvise(number.as_ptr().cast(), size_of::<i32>(), libc::MADV_WIPEONFORK) })?;
    Ok(number)
}

/// A flag that each thread has for itself. A child of `vfork` shares its parent thread's.
pub struct ThreadFlag(libc::pthread_key_t);

impl ThreadFlag {
    pub fn new() -> Result<Self> {
        let mut key = 0;
        // SAFETY: the key is ours to write, and there is no destructor.
        match unsafe { libc::pthread_key_create(&raw mut key, None) } {
            0 => Ok(Self(key)),
            error => Err(Errno(error)),
        }
    }

    #[inline]
    pub fn get(&self) -> bool {
        // SAFETY: the key exists.
        !unsafe { libc::pthread_getspecific(self.0) }.is_null()
    }

    pub fn set(&self, value: bool) {
        // SAFETY: the key exists, and the pointer is never followed.
        let _ =
            checked(|| unsafe { libc::pthread_setspecific(self.0, ptr::without_provenance(value.into())) });
    }
}

/// Calls `look` with an environment variable's value. A set-user-ID program has none.
pub fn with_variable<T>(name: &CStr, look: impl FnOnce(&[u8]) -> T) -> T {
    unsafe extern "C" {
        fn secure_getenv(name: *const c_char) -> *const c_char;
    }
    // SAFETY: the name ends in NUL, and so does the result unless it is null.
    look(unsafe { text(secure_getenv(name.as_ptr())) })
}

/// Calls `look` with the path of the program or library whose code is at `address`.
pub fn with_object_at<T>(address: *const c_void, look: impl FnOnce(&[u8]) -> T) -> T {
    // SAFETY: the structure holds only pointers, and the name stays null unless the call sets it to a string.
    look(unsafe {
        let mut object: libc::Dl_info = mem::zeroed();
        let _ = checked(|| libc::dladdr(address, &raw mut object));
        text(object.dli_fname)
    })
}

/// # Safety
/// `string` is null, or ends in NUL and outlives the result.
unsafe fn text<'a>(string: *const c_char) -> &'a [u8] {
    // SAFETY: the caller's promise.
    if string.is_null() { &[] } else { unsafe { CStr::from_ptr(string) }.to_bytes() }
}
