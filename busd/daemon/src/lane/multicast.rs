//! Finishing a multicast that failed half-way.
//!
//! The message is in the map, so its sender need not live. If it does, its library sends the message again, as after
//! any failure, and the daemon drops that one. Until then the sender has no turn, or the router could take it twice.

use super::Lanes;
use busway_core::PeerId;
use busway_shared::lane::{Atomic, Flight, LaneId};
use bytes::Bytes;

/// A message's first bytes: its type, its flags, its body's length and its serial. SENDER changes none of them.
pub type Beginning = [u8; 12];

#[derive(Default)]
pub struct Repairs {
    /// What must go to the front of these peers' queues.
    owed: Vec<(PeerId, Bytes)>,
    pub count: u64,
}

impl Lanes {
    /// No system call may be inside the sender's socket.
    pub(super) fn finish_multicast(&mut self, sender: LaneId, flight: Flight) {
        let kept = &self.kernel.control().multicast;
        let bytes = kept.words.iter().flat_map(|word| word.load().to_le_bytes());
        let bytes: Bytes = bytes.take(kept.len.load().try_into().unwrap_or(0)).collect();
        let repeat = bytes.first_chunk().copied();

        let due = self.tenants().filter(|&(lane, _)| self.cell(lane).is_due());
        let owed: Vec<_> = due
            .map(|(lane, tenant)| {
                self.cell(lane).take_over();
                (tenant.peer, bytes.clone())
            })
            .collect();
        self.cell(sender).close();
        flight.end_multicast(self.cell(sender), &kept.token);
        self.repairs.owed.extend(owed);
        self.repairs.count += 1;
        if let Some(tenant) = self.tenant_mut(sender) {
            tenant.repeat = repeat;
        }
    }

    /// What failed multicasts owe. Each must be queued before anything is written.
    pub fn take_repairs(&mut self) -> Vec<(PeerId, Bytes)> {
        std::mem::take(&mut self.repairs.owed)
    }

    /// Whether the next message of a sender has been delivered already.
    pub fn is_repeat(&mut self, sender: LaneId, message: &[u8]) -> bool {
        let expected = self.tenant_mut(sender).and_then(|tenant| tenant.repeat.take());
        expected.is_some_and(|beginning| message.starts_with(&beginning))
    }

    /// The totals for `GetStatus`.
    pub(super) fn multicast_status(&self) -> Vec<(&'static str, u64)> {
        let multicast = &self.kernel.control().multicast;
        vec![
            ("broadcasts", multicast.broadcasts.load()),
            ("deliveries", multicast.deliveries.load()),
            ("repaired", self.repairs.count),
        ]
    }
}
