//! All connections and their lanes, as the core sees them.

use crate::connection::{Connection, Stall};
use crate::lane::Lanes;
use busway_core::{Backlog, Change, Host, Outgoing, PeerId, Status};
use busway_shared::lane::{Cell, Decline, LaneId};
use rustc_hash::FxHashMap;
use std::fmt::Display;

pub struct Peers {
    /// The daemon chooses the keys, so a fast hash is safe.
    pub connections: FxHashMap<PeerId, Connection>,
    /// Or why the bus is not accelerated.
    pub lanes: Result<Lanes, String>,
    /// How many messages the daemon has read.
    pub messages: u64,
    /// The peers that have been sent something since the last flush.
    touched: Vec<PeerId>,
}

impl Peers {
    pub fn new(lanes: Result<Lanes, String>) -> Self {
        Self { connections: FxHashMap::default(), lanes, messages: 0, touched: Vec::new() }
    }

    pub fn lane(&self, peer: PeerId) -> Option<LaneId> {
        self.connections.get(&peer)?.lane
    }

    fn cell(&self, peer: PeerId) -> Option<(LaneId, &Cell)> {
        let lane = self.lane(peer)?;
        Some((lane, self.lanes.as_ref().ok()?.cell(lane)))
    }

    pub fn flush(&mut self, peer: PeerId) -> Result<(), Stall> {
        let Some(connection) = self.connections.get_mut(&peer) else { return Ok(()) };
        match (connection.lane, &mut self.lanes) {
            (Some(lane), Ok(lanes)) => lanes.flush(lane, connection),
            _ => connection.flush(),
        }
    }

    /// Writes what was queued since the last call, and lists the peers for which that begins to wait.
    pub fn flush_touched(&mut self, newly_stalled: &mut Vec<PeerId>) {
        let mut touched = std::mem::take(&mut self.touched);
        for peer in touched.drain(..) {
            let Some(connection) = self.connections.get_mut(&peer) else { continue };
            connection.touched = false;
            // A full socket tells when it has room again.
            if connection.stall == Some(Stall::Socket) {
                continue;
            }
            if let Err(stall) = self.flush(peer)
                && self
                    .connections
                    .get_mut(&peer)
                    .is_some_and(|connection| connection.stall.replace(stall).is_none())
            {
                newly_stalled.push(peer);
            }
        }
        self.touched = touched;
    }
}

impl Host for Peers {
    fn send(&mut self, to: PeerId, message: &Outgoing) {
        let Some(connection) = self.connections.get_mut(&to) else { return };
        connection.outbox.push(message, connection.lane.is_some());
        if !std::mem::replace(&mut connection.touched, true) {
            self.touched.push(to);
            if let (Some(lane), Ok(lanes)) = (connection.lane, &self.lanes) {
                lanes.cell(lane).hold();
            }
        }
    }

    fn backlog(&self, peer: PeerId) -> Backlog {
        self.connections.get(&peer).map(|connection| connection.outbox.backlog()).unwrap_or_default()
    }

    fn publish(&mut self, change: Change<'_>) {
        if let Change::Named { peer, .. } = change
            && let Some(connection) = self.connections.get_mut(&peer)
        {
            connection.named = true;
        }
        if let Ok(lanes) = &mut self.lanes {
            lanes.publish(change, |peer| self.connections.get(&peer)?.lane);
        }
    }

    fn status(&self) -> Status {
        let lanes = self.lanes.as_ref().map_or_else(
            |cause| Status {
                cause: Some(cause.clone()),
                declines: Decline::ALL.map(|(_, name)| (name, 0)).into(),
                ..Status::default()
            },
            Lanes::status,
        );
        Status { daemon_messages: self.messages, ..lanes }
    }

    fn inline_calls(&self, caller: PeerId) -> usize {
        self.cell(caller).map_or(0, |(_, caller)| caller.pending().count())
    }

    fn has_inline_call(&self, caller: PeerId, callee: PeerId, serial: u32) -> bool {
        self.cell(caller)
            .is_some_and(|(_, caller)| self.lane(callee).is_some_and(|callee| caller.awaits(serial, callee)))
    }

    fn take_inline_call(&mut self, caller: PeerId, callee: PeerId, serial: u32) -> bool {
        self.cell(caller)
            .zip(self.cell(callee))
            .is_some_and(|((_, caller), callee)| caller.take(serial, callee))
    }

    /// Logs once for each peer at fault, so that a flood does not become one in the log.
    fn refused(&mut self, from: PeerId, to: Option<PeerId>, why: &dyn Display) {
        let Some(connection) = self.connections.get_mut(&from) else { return };
        if std::mem::replace(&mut connection.refusal_logged, true) {
            return;
        }
        let from = connection.to_string();
        match to.and_then(|to| self.connections.get(&to)) {
            Some(to) => tracing::warn!("refusing a message from {from} to {to}: {why}"),
            None => tracing::warn!("refusing a message between {from} and the bus: {why}"),
        }
    }
}
