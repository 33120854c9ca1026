//! Flights that do not end by themselves.
//!
//! A redirect that fails, for want of memory, takes its trailer with it, so its mark stays. One that is merely
//! slow looks the same, and cannot be revoked. The daemon undoes a flight only on proof that it is over: a moment
//! with no system call inside the sender's socket.

use super::Lanes;
use crate::connection::hang_up;
use busway_core::PeerId;
use busway_loader::Probed;
use busway_shared::lane::LaneId;

/// Whether a sender's flight is over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Settled {
    Yes,
    /// Its system call may still be running.
    InDoubt,
    /// The kernel had no memory to tell, which is no fault of the sender's.
    Unknown,
}

impl Lanes {
    /// Undoes this sender's flight if it has failed, or finishes it if it is a multicast.
    pub fn settle(&mut self, lane: LaneId) -> Settled {
        let sender = self.cell(lane);
        let Some(flight) = sender.flight() else { return Settled::Yes };
        let probed = self.kernel.probe(lane);
        if sender.flight() != Some(flight) {
            return Settled::Yes;
        }
        match probed {
            Probed::Present { quiet: true, .. } if flight.is_multicast() => {
                self.finish_multicast(lane, flight);
                Settled::Yes
            }
            Probed::Present { quiet: true, .. } => {
                flight.abort((lane, sender), self.cell(flight.recipient()));
                Settled::Yes
            }
            Probed::Present { quiet: false, .. } => Settled::InDoubt,
            Probed::Absent => {
                // The bus holds the socket open, so its client has made it a listener. This ends that, and the
                // next probe can see it.
                self.socket(lane).into_iter().for_each(hang_up);
                Settled::InDoubt
            }
            Probed::Unknown => Settled::Unknown,
        }
    }

    /// Deals with marks on a held peer that have outlasted the deadline. Returns the senders that lose the lane
    /// for it.
    pub fn overrule_marks(&mut self, lane: LaneId) -> Vec<PeerId> {
        let aims_here =
            |sender| self.cell(sender).flight().is_some_and(|flight| flight.aims_at((lane, self.cell(lane))));
        let senders = self.tenants().filter(|&(sender, _)| aims_here(sender));
        let senders: Vec<_> = senders.map(|(sender, tenant)| (sender, tenant.peer)).collect();
        let (mut stalled, mut is_known) = (Vec::new(), true);
        for (sender, peer) in senders {
            match self.settle(sender) {
                Settled::InDoubt if self.is_open(sender) => {
                    self.bar(sender);
                    stalled.push(peer);
                }
                Settled::Unknown => is_known = false,
                Settled::InDoubt | Settled::Yes => {}
            }
        }
        // Only a stalled sender's message may be overtaken, and not a multicast that ran out of memory.
        if let Some(tenant) = self.tenant_mut(lane) {
            tenant.overdue |= is_known;
        }
        stalled
    }
}
