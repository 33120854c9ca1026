//! The core and the connections around it. Nothing here waits: [`crate::tasks`] does, and calls in.
//!
//! Each event ends in [`Server::commit`], whose order keeps the two lanes in step: every recipient is held when
//! its message is queued, then the tables become valid, then the sender gets its turn, and only then is anything
//! written.

mod input;
mod leave;
mod peers;

pub use input::Input;

use crate::connection::{Connection, Stall};
use crate::inbox::SCRATCH_LEN;
use crate::lane::Lanes;
use crate::settings::Settings;
use crate::sys;
use busway_core::{Bus, PeerId};
use busway_shared::wire;
use peers::Peers;
use std::fmt::Display;
use std::io::{self, IoSlice};
use std::num::NonZeroU64;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use tokio::io::unix::AsyncFd;

pub struct Server {
    pub settings: Settings,
    bus: Bus,
    peers: Peers,
    next_peer: NonZeroU64,
    scratch: Box<[u8]>,
    /// Peers whose output has just begun to wait, and needs a task to retry it.
    pub newly_stalled: Vec<PeerId>,
}

impl Server {
    /// `lanes` may instead be the cause of their absence.
    pub fn new(settings: Settings, core: busway_core::Settings, lanes: Result<Lanes, String>) -> Self {
        Self {
            settings,
            bus: Bus::new(core),
            peers: Peers::new(lanes),
            next_peer: NonZeroU64::MIN,
            scratch: vec![0; SCRATCH_LEN].into(),
            newly_stalled: Vec::new(),
        }
    }

    pub fn lanes(&mut self) -> Option<&mut Lanes> {
        self.peers.lanes.as_mut().ok()
    }

    pub fn connection(&self, peer: PeerId) -> Option<&Connection> {
        self.peers.connections.get(&peer)
    }

    pub fn accept(&mut self, socket: Rc<AsyncFd<OwnedFd>>) -> io::Result<PeerId> {
        let credentials = sys::credentials(socket.get_ref())?;
        let peer = PeerId(self.next_peer);
        self.next_peer = self.next_peer.saturating_add(1);
        self.peers.connections.insert(peer, Connection::new(socket, credentials, &self.settings.guid));
        Ok(peer)
    }

    pub fn would_grant_lane(&mut self, peer: PeerId) -> bool {
        let uid = self.connection(peer).map(|connection| connection.credentials.uid);
        let may_connect = uid.filter(|&uid| self.may_connect(uid));
        may_connect.zip(self.lanes()).is_some_and(|(uid, lanes)| lanes.would_grant(uid))
    }

    /// Puts `socket` on a lane and hands it to the peer. Returns whether the peer may have it.
    pub fn grant_lane(&mut self, peer: PeerId, socket: OwnedFd) -> io::Result<bool> {
        let (Some(connection), Ok(lanes)) = (self.peers.connections.get_mut(&peer), &mut self.peers.lanes)
        else {
            return Ok(false);
        };
        connection.lane = lanes.grant(peer, connection.credentials.uid, socket)?;
        let Some(socket) = connection.lane.and_then(|lane| lanes.socket(lane)) else { return Ok(false) };
        Ok(sys::send(connection.socket.get_ref(), &[IoSlice::new(&wire::GREETING)], &[socket]).is_ok())
    }

    /// Tries a stalled peer's output again, and returns why some still waits.
    pub fn retry(&mut self, peer: PeerId) -> Option<Stall> {
        let stall = self.peers.flush(peer).err();
        self.peers.connections.get_mut(&peer)?.stall = stall;
        stall
    }

    /// Stops waiting for the marks on a peer.
    pub fn overrule_marks(&mut self, peer: PeerId) {
        if let Some(lane) = self.peers.lane(peer) {
            self.overrule_marks_on(lane);
        }
    }

    fn overrule_marks_on(&mut self, lane: busway_shared::lane::LaneId) {
        for sender in self.lanes().map(|lanes| lanes.overrule_marks(lane)).unwrap_or_default() {
            self.log(sender, "taking the inline lane from", &"it has stalled in the middle of a send");
        }
    }

    pub fn log(&self, peer: PeerId, action: &str, why: &dyn Display) {
        if let Some(connection) = self.connection(peer) {
            let name = self.bus.unique_name(peer).map(|name| format!("{name}, ")).unwrap_or_default();
            tracing::warn!("{action} {name}{connection}: {why}");
        }
    }

    fn may_connect(&self, uid: u32) -> bool {
        self.settings.only_user.is_none_or(|only| only == uid)
    }

    /// Makes an event's effects visible. `sender` is the peer whose input it was.
    fn commit(&mut self, sender: Option<PeerId>) {
        if let Ok(lanes) = &mut self.peers.lanes {
            lanes.end_change();
            let sender = sender.and_then(|peer| self.peers.connections.get(&peer));
            if let Some(Connection { lane: Some(lane), named: true, inbox, .. }) = sender {
                lanes.set_turn(*lane, inbox.consumed());
            }
        }
        self.peers.flush_touched(&mut self.newly_stalled);
    }
}
