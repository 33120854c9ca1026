//! The programs on the interfaces that the administrator named.

#![no_std]
#![no_main]

/// Never linked in: the build refuses an object that can panic.
#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    loop {}
}
