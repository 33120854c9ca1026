//! A feed's datagram is accepted only as the bus would have written it.

use busway_shared::feed::Header;

use crate::Target;

pub const TARGET: Target = Target { name: "datagram", check, seeds };

fn datagram(header: Header, rest: &[u8]) -> Vec<u8> {
    [&header.encode(rest.len()), rest].concat()
}

fn check(input: &[u8]) -> bool {
    Header::decode(input).inspect(|&(header, rest)| assert_eq!(datagram(header, rest), input)).is_some()
}

fn seeds() -> Vec<Vec<u8>> {
    vec![
        datagram(Header::Signal { sequence: 1 }, b"signal"),
        datagram(Header::Lost { count: 2 }, b""),
        datagram(Header::End { lost: 3 }, b""),
    ]
}
