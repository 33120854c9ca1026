//! Feeds: the datagrams that a subscriber reads, and the filter that chooses them.
//!
//! A datagram's header is a promise to subscribers. It begins like a netlink message that asks nothing, because
//! the kernel's own netlink socket gets a copy of all that is sent.

mod board;
mod filter;

pub use board::{Board, Members, Offsets};
pub use filter::{Filter, MAX_FILTER, Scan, Signal, TOPICS, Topics, encode_rule};

/// The most feeds of one bus.
pub const MAX_FEEDS: usize = 1024;

/// The longest datagram, with its header.
pub const MAX_DATAGRAM: usize = 64 * 1024;

/// The most kernel memory that one feed's unread signals may pin.
pub const WINDOW: usize = 1 << 20;

pub const HEADER_LEN: usize = 24;

const NLMSG_NOOP: u64 = 1;
const VERSION: u64 = 1;

/// The kinds of datagram, which are in the upper half of a header's second word.
pub mod kind {
    pub const SIGNAL: u64 = 1;
    pub const LOST: u64 = 2;
    pub const END: u64 = 3;
}

/// What a datagram is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Header {
    /// One signal follows. The bus counts up the signals that any feed wants.
    Signal { sequence: u64 },
    /// This many signals are missing here.
    Lost { count: u64 },
    /// The feed has ended, and this many signals are missing before its end.
    End { lost: u64 },
}

impl Header {
    /// The header of a datagram in which `len` bytes follow it.
    pub fn encode(self, len: usize) -> [u8; HEADER_LEN] {
        let (kind, value) = match self {
            Self::Signal { sequence } => (kind::SIGNAL, sequence),
            Self::Lost { count } => (kind::LOST, count),
            Self::End { lost } => (kind::END, lost),
        };
        let words = [(HEADER_LEN + len) as u64 | NLMSG_NOOP << 32, VERSION | kind << 32, value];
        core::array::from_fn(|at| words[at / 8].to_le_bytes()[at % 8])
    }

    /// Splits a whole datagram of this version.
    pub fn decode(datagram: &[u8]) -> Option<(Self, &[u8])> {
        let (header, rest) = datagram.split_first_chunk::<HEADER_LEN>()?;
        let value = u64::from_le_bytes(*header.last_chunk()?);
        [Self::Signal { sequence: value }, Self::Lost { count: value }, Self::End { lost: value }]
            .into_iter()
            .find(|candidate| candidate.encode(rest.len()) == *header)
            .map(|found| (found, rest))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_header_has_the_documented_layout() {
        let bytes = Header::Lost { count: 258 }.encode(0);
        assert_eq!(bytes, *b"\x18\0\0\0\x01\0\0\0\x01\0\0\0\x02\0\0\0\x02\x01\0\0\0\0\0\0");
        assert_eq!(Header::decode(&bytes), Some((Header::Lost { count: 258 }, &[][..])));
    }

    #[test]
    fn a_cut_datagram_or_another_version_is_not_decoded() {
        assert_eq!(Header::decode(&Header::Signal { sequence: 1 }.encode(8)), None);
        let mut bytes = Header::End { lost: 0 }.encode(0);
        assert_eq!(Header::decode(&bytes[..20]), None);
        bytes[8] = 2;
        assert_eq!(Header::decode(&bytes), None);
    }
}
