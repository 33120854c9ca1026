//! The programs on the interfaces that the administrator named.
//!
//! A packet is guarded and counted on *arrival*, by XDP or else by the first of tc's programs. The last of tc's
//! programs sends it through the ifb device, if there is a limit.

#![no_std]
#![no_main]

mod classify;
mod frame;
mod guard;
mod maps;
#[path = "../runtime.rs"]
mod runtime;

use aya_ebpf::bindings::xdp_action::{XDP_DROP, XDP_PASS};
use aya_ebpf::helpers::generated::{bpf_ktime_get_ns, bpf_redirect};
use aya_ebpf::macros::{classifier, xdp};
use aya_ebpf::programs::{TcContext, XdpContext};
use busway_shared::traffic::maps::{Class, Interface, Setting, Stage};
use busway_shared::traffic::packet::{self, Frame, Packet};
use frame::{Buffer, Skb};

/// `TC_ACT_UNSPEC`: the next program or filter has its turn.
const GO_ON: i32 = -1;
const SHOT: i32 = 2;

/// What a filter with an action answers.
const MATCH: i32 = -1;
const NO_MATCH: i32 = 0;

#[xdp(frags)]
fn busway_xdp(context: XdpContext) -> u32 {
    let frame = Buffer::new(&context);
    let Some(interface) = maps::interface(frame.interface()) else { return XDP_PASS };
    let mut packet = Packet::read(&frame, packet::behind_ethernet(&frame));
    if arrive(interface, &mut packet, frame.size(), 0) { XDP_PASS } else { XDP_DROP }
}

#[classifier]
fn busway_arrival(context: TcContext) -> i32 {
    let Some((interface, frame)) = Skb::new(&context) else { return GO_ON };
    if arrive(interface, &mut frame.packet(), frame.size(), frame.merged()) { GO_ON } else { SHOT }
}

/// Attached by a link.
#[classifier]
fn busway_redirect(context: TcContext) -> i32 {
    // SAFETY: the helper takes any number, and its result is a small action.
    #[expect(clippy::cast_possible_truncation)]
    select(&context).map_or(GO_ON, |ifb| unsafe { bpf_redirect(ifb, 0) } as i32)
}

/// In a filter whose action redirects. Before Linux 6.4 an ifb device drops what `bpf_redirect` gives it, and on
/// every kernel that helper drops a packet without a link header.
#[classifier]
fn busway_select(context: TcContext) -> i32 {
    select(&context).map_or(NO_MATCH, |_| MATCH)
}

/// A filter outlives the process that added it, but the kernel empties `STAGES` when that process ends. So filters
/// run these stubs, and one that is left behind does nothing.
#[classifier]
fn busway_first(context: TcContext) -> i32 {
    maps::continue_in(&context, Stage::Arrival);
    GO_ON
}

#[classifier]
fn busway_last(context: TcContext) -> i32 {
    maps::continue_in(&context, Stage::Select);
    NO_MATCH
}

/// Returns whether the packet may pass. `merged` more packets have become a part of it, and lost their headers.
#[inline(always)]
fn arrive(interface: Interface, packet: &mut Packet, size: u32, merged: u32) -> bool {
    if interface.is(Interface::GUARDED) && !guard::admits(packet) {
        return false;
    }
    if interface.is(Interface::SHAPED) {
        let bytes = u64::from(size) + u64::from(merged) * u64::from(packet.headers);
        maps::count(classify::class(packet).0.counter(interface.slot), bytes);
    }
    true
}

/// If the packet is to go through an ifb device, tells it its class there and returns the device's index.
#[inline(always)]
fn select(context: &TcContext) -> Option<u32> {
    // No stream, or nobody who steers any more.
    if maps::setting(Setting::Deadline) < now() {
        return None;
    }
    let (interface, frame) = Skb::new(context)?;
    let (class, has_rate) = classify::class(&mut frame.packet());
    if !has_rate && !interface.is(Interface::LIMITED) {
        return None;
    }
    let class = if class.is_of_a_stream() && !has_rate { Class::STREAMS } else { class };
    frame.set_priority(u32::from(Class::MAJOR) << 16 | u32::from(class.0));
    Some(interface.ifb)
}

#[inline(always)]
fn now() -> u64 {
    // SAFETY: the helper has no argument.
    unsafe { bpf_ktime_get_ns() }
}
