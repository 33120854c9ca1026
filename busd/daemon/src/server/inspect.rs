//! The daemon's answers to what the core asks for `org.busway.Inspect1`.

use super::peers::Peers;
use crate::connection::Connection;
use busway_core::{Backlog, CallNote, Filed, Inspect, Loaded, PeerId, PeerReport, Prospect, Reason};
use busway_shared::lane::LaneId;
use rustix::net::SocketAddrUnix;
use rustix::time::ClockId;
use std::num::NonZeroU64;
use std::time::Duration;

impl Inspect for Peers {
    fn now(&self) -> Duration {
        rustix::time::clock_gettime(ClockId::MonotonicCoarse).try_into().unwrap_or_default()
    }

    fn make_way(&mut self) {
        self.must_yield = true;
    }

    fn is_accelerated(&self) -> bool {
        self.lanes.is_ok()
    }

    fn read_back(&self, rule: Filed<'_>) -> &'static str {
        let is_seen = |one: &Connection| one.lane.is_some() || one.framed.is_some();
        let sender_is_seen = NonZeroU64::new(rule.bucket.sender)
            .is_none_or(|sender| self.connections.get(&PeerId(sender)).is_some_and(is_seen));
        self.lanes.as_ref().map_or("off", |lanes| lanes.read_back(rule, self.lane(rule.peer), sender_is_seen))
    }

    fn inline_hits(&self, rule: usize) -> u64 {
        self.lanes.as_ref().map_or(0, |lanes| lanes.hits(rule))
    }

    fn inline_waits(&self, caller: PeerId) -> Vec<(PeerId, u32, CallNote)> {
        let lane = self.lane(caller).zip(self.lanes.as_ref().ok());
        lane.map(|(lane, lanes)| lanes.waits(lane, self.now())).unwrap_or_default()
    }

    fn report(&self, peer: PeerId) -> PeerReport {
        let Some(connection) = self.connections.get(&peer) else { return PeerReport::default() };
        let (owed, most) = (connection.debt.owed(), self.max_incoming);
        let mut report = PeerReport {
            not_inline: self.sending_lane(peer).err(),
            queue: connection.outbox.backlog(),
            queued_messages: connection.outbox.messages(),
            limits: vec![
                ("max_incoming_bytes", owed.bytes as u64, most.bytes as u64),
                ("max_incoming_unix_fds", owed.descriptors as u64, most.descriptors as u64),
            ],
            ..PeerReport::default()
        };
        if let (Some(lane), Ok(lanes)) = (connection.lane, &self.lanes) {
            lanes.report(lane, &mut report);
        }
        report
    }

    fn max_message(&self) -> Backlog {
        self.max_message
    }

    fn obstacles(&self, prospect: Prospect<'_>) -> Vec<Reason> {
        let absence = |peer| self.sending_lane(peer).err().map(|(_, why)| why);
        match (self.sending_lane(prospect.from), &self.lanes) {
            (Ok(lane), Ok(lanes)) => lanes.obstacles(lane, prospect, absence),
            (Err((_, why)), Ok(_)) => vec![("sender-lane", format!("The sender has no lane. {why}"))],
            (lane, Err(_)) => lane.err().into_iter().collect(),
        }
    }

    fn loaded(&self) -> Loaded {
        let mut inventory = self.lanes.as_ref().map(|lanes| lanes.inventory()).unwrap_or_default();
        if let Some(framing) = &self.framing {
            framing.describe(&mut inventory);
        }
        inventory.extend(self.feeds.inventory());
        (inventory.programs, inventory.maps)
    }
}

impl Peers {
    /// Takes a copy of the daemon's limits, to show them.
    pub fn show_limits(&mut self, settings: &crate::settings::Settings) {
        self.max_incoming = settings.max_incoming;
        self.max_message =
            Backlog { bytes: settings.max_message, descriptors: settings.max_message_descriptors };
    }

    /// The lane on which a peer can send, or why there is none.
    fn sending_lane(&self, peer: PeerId) -> Result<LaneId, Reason> {
        // The cause may quote the kernel, and a NUL in a string would make the reply invalid.
        let off =
            |cause: &String| ("off", format!("The bus is not accelerated: {}", cause.replace('\0', " ")));
        let lanes = self.lanes.as_ref().map_err(off)?;
        let Some(connection) = self.connections.get(&peer) else {
            return Err(("lost", "It has left".into()));
        };
        if let Some(lane) = connection.lane {
            let lost = || ("lost", "It lost its lane when it stalled in the middle of a send".into());
            return lanes.is_open(lane).then_some(lane).ok_or_else(lost);
        }
        let address =
            rustix::net::getsockname(connection.socket.get_ref()).and_then(SocketAddrUnix::try_from);
        let (code, why) = match (address, self.refusals.of(peer)) {
            (Err(_), _) => ("tcp", "It connected over TCP, which has no lane"),
            (Ok(address), _) if address.abstract_name().is_some() => {
                ("abstract", "It connected to an abstract address, which has no lane")
            }
            (_, Some(refusal)) => return Err(refusal.reason()),
            _ if connection.credentials.uid.is_some_and(|uid| lanes.admits(uid)) => {
                ("library", "It did not ask for a lane; libbusway.so or the busway crate would")
            }
            _ => ("library", "It did not ask for a lane, and its user may not have one without --lane-user"),
        };
        Err((code, why.into()))
    }
}
