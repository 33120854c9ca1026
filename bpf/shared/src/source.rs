//! Where a message's bytes are, and how to loop over them: a slice in the daemon, an `sk_msg` in the kernel.

/// Bytes that are read eight at a time.
pub trait Words: Copy {
    /// The eight bytes at `offset`, the first one lowest. Bytes past the end have any value, so callers check
    /// their own limits.
    fn word(self, offset: usize) -> u64;

    #[inline(always)]
    fn byte(self, offset: usize) -> u8 {
        self.word(offset).to_le_bytes()[0]
    }
}

/// A message, and the means to loop where it lives.
pub trait Source: Words {
    /// Calls `step` until it returns false. The kernel also stops after a budget of steps, so `state` must
    /// tell whether the work was finished.
    ///
    /// All that changes between steps must be in `state`, and in the kernel `state` must not be on the stack:
    /// the verifier of Linux 6.1 takes a stack variable's first value for its only one, and removes the code
    /// for all others.
    fn repeat<T>(self, state: &mut T, step: impl Fn(&mut T) -> bool);
}

/// Reads zeros past its end.
impl Words for &[u8] {
    #[inline(always)]
    fn word(self, offset: usize) -> u64 {
        let rest = self.get(offset..).unwrap_or_default();
        match rest.first_chunk() {
            Some(whole) => u64::from_le_bytes(*whole),
            None => rest.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte)),
        }
    }
}

impl Source for &[u8] {
    #[inline(always)]
    fn repeat<T>(self, state: &mut T, step: impl Fn(&mut T) -> bool) {
        while step(state) {}
    }
}

/// `index % N` for a power of two, in a form that the verifier can follow. The compiler drops a mask that it
/// can prove idle, and the verifier may not know the proof.
#[inline(always)]
pub fn wrap<const N: usize>(index: usize) -> usize {
    const { assert!(N.is_power_of_two()) };
    #[cfg(target_arch = "bpf")]
    #[allow(unsafe_code)]
    // SAFETY: the instruction only masks its register, which is what the hint then states.
    unsafe {
        let mut index = index;
        core::arch::asm!("{0} &= {mask}", inout(reg) index, mask = const N - 1, options(nostack, nomem));
        core::hint::assert_unchecked(index < N);
        index
    }
    #[cfg(not(target_arch = "bpf"))]
    {
        index % N
    }
}
