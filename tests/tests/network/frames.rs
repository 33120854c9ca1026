//! Packets made by hand, in shapes that a socket does not send. None has a checksum, so the stack drops each one
//! after the programs have seen it.

use std::net::{IpAddr, SocketAddr};

pub const TCP: u8 = 6;
pub const UDP: u8 = 17;
pub const SYN: u8 = 0x02;
pub const ACK: u8 = 0x10;
const FRAGMENT_HEADER: u8 = 44;
const DESTINATION_OPTIONS: u8 = 60;

#[derive(Clone, Debug)]
pub struct Packet {
    from: IpAddr,
    to: IpAddr,
    protocol: u8,
    payload: Vec<u8>,
    /// Its offset in bytes, and whether more follow.
    fragment: Option<(u16, bool)>,
    id: u16,
    /// IPv6's extension headers, or the words of IPv4's options.
    extensions: u8,
    tags: Vec<u16>,
    padding: Vec<u8>,
}

impl Packet {
    pub fn ip(from: IpAddr, to: IpAddr, protocol: u8, payload: Vec<u8>) -> Self {
        let (tags, padding) = Default::default();
        Self { from, to, protocol, payload, fragment: None, id: 0, extensions: 0, tags, padding }
    }

    pub fn tcp(from: impl Into<SocketAddr>, to: impl Into<SocketAddr>, flags: u8, data: usize) -> Self {
        Self::with_ports(
            from.into(),
            to.into(),
            TCP,
            &[&[0; 8][..], &[0x50, flags], &vec![0; 6 + data]].concat(),
        )
    }

    pub fn udp(from: impl Into<SocketAddr>, to: impl Into<SocketAddr>, data: usize) -> Self {
        Self::with_ports(from.into(), to.into(), UDP, &vec![0; 4 + data])
    }

    fn with_ports(from: SocketAddr, to: SocketAddr, protocol: u8, rest: &[u8]) -> Self {
        let payload = [&from.port().to_be_bytes(), &to.port().to_be_bytes(), rest].concat();
        Self::ip(from.ip(), to.ip(), protocol, payload)
    }

    pub fn extended(self, extensions: u8) -> Self {
        Self { extensions, ..self }
    }

    /// Puts a VLAN tag of this type around it.
    pub fn tagged(mut self, kind: u16) -> Self {
        self.tags.insert(0, kind);
        self
    }

    pub fn is_tagged(&self) -> bool {
        !self.tags.is_empty()
    }

    /// Adds bytes beyond the length that the IP header states.
    pub fn padded(self, padding: &[u8]) -> Self {
        Self { padding: padding.into(), ..self }
    }

    pub fn split(self, at: u16, id: u16) -> [Self; 2] {
        let (head, tail) = self.payload.split_at(at.into());
        [(head, 0, true), (tail, at, false)].map(|(payload, offset, more)| Self {
            payload: payload.into(),
            fragment: Some((offset, more)),
            id,
            ..self.clone()
        })
    }

    pub fn bytes(&self, is_ethernet: bool) -> Vec<u8> {
        let (kind, packet) = match (self.from, self.to) {
            (IpAddr::V4(from), IpAddr::V4(to)) => {
                (0x0800u16, self.ipv4([from.octets(), to.octets()].concat()))
            }
            (IpAddr::V6(from), IpAddr::V6(to)) => (0x86dd, self.ipv6([from.octets(), to.octets()].concat())),
            _ => panic!("two families"),
        };
        let tags = self.tags.iter().flat_map(|kind| [kind.to_be_bytes(), [0, 7]].concat());
        let link = [2; 12].into_iter().chain(tags).chain(kind.to_be_bytes()).filter(|_| is_ethernet);
        link.chain(packet).chain(self.padding.clone()).collect()
    }

    fn ipv4(&self, addresses: Vec<u8>) -> Vec<u8> {
        let options = vec![1; 4 * usize::from(self.extensions)];
        let length = u16::try_from(20 + options.len() + self.payload.len()).unwrap();
        let place = self.fragment.map_or(0, |(offset, more)| (offset / 8) | u16::from(more) << 13);
        let words = [length, self.id, place].map(u16::to_be_bytes).concat();
        let (start, middle) = (vec![0x45 + self.extensions, 0], vec![64, self.protocol, 0, 0]);
        [start, words, middle, addresses, options, self.payload.clone()].concat()
    }

    fn ipv6(&self, addresses: Vec<u8>) -> Vec<u8> {
        let (mut next, mut rest) = (self.protocol, self.payload.clone());
        if let Some((offset, more)) = self.fragment {
            let words = [offset | u16::from(more), 0, self.id].map(u16::to_be_bytes).concat();
            (next, rest) = (FRAGMENT_HEADER, [vec![next, 0], words, rest].concat());
        }
        for _ in 0..self.extensions {
            (next, rest) = (DESTINATION_OPTIONS, [vec![next, 1, 1, 12], vec![0; 12], rest].concat());
        }
        let length = u16::try_from(rest.len()).unwrap().to_be_bytes();
        [vec![0x60, 0, 0, 0], length.into(), vec![next, 64], addresses, rest].concat()
    }
}
