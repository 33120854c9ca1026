//! Busway's kernel programs: the router, behind the gate on every lane socket; the injector, on the daemon's; and the framer's parser
//! and verdict, on those of `tcp:` peers.

#![no_std]
#![no_main]
#![feature(asm_experimental_arch)]

mod framer;
mod injector;
mod journal;
mod kernel;
mod maps;
mod multicast;
mod permit;
mod probe;
mod repeat;
mod resolve;
mod router;
mod runtime;
mod tap;
mod write;

use aya_ebpf::macros::{sk_msg, stream_parser, stream_verdict};
use aya_ebpf::programs::{SkBuffContext, SkMsgContext};
use framer::Segment;
use write::Write;

/// A socket keeps its program for life. So it has this one, which never changes, and an upgrade replaces the router.
#[sk_msg]
fn busway_gate(context: SkMsgContext) -> u32 {
    // SAFETY: nothing is left to drop or to finish.
    unsafe { maps::ROUTER.tail_call(&context, 0) };
    Write::new(&context).discard_in(&maps::SOCKETS)
}

#[sk_msg]
fn busway_router(context: SkMsgContext) -> u32 {
    router::run(Write::new(&context))
}

#[sk_msg]
fn busway_injector(context: SkMsgContext) -> u32 {
    injector::run(Write::new(&context))
}

#[stream_parser]
fn busway_parser(context: SkBuffContext) -> u32 {
    framer::parse(Segment::new(&context))
}

#[stream_verdict]
fn busway_verdict(context: SkBuffContext) -> u32 {
    framer::judge(Segment::new(&context))
}
