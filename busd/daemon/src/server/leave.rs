//! A peer's departure, in the steps between which its task waits.
//!
//! Nothing may be on its way to the peer when its calls are failed, or a caller could miss its answer; nothing
//! from it, or a caller could get two.

use super::Server;
use crate::lane::Settled;
use busway_core::PeerId;
use busway_shared::lane::LaneId;

impl Server {
    /// Stops new redirects from and to a peer, and returns its lane.
    pub fn close_lane(&mut self, peer: PeerId) -> Option<LaneId> {
        let lane = self.peers.lane(peer)?;
        self.lanes()?.close(lane);
        Some(lane)
    }

    /// Whether the redirects from and to a closed lane have ended.
    pub fn is_idle(&mut self, lane: LaneId, overdue: bool) -> bool {
        if overdue {
            self.overrule_marks_on(lane);
        }
        let is_idle =
            self.lanes().is_none_or(|lanes| lanes.settle(lane) == Settled::Yes && lanes.cell(lane).is_idle());
        // Its last multicast may have been left to the daemon.
        self.commit(None);
        is_idle
    }

    /// Releases the peer's names, fails the calls that wait for it, and closes its unix socket.
    pub fn disconnect(&mut self, peer: PeerId) {
        // What its last messages earned it, as far as that fits.
        let _ = self.peers.flush(peer);
        let owed = self.peers.lane(peer).map(|lane| self.take_owed(lane, false)).unwrap_or_default();
        self.bus.disconnect_owing(peer, owed, &mut self.peers);
        self.peers.remove(peer);
        self.commit(None);
    }

    /// Frees a new monitor's reply slots, and fails the inline calls that wait for it. Returns false while a
    /// redirect may still bring another.
    pub fn retire(&mut self, peer: PeerId, overdue: bool) -> bool {
        let Some(lane) = self.peers.lane(peer) else { return true };
        let idle = self.is_idle(lane, overdue);
        if idle || overdue {
            self.fail_inline_calls(lane, idle);
        }
        if idle && let Some(lanes) = self.lanes() {
            lanes.forget_calls(lane);
        }
        self.commit(None);
        idle
    }

    /// Cuts off the lane of a peer that has left, unless a redirect is still in doubt.
    pub fn evict(&mut self, lane: LaneId, overdue: bool) -> bool {
        if !(self.is_idle(lane, overdue) && self.lanes().is_none_or(|lanes| lanes.evict(lane))) {
            return false;
        }
        // A redirect that was in doubt may have brought a call, or lost a reply.
        self.fail_inline_calls(lane, true);
        self.commit(None);
        true
    }

    fn take_owed(&mut self, callee: LaneId, evicted: bool) -> Vec<(PeerId, u32)> {
        self.lanes().map(|lanes| lanes.take_owed(callee, evicted)).unwrap_or_default()
    }

    fn fail_inline_calls(&mut self, callee: LaneId, evicted: bool) {
        for (caller, serial) in self.take_owed(callee, evicted) {
            self.bus.fail_call(caller, serial, &mut self.peers);
        }
    }
}
