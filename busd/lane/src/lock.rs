//! A lock that knows its holder, so that a signal handler which interrupts the holder gets an error instead of
//! a deadlock, and a child of `fork` can free a lock whose holder it did not inherit.

#![allow(unsafe_code)]

use core::cell::UnsafeCell;
use core::marker::PhantomData;
use core::ops::{Deref, DerefMut};
use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::{AtomicU32, AtomicUsize};

use super::sys::{self, Errno, Result};

pub struct Lock<T> {
    /// The thread that holds the lock, or zero. One word does both jobs, so no signal can come between them.
    holder: AtomicUsize,
    /// One if a thread may be asleep.
    contended: AtomicU32,
    value: UnsafeCell<T>,
}

// SAFETY: only the holder reaches the value.
unsafe impl<T: Send> Sync for Lock<T> {}

impl<T> Lock<T> {
    pub const fn new(value: T) -> Self {
        Self { holder: AtomicUsize::new(0), contended: AtomicU32::new(0), value: UnsafeCell::new(value) }
    }

    /// Fails with `EDEADLK` if this thread holds the lock already.
    #[inline]
    pub fn lock(&self) -> Result<Guard<'_, T>> {
        let thread = sys::thread();
        match self.holder.compare_exchange(0, thread, SeqCst, SeqCst) {
            Ok(_) => {}
            Err(holder) if holder == thread => return Err(Errno(libc::EDEADLK)),
            Err(_) => self.wait(thread),
        }
        Ok(Guard(self, PhantomData))
    }

    #[cold]
    fn wait(&self, thread: usize) {
        loop {
            self.contended.store(1, SeqCst);
            if self.holder.compare_exchange(0, thread, SeqCst, SeqCst).is_ok() {
                return;
            }
            sys::sleep_while(&self.contended, 1);
        }
    }

    pub fn is_held_by_this_thread(&self) -> bool {
        self.holder.load(SeqCst) == sys::thread()
    }

    /// Frees the lock.
    ///
    /// # Safety
    /// No guard of it may be used or dropped afterwards.
    #[inline]
    pub unsafe fn force_unlock(&self) {
        self.holder.store(0, SeqCst);
        if self.contended.load(SeqCst) != 0 {
            self.contended.store(0, SeqCst);
            sys::wake_all(&self.contended);
        }
    }
}

/// Holds a [`Lock`], on the thread that took it.
pub struct Guard<'a, T>(&'a Lock<T>, PhantomData<*mut T>);

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: this is the lock's only guard.
        unsafe { &*self.0.value.get() }
    }
}

impl<T> DerefMut for Guard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: this is the lock's only guard.
        unsafe { &mut *self.0.value.get() }
    }
}

impl<T> Drop for Guard<'_, T> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: this is the end of the lock's only guard.
        unsafe { self.0.force_unlock() };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn threads_take_turns() {
        let lock = Lock::new(0);
        std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| {
                    for _ in 0..200 {
                        let mut count = lock.lock().unwrap();
                        let before = *count;
                        std::thread::yield_now();
                        *count = before + 1;
                    }
                });
            }
        });
        assert_eq!(*lock.lock().unwrap(), 800);
    }

    #[test]
    fn the_holder_is_refused_instead_of_waiting_for_itself() {
        let lock = Lock::new(());
        let _guard = lock.lock().unwrap();
        assert_eq!(lock.lock().err(), Some(Errno(libc::EDEADLK)));
    }
}
