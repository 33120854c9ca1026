//! Counts the messages of callers that do not wait for one reply before their next call.

use super::{Errand, Server};
use busway_core::PeerId;

/// A caller pipelines if it has so many calls pending.
const DEPTH: usize = 8;

impl Server {
    /// Notes that the core has been given so many messages of a peer.
    pub(super) fn count_pipelined(&mut self, peer: PeerId, messages: u64) {
        if self.bus.pending_calls(peer) >= DEPTH {
            if self.pipelined.is_none() {
                self.peers.errands.push_back(Errand::Batch);
            }
            *self.pipelined.get_or_insert(0) += messages;
        }
    }

    /// Those since the last call.
    pub fn take_pipelined(&mut self) -> u64 {
        self.pipelined.replace(0).unwrap_or(0)
    }

    /// The next one brings [`Errand::Batch`] again.
    pub fn end_pipelining(&mut self) {
        self.pipelined = None;
    }
}
