//! The router's choice among the members of a pool.

use super::atomic::Atomic;
use super::cell::{Cell, LaneId};
use super::multicast::Reach;
use super::set::LaneSet;

pub type Members = LaneSet<16>;

/// The best member so far. All zeros is a valid state.
#[derive(Clone, Debug, Default)]
#[repr(C)]
pub struct Choice {
    looked_at: usize,
    fewest: u64,
    lane: LaneId,
    /// The message in hand is a call to a pool.
    pub is_made: bool,
}

impl Choice {
    /// The member with the fewest calls pending, other than the caller. Among equals the serial decides, which spreads
    /// the calls that expect no reply too.
    #[inline(always)]
    pub fn make<'a, W: Atomic + 'a>(
        &mut self,
        members: &Members,
        (caller, serial): (LaneId, u32),
        reach: impl Reach<'a, W>,
    ) -> LaneId {
        *self = Self { looked_at: 0, fewest: u64::MAX, lane: caller, is_made: true };
        reach.repeat(self, move |choice| {
            let position = (serial as usize + choice.looked_at).checked_rem(members.len());
            if let Some(lane) = position.and_then(|position| members.get(position))
                && lane != caller
                && let Some(pending) = reach.cell(lane).map(Cell::calls_pending)
                && pending < choice.fewest
            {
                (choice.fewest, choice.lane) = (pending, lane);
            }
            choice.looked_at += 1;
            choice.looked_at < members.len() && choice.fewest != 0
        });
        self.lane
    }
}

/// The counts of a member.
impl<W: Atomic> Cell<W> {
    /// On both lanes.
    #[inline(always)]
    pub fn calls_pending(&self) -> u64 {
        self.owed.load().wrapping_add(self.tracked.load())
    }

    /// Those that wait in reply slots.
    pub fn inline_calls_pending(&self) -> u64 {
        self.owed.load()
    }

    /// Tells the router how many calls to this peer the daemon tracks.
    pub fn set_tracked(&self, calls: u64) {
        self.tracked.store(calls);
    }
}
