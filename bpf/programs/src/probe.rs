//! Reads the kernel's own structures, at offsets that the loader has set.

use aya_ebpf::helpers::bpf_probe_read_kernel;

#[inline(always)]
pub fn read<T>(base: *const u8, offset: &u32) -> Option<T> {
    // SAFETY: the helper fails on a bad address, and `T` is a number or a pointer. The offset is read as
    // volatile because the compiler believes that it is 0.
    unsafe { bpf_probe_read_kernel(base.wrapping_add(core::ptr::read_volatile(offset) as usize).cast()).ok() }
}
