//! `libbusway.so`: puts an unchanged program on Busway's inline lane.
//!
//! `connect` puts the lane socket in the place of the program's descriptor, and hides the unix socket under
//! another number. The other hooks make the two look like one unix socket. For any other descriptor a hook reads
//! one table and calls libc, with no lock and no system call.
//!
//! A release build has no `std` and no path to a panic. On other machines than those below it is empty.

#![cfg_attr(panic = "abort", no_std)]
#![deny(
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::unreachable,
    clippy::unwrap_used
)]

cfg_select! {
    all(
        any(target_arch = "x86_64", target_arch = "aarch64"),
        target_pointer_width = "64",
        target_endian = "little",
        target_env = "gnu",
    ) => {
        mod descriptors;
        mod fresh;
        mod hooks;
        mod next;
        mod process;
        mod slot;
        mod swap;
        mod sys;
        mod table;
    }
    _ => {}
}

#[cfg(panic = "abort")]
#[allow(unsafe_code)]
mod runtime {
    // The libc crate leaves this to `std` whenever another crate of the workspace turns its `std` feature on.
    #[link(name = "c")]
    unsafe extern "C" {}

    // Without LTO, `core`'s unwinding tables name this function of `std`, and no process could load the library.
    // Nothing unwinds through `core`, so it is never called.
    #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
    core::arch::global_asm!(
        ".globl rust_eh_personality",
        ".hidden rust_eh_personality",
        ".set rust_eh_personality, 0",
    );

    /// The library imports `abort` only if a panic can be reached, and a test checks that it does not.
    #[panic_handler]
    fn panic(_: &core::panic::PanicInfo) -> ! {
        // SAFETY: the call has no precondition.
        unsafe { libc::abort() }
    }
}
