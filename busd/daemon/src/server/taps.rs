//! Between the core's taps and their rings.

use super::peers::Peers;
use super::{Errand, Server};
use busway_core::{TapId, TapOrder};
use std::os::fd::OwnedFd;

impl Peers {
    pub(super) fn obey_tap(&mut self, order: TapOrder<'_>) {
        let Ok(lanes) = &mut self.lanes else { return };
        match order {
            TapOrder::Open { id, kept } => self.errands.push_back(Errand::OpenTap(id, kept)),
            TapOrder::Filter { slot, rules } => {
                lanes.filter_tap(slot, rules, |peer| self.connections.get(&peer)?.lane);
            }
            TapOrder::Record { slots, message } => lanes.taps.sight(slots, message),
            TapOrder::Close { slot } => {
                lanes.close_tap(slot);
                self.errands.push_back(Errand::CloseTap(slot));
            }
        }
    }
}

impl Server {
    /// Answers the call that asked for a tap, with the helper's ring.
    pub fn open_tap(&mut self, id: TapId, kept: usize, ring: Result<OwnedFd, String>) {
        if let (true, Ok(lanes)) = (self.bus.awaits_tap(id), &mut self.peers.lanes) {
            let ring = ring.and_then(|ring| {
                match ring.try_clone().and_then(|ours| lanes.open_tap(id.slot, ours, kept)) {
                    Ok(()) => Ok(ring),
                    Err(error) => Err(format!("cannot map its ring: {error}")),
                }
            });
            self.bus.tap_opened(id, ring, &mut self.peers);
            self.commit(None);
        }
    }
}
