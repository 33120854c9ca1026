//! The server's part of the [state](crate::state): the core, and all that the daemon has for each peer.

use super::{Errand, Server};
use crate::connection::{Connection, SavedConnection};
use crate::feed::SavedFeeds;
use crate::framing::SavedFramers;
use crate::lane::SavedLanes;
use crate::ledger::SavedLedger;
use anyhow::Result;
use busway_core::saved::{Keep, Kept, Saved};
use busway_core::{PeerId, Token};
use busway_shared::lane::LaneId;
use serde::{Deserialize, Serialize};
use std::num::NonZeroU64;
use std::time::Duration;
use tokio::time::Instant;

#[derive(Serialize, Deserialize)]
pub struct SavedServer {
    core: Saved,
    connections: Vec<(PeerId, SavedConnection)>,
    next_peer: NonZeroU64,
    /// Or why the bus is not accelerated.
    lanes: Result<SavedLanes, String>,
    framers: SavedFramers,
    feeds: SavedFeeds,
    ledger: SavedLedger,
    /// With the time that each has left.
    timers: Vec<(Token, Duration)>,
    messages: u64,
}

impl SavedServer {
    pub fn cause(&self) -> Option<&str> {
        self.lanes.as_ref().err().map(String::as_str)
    }
}

impl Server {
    /// Keeps the router from starting any flight, and the daemon carries all. Returns whether none is under way.
    pub fn ground(&mut self) -> bool {
        let is_grounded = self.lanes().is_none_or(|lanes| lanes.ground());
        self.commit(None);
        is_grounded
    }

    pub fn unground(&mut self) {
        self.lanes().into_iter().for_each(|lanes| lanes.unground());
        self.commit(None);
    }

    /// Brings into the daemon what no state could hold: the framer's mailboxes, and messages that it has given up.
    pub fn gather(&mut self) -> Result<()> {
        if let Some(framing) = &mut self.peers.framing {
            framing.retire(self.peers.connections.values_mut(), &mut self.scratch)?;
        }
        let bounced = self.peers.connections.iter().filter(|(_, connection)| !connection.dropped.is_empty());
        bounced.map(|(&peer, _)| peer).collect::<Vec<_>>().into_iter().for_each(|peer| self.bounce(peer));
        Ok(())
    }

    /// The state is whole only once the server is grounded, and has gathered.
    pub fn save(&self, keep: &mut Keep) -> SavedServer {
        let (peers, now, mut framers) = (&self.peers, Instant::now(), SavedFramers::default());
        let connections = peers.connections.iter().map(|(&peer, connection)| {
            framers.add(peer, connection, keep);
            (peer, connection.save(peers.refusals.of(peer), keep))
        });
        SavedServer {
            connections: connections.collect(),
            core: self.bus.save(keep, peers),
            next_peer: self.next_peer,
            lanes: peers.lanes.as_ref().map(|lanes| lanes.save(keep)).map_err(String::clone),
            framers,
            feeds: peers.feeds.save(keep),
            ledger: peers.ledger.save(),
            timers: peers.timers.all().map(|(token, deadline)| (token, deadline - now)).collect(),
            messages: peers.messages,
        }
    }

    /// Makes a new server the saved one, in place of [`Self::start`].
    pub fn restore(&mut self, saved: SavedServer, kept: &mut Kept) -> Result<()> {
        let peers = &mut self.peers;
        (self.next_peer, peers.messages) = (saved.next_peer, saved.messages);
        if let (Ok(lanes), Ok(saved)) = (&mut peers.lanes, saved.lanes) {
            lanes.restore(saved, kept)?;
        }
        for (peer, saved) in saved.connections {
            let (mut connection, refusal) = Connection::restore(saved, &self.door, peers.budget, kept)?;
            connection.lane.take_if(|_| peers.lanes.is_err());
            peers.refusals.restore(peer, refusal);
            peers.queued_descriptors += connection.outbox.backlog().descriptors;
            peers.connections.insert(peer, connection);
        }
        if peers.lanes.is_ok() {
            saved.framers.restore(&mut peers.connections, kept)?;
        }
        // Before the rules come back, which the kernel gets only for the senders that it sees.
        for peer in self.peers.connections.keys().copied().collect::<Vec<_>>() {
            self.offer_to_framer(peer);
            self.peers.count_unfinished(peer);
            self.count_unclaimed(peer, true);
        }
        self.peers.feeds.restore(saved.feeds, kept)?;
        self.peers.ledger.restore(saved.ledger);
        self.bus.restore(saved.core, kept, &mut self.peers)?;
        let now = Instant::now();
        saved.timers.into_iter().for_each(|(token, left)| _ = self.peers.timers.set(token, now + left));
        Ok(())
    }

    /// Lets the restored peers send and receive again. Returns them, for their tasks.
    pub fn wake(&mut self) -> Vec<PeerId> {
        let mut all: Vec<_> = self.peers.connections.keys().copied().collect();
        all.sort_unstable();
        for &peer in &all {
            // That flushes its queue, which also ends the hold that each lane begins with.
            self.peers.touch(peer);
            let is_retired = self.peers.lane(peer).is_some() && self.bus.is_monitor(peer);
            self.peers.errands.extend(is_retired.then_some(Errand::Retire(peer)));
        }
        self.commit(None);
        all.iter().for_each(|&peer| self.give_turn(peer));
        all
    }

    /// The lanes of peers that have left, each with whether it is evicted.
    pub fn abandoned_lanes(&mut self) -> Vec<(LaneId, bool)> {
        let is_connected = |peer| self.peers.connections.contains_key(&peer);
        self.peers.lanes.as_ref().map(|lanes| lanes.abandoned(is_connected)).unwrap_or_default()
    }

    /// Answers whoever asked for the re-execution.
    pub fn reexecution_ended(&mut self, outcome: Result<(), &str>) {
        self.bus.reexecution_ended(outcome, &mut self.peers);
        self.commit(None);
    }
}
