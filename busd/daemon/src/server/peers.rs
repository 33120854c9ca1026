//! All connections and their lanes, and the rest of what the core reaches through its host.

use super::Errand;
use super::pacemakers::Pacemakers;
use super::ration::Ration;
use super::timers::Timers;
use crate::connection::{Connection, Stall};
use crate::debt::combine;
use crate::descriptors::Budget;
use crate::feed::Feeds;
use crate::framing::Framing;
use crate::lane::{Lanes, Refusals};
use crate::ledger::Ledger;
use crate::watch::Watcher;
use busway_core::{Backlog, PeerId, Token};
use busway_shared::lane::{Cell, LaneId};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::VecDeque;

pub struct Peers {
    /// The daemon chooses the keys, so a fast hash is safe.
    pub connections: FxHashMap<PeerId, Connection>,
    /// Or why the bus is not accelerated.
    pub lanes: Result<Lanes, String>,
    pub refusals: Refusals,
    /// Copies of the settings, for inspection.
    pub max_incoming: Backlog,
    pub max_message: Backlog,
    pub feeds: Feeds,
    pub framing: Option<Framing>,
    /// How many messages the daemon has read.
    pub messages: u64,
    /// The message just dealt with was much work, so its sender's next must wait while others are served.
    pub must_yield: bool,
    /// The peers that have been sent something since the last flush, and what they had queued before.
    pub touched: Vec<(PeerId, Backlog)>,
    pub pacemakers: Pacemakers,
    /// Whose message the core was last given.
    pub speaker: Option<PeerId>,
    pub budget: Budget,
    /// How many descriptors are in all queues together.
    pub queued_descriptors: usize,
    pub ledger: Ledger,
    pub errands: VecDeque<Errand>,
    pub timers: Timers<Token>,
    pub watcher: Watcher,
    pub warnings: Ration,
    pub notes: Ration,
}

impl Peers {
    pub fn new(lanes: Result<Lanes, String>, watcher: Watcher) -> Self {
        Self {
            connections: FxHashMap::default(),
            lanes,
            refusals: Refusals::default(),
            max_incoming: Backlog::default(),
            max_message: Backlog::default(),
            feeds: Feeds::default(),
            framing: None,
            messages: 0,
            must_yield: false,
            touched: Vec::new(),
            pacemakers: Pacemakers::default(),
            speaker: None,
            budget: Budget::of_this_process(),
            queued_descriptors: 0,
            ledger: Ledger::default(),
            errands: VecDeque::new(),
            timers: Timers::new(),
            watcher,
            warnings: Ration::default(),
            notes: Ration::default(),
        }
    }

    pub fn lane(&self, peer: PeerId) -> Option<LaneId> {
        self.connections.get(&peer)?.lane
    }

    pub fn cell(&self, peer: PeerId) -> Option<(LaneId, &Cell)> {
        let lane = self.lane(peer)?;
        Some((lane, self.lanes.as_ref().ok()?.cell(lane)))
    }

    /// Forgets a connection with all that is queued for it.
    pub fn remove(&mut self, peer: PeerId) {
        let Some(connection) = self.connections.remove(&peer) else { return };
        self.refusals.forget(peer);
        self.ledger.close(peer);
        if let Some((uid, bytes)) = connection.account.unfinished {
            self.ledger.resize_unfinished(uid, bytes, 0);
        }
        self.queued_descriptors -= connection.outbox.backlog().descriptors;
    }

    pub fn notice_changes(&mut self) {
        if self.watcher.poll() {
            self.errands.push_back(Errand::Changed);
        }
    }

    pub fn flush(&mut self, peer: PeerId) -> Result<(), Stall> {
        let Some(connection) = self.connections.get_mut(&peer) else { return Ok(()) };
        if self.lanes.as_mut().is_ok_and(|lanes| lanes.keeps_waiting(peer)) {
            return Err(Stall::Room);
        }
        let descriptors = connection.outbox.backlog().descriptors;
        let outcome = match (connection.lane, &mut self.lanes) {
            (Some(lane), Ok(lanes)) => lanes.flush(lane, connection),
            _ => connection.flush(),
        };
        self.queued_descriptors -= descriptors - connection.outbox.backlog().descriptors;
        connection.charges.release(&connection.outbox);
        self.ledger.release(peer, &connection.outbox);
        outcome
    }

    /// Writes what was queued since the last call. The sender of `input` is charged for what has to wait.
    pub fn flush_touched(&mut self, input: Option<(PeerId, Backlog)>) {
        let mut touched = std::mem::take(&mut self.touched);
        let (mut left, pacemakers) = (Vec::new(), self.pacemakers.take());
        for (peer, earlier) in touched.drain(..) {
            let Some(connection) = self.connections.get_mut(&peer) else { continue };
            connection.touched = false;
            let added = combine(connection.outbox.backlog(), earlier, usize::saturating_sub);
            // A full socket tells when it has room again.
            let outcome =
                if connection.stall == Some(Stall::Socket) { Err(Stall::Socket) } else { self.flush(peer) };
            if let Err(stall) = outcome
                && let Some(connection) = self.connections.get_mut(&peer)
            {
                if connection.stall.replace(stall).is_none() {
                    self.errands.push_back(Errand::Retry(peer));
                }
                left.push((peer, combine(added, connection.outbox.backlog(), usize::min)));
            }
        }
        self.touched = touched;
        let Some((sender, taken)) = input else { return };
        self.count_unfinished(sender);
        if !left.is_empty() {
            self.charge(sender, taken, left, &pacemakers);
        }
    }

    /// `left` is how much of what the sender's input caused is still in each queue.
    fn charge(
        &mut self,
        sender: PeerId,
        taken: Backlog,
        mut left: Vec<(PeerId, Backlog)>,
        pacemakers: &FxHashSet<PeerId>,
    ) {
        // A client may write all its calls before it reads an answer.
        left.retain(|&(peer, amount)| peer != sender && amount.bytes > 0);
        let sum =
            left.iter().fold(Backlog::default(), |sum, &(_, one)| combine(sum, one, usize::saturating_add));
        self.slow(sender, &left, pacemakers);
        let Some(debt) = self.connections.get(&sender).map(|sender| &sender.debt) else { return };
        let charge = debt.charge(combine(sum, taken, usize::min));
        if debt.reaches(self.max_incoming) {
            let why = "too much of what it sent waits for others to read it; to raise that, set \
                       <limit name=\"max_incoming_bytes\"> or max_incoming_unix_fds in the bus's configuration";
            self.complain("pausing the messages from", sender, None, &why);
        }
        for (peer, _) in left {
            if let Some(connection) = self.connections.get_mut(&peer) {
                connection.charges.keep(charge.clone(), &connection.outbox);
            }
        }
    }
}
