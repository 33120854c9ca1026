//! Busway's kernel programs: the router, on every lane socket, and the injector, on the daemon's.

#![no_std]
#![no_main]
#![feature(asm_experimental_arch)]

mod injector;
mod kernel;
mod maps;
mod permit;
mod resolve;
mod router;
mod write;

use aya_ebpf::macros::sk_msg;
use aya_ebpf::programs::SkMsgContext;
use write::Write;

#[sk_msg]
fn busway_router(context: SkMsgContext) -> u32 {
    router::run(Write::new(&context))
}

#[sk_msg]
fn busway_injector(context: SkMsgContext) -> u32 {
    injector::run(Write::new(&context))
}

#[unsafe(no_mangle)]
#[unsafe(link_section = "license")]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

/// Never linked in: the build refuses an object that can panic.
#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    loop {}
}
