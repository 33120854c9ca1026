//! One peer's shared words, and the daemon's half of marks, holds and turns.
//!
//! The router adds its mark and then reads the hold; the daemon sets its hold and then reads the marks. So at
//! least one of them sees the other, and they never write to a recipient at the same time.

use super::atomic::{Atomic, Word};
use super::slot::SLOTS;
use super::window::MAX_WINDOW;
use crate::source::Words;

/// How many peers can be on the lane at once.
pub const LANES: usize = 6000;

/// The words of the longest unique name, `:1.` and twenty digits, with its NUL.
pub const NAME_WORDS: usize = 3;

/// The turn of a peer that may not use the router. No client's count of bytes is taken for it.
pub(super) const CLOSED: u64 = u64::MAX;

/// A multicast's mark. It outweighs all others together, so that they can tell.
pub(super) const DUE: u64 = 1 << 32;

/// The place of a peer's socket and of its [`Cell`]. It is used again after the peer has left.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[repr(transparent)]
pub struct LaneId(pub u32);

impl LaneId {
    /// Stands for a peer without a lane.
    pub const NONE: Self = Self(Self::MASK);

    /// Stands for the recipients of a multicast, and for the members of a pool.
    pub const SEVERAL: Self = Self(Self::MASK - 1);

    /// The bits that a lane takes up in a packed word.
    pub(super) const MASK: u32 = (1 << 14) - 1;

    #[inline(always)]
    #[expect(clippy::cast_possible_truncation, reason = "masked")]
    pub(super) fn unpack(word: u64) -> Self {
        Self(word as u32 & Self::MASK)
    }
}

const _: () = assert!(LANES <= LaneId::SEVERAL.0 as usize);

/// What both sides know of one lane. The words that its own sends change have a cache line to themselves.
#[derive(Debug, Default)]
#[repr(C)]
pub struct Cell<W = Word> {
    /// The bytes of the peer's unix socket that the daemon has dealt with, or [`CLOSED`].
    pub(super) turn: W,
    /// A packed [`super::Flight`], and the serial of the reply slot that it touches.
    pub(super) flight: W,
    pub(super) flight_serial: W,
    /// Calls up to this serial are the daemon's to carry.
    pub(super) floor: W,
    /// Messages from this lane that the router delivered or dropped, over all of the lane's peers.
    pub carried: W,
    /// The peer's unique name, zero-padded.
    pub name: [W; NAME_WORDS],

    /// Redirects to this peer that are under way.
    pub(super) marks: W,
    pub(super) hold: W,
    /// A packed ledger of the messages in its socket, and how many there may be.
    pub(super) ledger: W,
    pub(super) window: W,
    /// The number of reply slots that wait for this peer.
    pub(super) owed: W,
    /// Its class in a [`super::maps::Decision`]. It changes only while the generation is odd.
    class: W,
    /// While it is in a pool: the calls to it that the daemon tracks.
    pub(super) tracked: W,
    /// The calls to pools that the router has given this peer.
    pub dispatched: W,

    /// This peer's calls that the router carried and that await their reply.
    pub(super) slots: [W; SLOTS],
}

impl<W: Atomic> Cell<W> {
    /// Prepares the cell for a new peer, which is held and may not yet send. The lane must be [`Self::is_idle`].
    /// Returns the epoch that the peer's [`super::Ticket`]s must show.
    ///
    /// The marks stay as they are: a router that read the old tables may still add its own and take it back.
    pub fn admit(&self, window: u16) -> u64 {
        self.close();
        self.hold();
        self.ledger.store(0);
        self.tracked.store(0);
        self.dispatched.store(0);
        self.window.store(window.min(MAX_WINDOW).into());
        self.epoch()
    }

    /// Sets the unique name that the router requires in SENDER, before the peer's first turn.
    pub fn set_name(&self, name: &str) {
        for (number, word) in self.name.iter().enumerate() {
            word.store(name.as_bytes().word(number * 8));
        }
    }

    pub fn set_class(&self, class: u32) {
        self.class.store(class.into());
    }

    #[inline(always)]
    #[expect(clippy::cast_possible_truncation, reason = "stored from a u32")]
    pub fn class(&self) -> u32 {
        self.class.load() as u32
    }

    /// Lets the peer send once it has written exactly this much to its unix socket. Every recipient of those
    /// bytes' messages must be held, or have been given them.
    pub fn set_turn(&self, bytes: u64) {
        self.turn.store(bytes);
    }

    /// Stops the peer from sending. If there is no [`Self::flight`] after this, none of its messages is under way.
    pub fn close(&self) {
        self.turn.store(CLOSED);
    }

    /// Stops new redirects to this peer.
    pub fn hold(&self) {
        self.hold.store(1);
    }

    #[inline(always)]
    pub fn is_held(&self) -> bool {
        self.hold.load() != 0
    }

    /// Whether a redirect to this peer may be under way. If it is held, the router wakes the daemon when the
    /// last one ends.
    #[inline(always)]
    pub fn is_marked(&self) -> bool {
        self.marks.load() != 0
    }

    #[inline(always)]
    pub fn release(&self) {
        self.hold.store(0);
    }

    /// Whether nothing is under way from or to a peer that is closed and held.
    pub fn is_idle(&self) -> bool {
        self.flight().is_none() && !self.is_marked()
    }

    /// Takes back a mark, and returns whether the daemon must be woken.
    #[inline(always)]
    pub(super) fn unmark(&self, mark: u64) -> bool {
        self.marks.add(mark.wrapping_neg()) == 0 && self.hold.load() != 0
    }
}
