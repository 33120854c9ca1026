//! The keys and values of the traffic programs' maps, as plain words.

use super::packet::{Address, Depth, Packet, TCP, UDP};

pub const MAX_INTERFACES: usize = 32;
pub const MAX_STREAMS: usize = 256;
pub const MAX_FLOWS_OF_A_STREAM: usize = 64;
pub const MAX_PREFIXES: usize = 4096;
/// Pairs of a listener's port and an address of this machine.
pub const MAX_PLACES: usize = 65_536;
/// The sources whose rate is remembered. The one that has been quiet for longest makes room.
pub const MAX_SOURCES: usize = 16_384;
/// The fragmented packets whose ports are remembered.
pub const MAX_FRAGMENTED: usize = 1024;

/// The indices of `SETTINGS`.
#[derive(Clone, Copy, Debug)]
pub enum Setting {
    /// Nothing is redirected after this time of the monotonic clock, in nanoseconds.
    Deadline,
    /// Bit `n` is set if some flow has the [`Shape`] `n`.
    Shapes,
    /// The nanoseconds that a new connection costs its source. With 0 there is no limit.
    Interval,
    /// How far ahead of the clock a source may be.
    Tolerance,
    /// The bits of an IPv6 address that tell one source from another: in its first two words, and in its last two.
    NetworkMask,
    HostMask,
}

pub const SETTINGS: usize = Setting::HostMask as usize + 1;

/// The indices of `VERDICTS`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Admitted,
    Prefix,
    Rate,
    Malformed,
}

pub const VERDICTS: usize = Verdict::Malformed as usize + 1;

/// The indices of `STAGES`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    Arrival,
    Select,
}

/// A value of `INTERFACES`, whose key is the interface's index.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Interface {
    /// Its row of `BYTES`.
    pub slot: u32,
    pub flags: u32,
    /// The index of its ifb device.
    pub ifb: u32,
}

impl Interface {
    pub const ETHERNET: u32 = 1;
    pub const SHAPED: u32 = 2;
    pub const GUARDED: u32 = 4;
    /// The background has a limit.
    pub const LIMITED: u32 = 8;

    #[inline(always)]
    pub fn is(self, flag: u32) -> bool {
        self.flags & flag != 0
    }

    pub fn to_words(self) -> [u32; 3] {
        [self.slot, self.flags, self.ifb]
    }

    #[inline(always)]
    pub fn from_words([slot, flags, ifb]: [u32; 3]) -> Self {
        Self { slot, flags, ifb }
    }
}

/// Where a packet belongs: the minor number of a class on the ifb device, and a column of `BYTES`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Class(pub u16);

impl Class {
    /// The major number of all, and so the handle of their qdisc.
    pub const MAJOR: u16 = 0xb5;

    /// The streams that have no rate of their own queue here, but are counted each in its own column.
    pub const STREAMS: Self = Self(1);
    pub const BACKGROUND: Self = Self(2);
    pub const CONTROL: Self = Self(3);
    pub const SSH: Self = Self(4);
    pub const ACKS: Self = Self(5);
    pub const FLOOR: [Self; 3] = [Self::CONTROL, Self::SSH, Self::ACKS];

    const FIRST_STREAM: u16 = 16;
    pub const COUNT: usize = Self::FIRST_STREAM as usize + MAX_STREAMS;

    pub fn of_stream(slot: u8) -> Self {
        Self(Self::FIRST_STREAM + u16::from(slot))
    }

    #[inline(always)]
    pub fn is_of_a_stream(self) -> bool {
        self.0 >= Self::FIRST_STREAM
    }

    /// The index into `BYTES`.
    #[inline(always)]
    #[expect(clippy::cast_possible_truncation, reason = "a small constant")]
    pub fn counter(self, interface_slot: u32) -> u32 {
        interface_slot * Self::COUNT as u32 + u32::from(self.0)
    }

    /// Of a packet that belongs to no stream.
    #[inline(always)]
    pub fn by_kind(packet: &Packet) -> Self {
        let has = |port| packet.source_port == port || packet.destination_port == port;
        match packet.protocol {
            _ if packet.depth == Depth::Nothing => Self::CONTROL,
            _ if packet.depth == Depth::Addresses => Self::BACKGROUND,
            // ICMP, IGMP and ICMPv6.
            1 | 2 | 58 => Self::CONTROL,
            // DNS, plain and over TLS or QUIC.
            TCP | UDP if has(53) || has(853) => Self::CONTROL,
            // The servers' ends of DHCP and DHCPv6, and multicast DNS.
            UDP if has(67) || has(547) || has(5353) => Self::CONTROL,
            TCP if has(22) => Self::SSH,
            TCP if packet.is_bare => Self::ACKS,
            _ => Self::BACKGROUND,
        }
    }
}

/// A value of `FLOWS`: a stream's [`Class`], and this bit if the stream has a rate of its own.
pub const HAS_RATE: u32 = 1 << 16;

/// Which of a flow's fields are not wildcards.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape(pub u32);

impl Shape {
    pub const LOCAL: u32 = 1;
    pub const REMOTE: u32 = 2;
    pub const REMOTE_PORT: u32 = 4;
    pub const LOCAL_PORT: u32 = 8;
    pub const COUNT: u32 = 16;
    /// The bits in [`Setting::Shapes`] of the shapes that name no port.
    pub const PORTLESS: u64 = (1 << Self::REMOTE_PORT) - 1;

    /// Shapes with more fields come first, and among equals those with the fields of higher value.
    #[inline(always)]
    pub fn ranked(rank: u32) -> Self {
        Self((0x0124_8356_9ac7_bdef_u64 >> (rank * 4) & 0xf) as u32)
    }

    #[inline(always)]
    pub fn has(self, fields: u32) -> bool {
        self.0 & fields != 0
    }

    /// The key in `FLOWS` of the flow of this shape that `packet` matches.
    #[inline(always)]
    pub fn key(self, packet: &Packet) -> FlowKey {
        // Masks rather than branches, whose combinations the verifier would each walk.
        let mask = |field: u32| ((self.0 / field) & 1).wrapping_neg();
        let (local, remote) = (mask(Self::LOCAL), mask(Self::REMOTE));
        let ([a, b, c, d], [e, f, g, h]) = (packet.destination, packet.source);
        let ports = (u32::from(packet.destination_port) & mask(Self::LOCAL_PORT))
            | (u32::from(packet.source_port) & mask(Self::REMOTE_PORT)) << 16;
        let kind = u32::from(packet.protocol) | self.0 << 8;
        [
            a & local,
            b & local,
            c & local,
            d & local,
            e & remote,
            f & remote,
            g & remote,
            h & remote,
            ports,
            kind,
        ]
    }
}

pub type FlowKey = [u32; 10];

/// A key of `PLACES`, `PREFIXES` and `SOURCES`: the family and a port, then an address.
pub type Place = [u32; 5];

/// The bits of a [`Place`].
pub const PLACE_BITS: u32 = 160;

/// The family is apart, so that no IPv6 prefix takes in the IPv4-mapped addresses, nor the reverse.
#[inline(always)]
pub fn place(is_ipv6: bool, port: u16, [a, b, c, d]: Address) -> Place {
    [u32::from(port) << 16 | u32::from(is_ipv6), a, b, c, d]
}

#[cfg(test)]
mod tests {
    use super::Shape;

    #[test]
    fn every_shape_is_tried_once_and_none_before_a_more_specific_one() {
        let order = |rank| (Shape::ranked(rank).0.count_ones(), Shape::ranked(rank).0);
        assert!((1..Shape::COUNT).all(|rank| order(rank - 1) > order(rank)));
    }
}
