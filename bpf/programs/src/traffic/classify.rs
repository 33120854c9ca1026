//! Which stream or class a packet belongs to.

use crate::maps::{self, FRAGMENTED};
use busway_shared::traffic::maps::{Class, HAS_RATE, Setting, Shape};
use busway_shared::traffic::packet::{Depth, Fragment, Packet};

/// Also returns whether that is a stream with a rate of its own.
#[inline(always)]
pub fn class(packet: &mut Packet) -> (Class, bool) {
    if packet.fragment != Fragment::Whole {
        share_ports(packet);
    }
    let class = Class::by_kind(packet);
    let mut shapes = maps::setting(Setting::Shapes);
    // Only a flow that names a port can take SSH or DNS off the floor.
    if class == Class::CONTROL || class == Class::SSH {
        shapes &= !Shape::PORTLESS;
    }
    for rank in 0..Shape::COUNT {
        let shape = Shape::ranked(rank);
        if shapes >> shape.0 & 1 != 0
            && let Some(stream) = maps::flow(&shape.key(packet))
        {
            return (Class((stream & 0xffff) as u16), stream & HAS_RATE != 0);
        }
    }
    (class, false)
}

/// Only the first fragment has ports. One that overtakes it goes without.
#[inline(always)]
fn share_ports(packet: &mut Packet) {
    let ([a, b, c, d], [e, f, g, h]) = (packet.source, packet.destination);
    let key = [a, b, c, d, e, f, g, h, packet.fragment_id];
    if packet.depth >= Depth::Ports {
        let _ =
            FRAGMENTED.insert(key, [packet.protocol.into(), packet.source_port, packet.destination_port], 0);
        return;
    }
    // SAFETY: the value is copied at once, and its memory is preallocated.
    if let Some(&[protocol, source, destination]) = unsafe { FRAGMENTED.get(key) } {
        (packet.protocol, packet.source_port, packet.destination_port) =
            ((protocol & 0xff) as u8, source, destination);
    }
}
