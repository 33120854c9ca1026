//! Reads the headers of an arriving packet, as far as they can be read.
//!
//! Nothing beyond the length that the IP header states is believed: the stack would cut it off, so padding could
//! show the guard a TCP header that the stack never sees. Results are flat integers, since the verifier refuses to
//! copy the unset part of an enum.

/// An IPv6 address, or an IPv4-mapped one, as it lies in a packet.
pub type Address = [u32; 4];

pub const TCP: u8 = 6;
pub const UDP: u8 = 17;

const IPV4: u16 = 0x0800;
const IPV6: u16 = 0x86dd;
const VLAN_TAGS: [u16; 2] = [0x8100, 0x88a8];
const MAX_VLAN_TAGS: usize = 4;

/// Twice what any sound packet has before its transport header.
pub const MAX_EXTENSION_HEADERS: usize = 10;
const FRAGMENT_HEADER: u8 = 44;

/// A packet's bytes.
pub trait Frame {
    fn size(&self) -> u32;
    /// Fails beyond the end.
    fn words<const N: usize>(&self, offset: u32) -> Option<[u32; N]>;
}

/// How much of a [`Packet`] is known. Each includes those before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Depth {
    /// It is not IP.
    #[default]
    Nothing,
    /// Its extension headers are too many, or cut off.
    Addresses,
    Protocol,
    Ports,
    TcpFlags,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Fragment {
    #[default]
    Whole,
    First,
    Later,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Packet {
    pub source: Address,
    pub destination: Address,
    /// What the fragments of one packet have in common, beside their addresses.
    pub fragment_id: u32,
    /// The bytes before a TCP or UDP payload.
    pub headers: u32,
    pub source_port: u16,
    pub destination_port: u16,
    pub depth: Depth,
    pub fragment: Fragment,
    pub is_ipv6: bool,
    pub protocol: u8,
    /// It is TCP, and asks for a connection.
    pub is_opening: bool,
    /// It is TCP without data.
    pub is_bare: bool,
}

/// The type of what an Ethernet frame carries behind its VLAN tags, and where that begins.
#[inline(always)]
pub fn behind_ethernet(frame: &impl Frame) -> (u16, u32) {
    let mut start = 14;
    for _ in 0..=MAX_VLAN_TAGS {
        let Some([word]) = frame.words(start - 4) else { break };
        let kind = halves(word).1;
        if kind != VLAN_TAGS[0] && kind != VLAN_TAGS[1] {
            return (kind, start);
        }
        start += 4;
    }
    (0, 0)
}

#[inline(always)]
pub const fn mapped(ipv4: u32) -> Address {
    [0, 0, 0xffff_u32.to_be(), ipv4]
}

/// Two numbers in the network's byte order.
#[inline(always)]
fn halves(word: u32) -> (u16, u16) {
    let [a, b, c, d] = word.to_ne_bytes();
    (u16::from_be_bytes([a, b]), u16::from_be_bytes([c, d]))
}

impl Packet {
    /// Reads what has this Ethernet type and begins at `start`.
    #[inline(always)]
    pub fn read(frame: &impl Frame, (kind, start): (u16, u32)) -> Self {
        let mut packet = Self::default();
        let payload = match kind {
            IPV4 => packet.ipv4(frame, start),
            IPV6 => packet.ipv6(frame, start),
            _ => None,
        };
        if let Some((start, end)) = payload {
            packet.depth = Depth::Protocol;
            if packet.fragment != Fragment::Later {
                packet.transport(frame, start, end);
            }
        }
        packet
    }

    /// Returns where the payload begins and ends.
    #[inline(always)]
    fn ipv4(&mut self, frame: &impl Frame, start: u32) -> Option<(u32, u32)> {
        let [first, fragment, third, source, destination] = frame.words(start)?;
        (self.source, self.destination) = (mapped(source), mapped(destination));
        self.protocol = third.to_ne_bytes()[1];
        let (id, place) = halves(fragment);
        self.fragment_id = u32::from(id) | u32::from(self.protocol) << 16;
        self.note_fragment(place & 0x1fff, place & 0x2000);
        let header = u32::from(first.to_ne_bytes()[0] & 0xf) * 4;
        Some((start + header, end(frame, start, halves(first).1)))
    }

    #[inline(always)]
    fn ipv6(&mut self, frame: &impl Frame, start: u32) -> Option<(u32, u32)> {
        let [_, second, a, b, c, d, e, f, g, h] = frame.words(start)?;
        (self.source, self.destination) = ([a, b, c, d], [e, f, g, h]);
        (self.is_ipv6, self.depth) = (true, Depth::Addresses);
        let (mut next, mut at) = (second.to_ne_bytes()[2], start + 40);
        let end = end(frame, at, halves(second).0);
        for _ in 0..=MAX_EXTENSION_HEADERS {
            // Hop-by-hop options, routing, and destination options.
            if !matches!(next, 0 | 43 | 60 | FRAGMENT_HEADER) || self.fragment == Fragment::Later {
                self.protocol = next;
                return Some((at, end));
            }
            let [first, id] = frame.words(at).filter(|_| at + 8 <= end)?;
            let [following, length, ..] = first.to_ne_bytes();
            if next == FRAGMENT_HEADER {
                let place = halves(first).1;
                self.fragment_id = id;
                self.note_fragment(place >> 3, place & 1);
            } else {
                at += u32::from(length) * 8;
            }
            (next, at) = (following, at + 8);
        }
        None
    }

    #[inline(always)]
    fn note_fragment(&mut self, offset: u16, more: u16) {
        if offset != 0 {
            self.fragment = Fragment::Later;
        } else if more != 0 {
            self.fragment = Fragment::First;
        }
    }

    #[inline(always)]
    fn transport(&mut self, frame: &impl Frame, start: u32, end: u32) -> Option<()> {
        if !matches!(self.protocol, TCP | UDP) || start + 4 > end {
            return None;
        }
        let [ports] = frame.words(start)?;
        (self.source_port, self.destination_port) = halves(ports);
        (self.depth, self.headers) = (Depth::Ports, start + 8);
        if self.protocol == TCP && start + 16 <= end {
            const SYN: u8 = 0x02;
            const ACK: u8 = 0x10;
            let [word] = frame.words(start + 12)?;
            let [length, flags, ..] = word.to_ne_bytes();
            (self.depth, self.headers) = (Depth::TcpFlags, start + u32::from(length >> 4) * 4);
            self.is_opening = flags & (SYN | ACK) == SYN;
            self.is_bare = self.headers >= end && self.fragment == Fragment::Whole;
        }
        Some(())
    }
}

/// A packet that the kernel has merged beyond 64 kB states no length.
#[inline(always)]
fn end(frame: &impl Frame, start: u32, stated: u16) -> u32 {
    if stated == 0 { frame.size() } else { start + u32::from(stated) }
}
