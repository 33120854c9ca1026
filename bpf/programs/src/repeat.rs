//! The kernel's side of `Source::repeat`: a step machine under `bpf_loop`.

use aya_ebpf::helpers::generated::bpf_loop;
use busway_shared::lane::maps::MAX_STEPS;
use core::arch::asm;

#[inline(always)]
pub fn repeat<T, F: Fn(&mut T) -> bool>(state: &mut T, step: F) {
    extern "C" fn callback<T, F: Fn(&mut T) -> bool>(_: u64, (state, step): &mut (&mut T, F)) -> u64 {
        let mut stop = u64::from(!step(state));
        // SAFETY: it only masks a register. The verifier must see that the result is 0 or 1.
        unsafe { asm!("{0} &= 1", inout(reg) stop, options(nostack, nomem)) };
        stop
    }
    let task = &mut (state, step);
    // SAFETY: the callback takes exactly this context, which outlives the loop.
    unsafe { bpf_loop(MAX_STEPS, callback::<T, F> as *mut _, core::ptr::from_mut(task).cast(), 0) };
}
