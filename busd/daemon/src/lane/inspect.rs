//! What the kernel holds and has noted, read back from its maps.

use super::Lanes;
use busway_core::{CallNote, Filed, PeerId, PeerReport, Workload};
use busway_loader::{Inventory, Probed};
use busway_shared::lane::maps::{Rule, RuleKey};
use busway_shared::lane::{Atomic, Counter, Decline, Hits, Journal, LaneId};
use std::os::fd::AsFd;
use std::time::Duration;

impl Lanes {
    /// What the map must hold for a rule. One whose hits the kernel cannot count gets a stand-in.
    pub(super) fn kernel_rule(&self, subscriber: Option<LaneId>, number: usize, conditions: &[u8]) -> Rule {
        let counter = self.kernel.hits(number).map_or(Counter::STAND_IN, |hits| hits.counter(number));
        Rule::counted(subscriber.unwrap_or(LaneId::NONE), conditions, counter)
    }

    /// `sender_is_seen` is whether the signals that the rule asks for can pass a program.
    pub fn read_back(
        &self,
        rule: Filed<'_>,
        subscriber: Option<LaneId>,
        sender_is_seen: bool,
    ) -> &'static str {
        let key = RuleKey { bucket: rule.bucket, position: rule.position as u64 };
        let expected = self.kernel_rule(subscriber, rule.number, rule.conditions);
        match self.kernel.rule(key) {
            None if !sender_is_seen => "sender-lane",
            _ if self.tables.lacks(key) => "full",
            Some(found) if found != expected => "differs",
            Some(_) if self.kernel.hits(rule.number).is_none() => "full",
            Some(found) if found.counter == Counter::STAND_IN => "too-long",
            Some(_) => "held",
            None => "differs",
        }
    }

    pub fn hits(&self, rule: usize) -> u64 {
        self.kernel.hits(rule).map_or(0, Hits::count)
    }

    /// The calls in a lane's reply slots, each with its callee and its serial.
    pub fn waits(&self, lane: LaneId, now: Duration) -> Vec<(PeerId, u32, CallNote)> {
        let pending: Vec<_> = self.cell(lane).pending().collect();
        let journal = if pending.is_empty() { None } else { self.journal(lane) };
        let note = |serial| match journal.as_ref().and_then(|journal| journal.call(serial)) {
            Some((since, member)) => CallNote { since: Duration::from_nanos(since), member },
            None => CallNote::new(now, b""),
        };
        let wait = |(serial, callee)| Some((self.tenant(callee)?.peer, serial, note(serial)));
        pending.into_iter().filter_map(wait).collect()
    }

    /// Whether the peer on a lane may still send inline.
    pub fn is_open(&self, lane: LaneId) -> bool {
        self.tenant(lane).is_some_and(|tenant| !tenant.barred)
    }

    pub fn workload(&self, lane: LaneId) -> Workload {
        Workload {
            pending: self.cell(lane).inline_calls_pending(),
            dispatched: self.cell(lane).dispatched.load(),
            is_leaving: self.tenant(lane).is_none_or(|tenant| tenant.leaving),
        }
    }

    /// Adds what concerns its lane to the report on a peer.
    pub fn report(&self, lane: LaneId, report: &mut PeerReport) {
        let journal = self.journal(lane).unwrap_or(Journal::EMPTY);
        let earlier = self.tenant(lane).map_or(0, |tenant| tenant.carried_before);
        report.carried = Some(self.cell(lane).carried.load() - earlier);
        report.declines = Decline::ALL.map(|(reason, name)| (name, journal.declines(reason))).into();
        let (unread, window) = self.window(lane);
        report.limits.push(("window", unread, window));
    }

    /// The most messages that can be unread in a lane's socket, and its window.
    pub(super) fn window(&self, lane: LaneId) -> (u64, u64) {
        let (unread, window) = self.cell(lane).window();
        // The ledger learns that the socket was read only when the next message comes.
        let is_drained = || matches!(self.kernel.probe(lane), Probed::Present { drained: true, .. });
        (if unread == 0 || is_drained() { 0 } else { unread }, window)
    }

    pub fn inventory(&self) -> Inventory {
        self.kernel.inventory(self.tenants().count())
    }

    fn journal(&self, lane: LaneId) -> Option<Journal> {
        self.kernel.journal(self.socket(lane)?.as_fd())
    }
}
