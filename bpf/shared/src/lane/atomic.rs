//! A word of memory that both sides change. The protocol is generic over it, so that a model checker can run it.

/// Every change is a full barrier. A load need only be ordered after the changes before it.
pub trait Atomic {
    fn load(&self) -> u64;
    fn store(&self, value: u64);
    /// Wraps, and returns the sum.
    fn add(&self, value: u64) -> u64;
    /// Stores `new` if the word is `old`, and returns whether it did.
    fn replace(&self, old: u64, new: u64) -> bool;

    /// Returns the difference.
    #[inline(always)]
    fn decrement(&self) -> u64 {
        self.add(u64::MAX)
    }
}

/// A word of a map.
#[derive(Debug, Default)]
#[repr(transparent)]
pub struct Word(core::sync::atomic::AtomicU64);

#[cfg(not(target_arch = "bpf"))]
mod host {
    use core::sync::atomic::Ordering::SeqCst;

    impl super::Word {
        /// A store that is no barrier.
        pub fn put(&self, value: u64) {
            self.0.store(value, core::sync::atomic::Ordering::Relaxed);
        }
    }

    impl super::Atomic for super::Word {
        fn load(&self) -> u64 {
            self.0.load(SeqCst)
        }

        fn store(&self, value: u64) {
            self.0.store(value, SeqCst);
        }

        fn add(&self, value: u64) -> u64 {
            self.0.fetch_add(value, SeqCst).wrapping_add(value)
        }

        fn replace(&self, old: u64, new: u64) -> bool {
            self.0.compare_exchange(old, new, SeqCst, SeqCst).is_ok()
        }
    }
}

/// `AtomicU64` has no such methods on this target. Only the instructions that fetch are barriers in BPF.
#[cfg(target_arch = "bpf")]
#[allow(unsafe_code)]
mod bpf {
    use core::intrinsics::AtomicOrdering::SeqCst;
    use core::intrinsics::{atomic_cxchg, atomic_xadd, atomic_xchg};

    impl super::Word {
        /// A store that is no barrier.
        #[inline(always)]
        pub fn put(&self, value: u64) {
            // SAFETY: the word is aligned and alive, and BPF stores it whole.
            unsafe { self.0.as_ptr().write_volatile(value) }
        }
    }

    impl super::Atomic for super::Word {
        #[inline(always)]
        fn load(&self) -> u64 {
            // SAFETY: the word is aligned and alive, and BPF loads it whole.
            unsafe { self.0.as_ptr().read_volatile() }
        }

        #[inline(always)]
        fn store(&self, value: u64) {
            // SAFETY: the word is aligned and alive.
            unsafe { atomic_xchg::<u64, { SeqCst }>(self.0.as_ptr(), value) };
        }

        #[inline(always)]
        fn add(&self, value: u64) -> u64 {
            // SAFETY: the word is aligned and alive.
            unsafe { atomic_xadd::<u64, u64, { SeqCst }>(self.0.as_ptr(), value) }.wrapping_add(value)
        }

        #[inline(always)]
        fn replace(&self, old: u64, new: u64) -> bool {
            // SAFETY: the word is aligned and alive.
            unsafe { atomic_cxchg::<u64, { SeqCst }, { SeqCst }>(self.0.as_ptr(), old, new) }.1
        }
    }
}
