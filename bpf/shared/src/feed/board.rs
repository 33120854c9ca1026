//! The memory in which the daemon tells the filters about the datagram that it is sending.
//!
//! The filters run inside that send, one after another, so nothing here is used by two at once. None of it is in
//! the datagram: a subscriber learns nothing of other feeds, and what anyone else sends has another header.

use super::{HEADER_LEN, MAX_DATAGRAM, MAX_FEEDS, Scan, Signal};
use crate::source::wrap;

/// Where the filter finds what the kernel offers no helper for.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Offsets {
    /// `sk_buff.sk`.
    pub packet_socket: u32,
    /// `sock.sk_rmem_alloc` and `sock.sk_rcvbuf`.
    pub socket_unread: u32,
    pub socket_buffer: u32,
}

/// A set of feeds, by their slots.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(transparent)]
pub struct Members([u64; MAX_FEEDS / 64]);

impl Members {
    pub fn only(slot: usize) -> Self {
        let mut members = Self::default();
        members.insert(slot);
        members
    }

    #[inline(always)]
    pub fn has(&self, slot: usize) -> bool {
        self.0[wrap::<{ MAX_FEEDS / 64 }>(slot / 64)] >> (slot % 64) & 1 != 0
    }

    #[inline(always)]
    pub fn insert(&mut self, slot: usize) {
        self.0[wrap::<{ MAX_FEEDS / 64 }>(slot / 64)] |= 1 << (slot % 64);
    }

    /// Returns what is left.
    pub fn remove(&mut self, slot: usize) -> &Self {
        self.0[wrap::<{ MAX_FEEDS / 64 }>(slot / 64)] &= !(1 << (slot % 64));
        self
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn union(self, other: Self) -> Self {
        Self(core::array::from_fn(|number| self.0[number] | other.0[number]))
    }

    pub fn intersection(self, other: Self) -> Self {
        Self(core::array::from_fn(|number| self.0[number] & other.0[number]))
    }

    pub fn without(self, other: Self) -> Self {
        Self(core::array::from_fn(|number| self.0[number] & !other.0[number]))
    }

    pub fn slots(self) -> impl Iterator<Item = usize> {
        let used = (0..MAX_FEEDS).step_by(64).zip(self.0).filter(|&(_, word)| word != 0);
        used.flat_map(|(first, word)| {
            (0..64).filter(move |bit| word >> bit & 1 != 0).map(move |bit| first + bit)
        })
    }
}

/// Any bits are valid, except in the scratch space and the signal, where all zeros are.
#[repr(C)]
pub struct Board {
    /// The datagram's header. All zeros between sends.
    pub header: [u64; HEADER_LEN / 8],
    /// The feeds that the datagram is for. A signal is only for those of them whose rules match.
    pub audience: Members,
    pub signal: Signal,
    pub scan: Scan,
    /// How many datagrams the filters have taken during this send.
    pub taken: u64,
    /// The feeds that the datagram was for, and that did not take it.
    pub missed: Members,
    /// The feeds that have yet to be told of a loss. They take no signal until then.
    pub behind: Members,
    /// The signal as the daemon validated it, and room to read a word at its last byte.
    pub message: [u8; MAX_DATAGRAM + 8],
}
