//! The guard of the bus's TCP listeners. It drops nothing but packets for their addresses and ports.

use crate::maps;
use busway_shared::lane::Atomic;
use busway_shared::traffic::maps::{Place, Setting, Verdict, place};
use busway_shared::traffic::packet::{Depth, Fragment, Packet, TCP};

/// How often a source's time is tried against other CPUs that change it.
const ATTEMPTS: usize = 4;

#[inline(always)]
pub fn admits(packet: &Packet) -> bool {
    // Later fragments are of no use without the first.
    let may_be_tcp = packet.depth == Depth::Addresses || packet.protocol == TCP;
    if !may_be_tcp || packet.fragment == Fragment::Later {
        return true;
    }
    // A port that is hidden is 0, and so may be any listener's. A real 0 is none's.
    let is_port_0 = packet.depth >= Depth::Ports && packet.destination_port == 0;
    if is_port_0 || !maps::is_listening(place(packet.is_ipv6, packet.destination_port, packet.destination)) {
        return true;
    }
    let source = place(packet.is_ipv6, 0, packet.source);
    let verdict = if packet.depth < Depth::TcpFlags {
        Verdict::Malformed
    } else if !maps::is_allowed(source) {
        Verdict::Prefix
    } else if !packet.is_opening {
        return true;
    } else if pays(&payer(packet)) {
        Verdict::Admitted
    } else {
        Verdict::Rate
    };
    maps::note(verdict);
    verdict == Verdict::Admitted
}

/// Who has one IPv6 address mostly has a whole network of them.
#[inline(always)]
#[expect(clippy::cast_possible_truncation, reason = "each setting is two words")]
fn payer(packet: &Packet) -> Place {
    let mask = |which| if packet.is_ipv6 { maps::setting(which) } else { u64::MAX };
    let (network, host, [a, b, c, d]) = (mask(Setting::NetworkMask), mask(Setting::HostMask), packet.source);
    let kept = [a & network as u32, b & (network >> 32) as u32, c & host as u32, d & (host >> 32) as u32];
    place(packet.is_ipv6, 0, kept)
}

/// The generic cell rate algorithm: a token bucket in one word.
#[inline(always)]
fn pays(source: &Place) -> bool {
    let interval = maps::setting(Setting::Interval);
    if interval == 0 {
        return true;
    }
    let Some(paid_until) = maps::paid_until(source) else { return true };
    let (now, tolerance) = (crate::now(), maps::setting(Setting::Tolerance));
    for _ in 0..ATTEMPTS {
        let old = paid_until.load();
        if old.saturating_sub(now) > tolerance {
            return false;
        }
        if paid_until.replace(old, old.max(now) + interval) {
            return true;
        }
    }
    false
}
