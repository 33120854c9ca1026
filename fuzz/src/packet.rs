//! The packet reader of the XDP and tc programs: what it tells of a packet's beginning also holds of the whole.

use busway_shared::traffic::packet::{Depth, Frame, Packet, behind_ethernet};

use crate::Target;

pub const TARGET: Target = Target { name: "packet", check, seeds };

struct Bytes<'a>(&'a [u8]);

impl Frame for Bytes<'_> {
    fn size(&self) -> u32 {
        self.0.len().try_into().unwrap()
    }

    fn words<const N: usize>(&self, offset: u32) -> Option<[u32; N]> {
        let (words, _) = self.0.get(offset as usize..)?.as_chunks();
        Some(words.first_chunk()?.map(u32::from_ne_bytes))
    }
}

fn read(bytes: &[u8]) -> Packet {
    Packet::read(&Bytes(bytes), behind_ethernet(&Bytes(bytes)))
}

fn check(input: &[u8]) -> bool {
    let whole = read(input);
    for part in (0..input.len().min(200)).map(|len| read(&input[..len])) {
        assert!(part.depth <= whole.depth);
        if part.depth >= Depth::Addresses {
            assert_eq!((part.source, part.destination), (whole.source, whole.destination));
        }
        if part.depth >= Depth::Ports {
            let ends = |packet: Packet| (packet.protocol, packet.source_port, packet.destination_port);
            assert_eq!(ends(part), ends(whole));
        }
        assert_eq!(part.is_opening, whole.is_opening && part.depth == Depth::TcpFlags);
    }
    whole.depth >= Depth::Ports
}

fn seeds() -> Vec<Vec<u8>> {
    let syn = [&[0, 80, 0, 81][..], &[0; 8], &[0x50, 2], &[0; 6]].concat();
    let ipv4 = [&[8, 0, 0x45, 0, 0, 40, 0, 1, 0, 0, 64, 6, 0, 0][..], &[1; 8]].concat();
    // A VLAN tag, then IPv6 with hop-by-hop options and a fragment header.
    let ipv6 = [0x81, 0, 0, 1, 0x86, 0xdd, 0x60, 0, 0, 0, 0, 36, 0, 64];
    let ipv6 = [&ipv6[..], &[2; 32], &[44, 0, 0, 0, 0, 0, 0, 0], &[6, 0, 0, 1, 0, 0, 0, 9]].concat();
    [ipv4, ipv6].map(|headers| [&[0; 12], &headers[..], &syn].concat()).into()
}
