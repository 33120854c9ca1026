//! Reply slots: the calls that the router carried, until their replies.
//!
//! A slot belongs to its caller's cell, and its serial chooses it. Whoever frees it, by compare-and-swap, gives
//! the caller its one answer.

use super::atomic::Atomic;
use super::cell::{Cell, LaneId};
use crate::source::wrap;

/// How many calls of one peer the router can track.
pub const SLOTS: usize = 32;

const FREE: u64 = 0;
const PENDING: u64 = 1 << 16;
/// The reply is being redirected, and may yet fail to arrive.
const CLAIMED: u64 = 2 << 16;

#[inline(always)]
fn pack(state: u64, callee: LaneId, serial: u32) -> u64 {
    u64::from(serial) << 32 | state | u64::from(callee.0)
}

/// The slots of a caller.
impl<W: Atomic> Cell<W> {
    #[inline(always)]
    fn slot(&self, serial: u32) -> &W {
        &self.slots[wrap::<SLOTS>(serial as usize)]
    }

    /// Leaves calls up to this serial to the daemon, which alone knows whether one repeats a serial that it
    /// tracks, or passes the peer's limit.
    pub fn set_floor(&self, serial: u32) {
        self.floor.store(serial.into());
    }

    /// Whether a call with a fresh serial could fill a slot.
    pub fn takes_calls(&self) -> bool {
        self.floor.load() < u32::MAX.into() && self.slots.iter().any(|slot| slot.load() == FREE)
    }

    #[inline(always)]
    pub(super) fn fill(&self, serial: u32, (lane, callee): (LaneId, &Self)) -> bool {
        let filled = u64::from(serial) > self.floor.load()
            && self.slot(serial).replace(FREE, pack(PENDING, lane, serial));
        if filled {
            callee.owed.add(1);
        }
        filled
    }

    #[inline(always)]
    pub(super) fn claim(&self, serial: u32, callee: LaneId) -> bool {
        self.slot(serial).replace(pack(PENDING, callee, serial), pack(CLAIMED, callee, serial))
    }

    pub(super) fn unclaim(&self, serial: u32, callee: LaneId) {
        self.slot(serial).replace(pack(CLAIMED, callee, serial), pack(PENDING, callee, serial));
    }

    /// Frees a slot that the callee claimed. Nobody else changes a claimed slot.
    #[inline(always)]
    pub(super) fn answered(&self, serial: u32, callee: &Self) {
        self.slot(serial).store(FREE);
        callee.owed.decrement();
    }

    /// Whether this call awaits its reply.
    pub fn awaits(&self, serial: u32, callee: LaneId) -> bool {
        self.slot(serial).load() == pack(PENDING, callee, serial)
    }

    /// Frees the slot of a call that awaits its reply. If that succeeds, the answer is the daemon's to give.
    pub fn take(&self, serial: u32, (lane, callee): (LaneId, &Self)) -> bool {
        let taken = self.slot(serial).replace(pack(PENDING, lane, serial), FREE);
        if taken {
            callee.owed.decrement();
        }
        taken
    }

    /// The serial and the callee of each call that awaits its reply.
    pub fn pending(&self) -> impl Iterator<Item = (u32, LaneId)> {
        let pending = self.slots.iter().map(W::load).filter(|slot| slot & PENDING != 0);
        pending.map(|slot| ((slot >> 32) as u32, LaneId::unpack(slot)))
    }

    /// Whether some caller's slot waits for this peer. It is exact while the peer [`Self::is_idle`].
    pub fn owes_replies(&self) -> bool {
        self.owed.load() != 0
    }
}
