//! Monitors and eavesdroppers. They must see every message, so while there is one the router declines them all.

use super::{HOLD_DEADLINE, Lanes};
use busway_core::PeerId;
use busway_shared::lane::{Atomic, Flight, LaneId};
use std::time::Instant;

/// A peer that began to watch while messages which it will not see were in flight.
pub struct Newcomer {
    peer: PeerId,
    since: Instant,
    flights: Vec<(LaneId, Flight)>,
}

impl Lanes {
    pub(super) fn publish_watchers(&mut self, count: usize, newcomer: Option<PeerId>) {
        self.begin_change();
        self.kernel.control().watchers.store(count as u64);
        // A flight that begins after this sees the generation change.
        let Some(peer) = newcomer else { return };
        let flights: Vec<_> =
            self.tenants().filter_map(|(lane, _)| Some((lane, self.cell(lane).flight()?))).collect();
        if !flights.is_empty() {
            self.newcomers.push(Newcomer { peer, since: Instant::now(), flights });
        }
    }

    /// Whether this peer's output must wait. Once it has the answer to its request, no message arrives unseen.
    pub fn keeps_waiting(&mut self, peer: PeerId) -> bool {
        let kernel = &self.kernel;
        self.newcomers.retain(|newcomer| {
            let flying = |&(lane, flight)| kernel.cell(lane).flight() == Some(flight);
            newcomer.flights.iter().any(flying) && newcomer.since.elapsed() < HOLD_DEADLINE
        });
        self.newcomers.iter().any(|newcomer| newcomer.peer == peer)
    }
}
