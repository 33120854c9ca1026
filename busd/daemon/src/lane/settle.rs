//! Flights that do not end by themselves.
//!
//! A redirect that fails, for want of memory, takes its trailer with it, so its mark stays. One that is merely
//! slow looks the same, and cannot be revoked. The daemon undoes a flight only on proof that it is over: a moment
//! with no system call inside the sender's socket.

use super::Lanes;
use busway_core::PeerId;
use busway_loader::Probed;
use busway_shared::lane::LaneId;

impl Lanes {
    /// Undoes this sender's flight if it has failed. Returns false if it may still be under way.
    pub fn settle(&self, lane: LaneId) -> bool {
        let sender = self.cell(lane);
        let Some(flight) = sender.flight() else { return true };
        let quiet = matches!(self.kernel.probe(lane), Probed::Present { quiet: true, .. });
        if sender.flight() != Some(flight) {
            return true;
        }
        if quiet {
            flight.abort((lane, sender), self.cell(flight.recipient()));
        }
        quiet
    }

    /// Deals with marks on a held peer that have outlasted the deadline. Returns the senders that lose the lane
    /// for it.
    pub fn overrule_marks(&mut self, lane: LaneId) -> Vec<PeerId> {
        let aims_here = |sender| self.cell(sender).flight().is_some_and(|flight| flight.recipient() == lane);
        let stalled = self
            .tenants()
            .filter(|&(sender, tenant)| aims_here(sender) && !self.settle(sender) && !tenant.barred);
        let stalled: Vec<_> = stalled.map(|(sender, tenant)| (sender, tenant.peer)).collect();
        for &(sender, _) in &stalled {
            self.bar(sender);
        }
        if let Some(tenant) = self.tenant_mut(lane) {
            tenant.overdue = true;
        }
        stalled.into_iter().map(|(_, peer)| peer).collect()
    }
}
