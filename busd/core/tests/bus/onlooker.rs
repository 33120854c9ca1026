//! The fake host's side of inspection: a kernel that has what it was told, and a clock that tests set.

use std::time::Duration;

use busway_core::{Backlog, CallNote, Filed, Inspect, Loaded, PeerId, PeerReport, Prospect, Reason};

use crate::fake::Fake;

impl Inspect for Fake {
    fn now(&self) -> Duration {
        self.now
    }

    fn make_way(&mut self) {}

    fn is_accelerated(&self) -> bool {
        self.status.cause.is_none()
    }

    fn read_back(&self, rule: Filed<'_>) -> &'static str {
        let held = self.buckets.get(&rule.bucket).and_then(|rules| rules.get(rule.position));
        if held == Some(&(rule.peer, rule.conditions.to_vec())) { "held" } else { "differs" }
    }

    fn inline_hits(&self, rule: usize) -> u64 {
        self.hits.get(&rule).copied().unwrap_or(0)
    }

    fn inline_waits(&self, caller: PeerId) -> Vec<(PeerId, u32, CallNote)> {
        let calls = self.inline_calls.iter().filter(|call| call.0 == caller);
        calls.map(|&(_, callee, serial)| (callee, serial, CallNote::new(Duration::ZERO, b"Inline"))).collect()
    }

    fn report(&self, peer: PeerId) -> PeerReport {
        PeerReport { queue: self.backlogs.get(&peer).copied().unwrap_or_default(), ..PeerReport::default() }
    }

    fn max_message(&self) -> Backlog {
        Backlog { bytes: 1 << 20, descriptors: 16 }
    }

    fn obstacles(&self, _: Prospect<'_>) -> Vec<Reason> {
        Vec::new()
    }

    fn loaded(&self) -> Loaded {
        Loaded::default()
    }
}
