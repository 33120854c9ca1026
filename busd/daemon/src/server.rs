//! The core and the connections around it. Nothing here waits: [`crate::tasks`] does, and calls in.
//!
//! Each event ends in [`Server::commit`], whose order keeps the two lanes in step: every recipient is held when
//! its message is queued, then the tables become valid, then the sender gets its turn, and only then is anything
//! written.

mod bounce;
mod feeds;
mod host;
mod input;
mod inspect;
mod leave;
mod news;
mod pacemakers;
mod peers;
mod pipelining;
mod quota;
mod ration;
mod saved;
mod taps;
mod timers;

pub use input::Input;
pub use saved::SavedServer;

use crate::activation::Start;
use crate::auth::Door;
use crate::connection::{Arrival, Connection, Stall};
use crate::descriptors::Budget;
use crate::framing::Framing;
use crate::helper::Views;
use crate::inbox::SCRATCH_LEN;
use crate::lane::{Lanes, Refusal};
use crate::settings::Settings;
use crate::sys;
use crate::unclaimed::Unclaimed;
use crate::watch::Watcher;
use busway_core::{Backlog, Bus, Descriptor, PeerId, Token};
use busway_loader::{Framer, Kernel, Publisher};
use busway_shared::wire;
use peers::Peers;
use std::fmt::Display;
use std::io::{self, IoSlice};
use std::num::NonZeroU64;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use tokio::io::unix::AsyncFd;

/// What an event leaves for a task to do, because it takes waiting.
pub enum Errand {
    /// The peer's output has just begun to wait.
    Retry(PeerId),
    /// The peer has become a monitor: call [`Server::retire`] until it is done.
    Retire(PeerId),
    /// A caller has begun to pipeline.
    Batch,
    /// A timer expires sooner than all others.
    Wind,
    /// A watched directory has changed.
    Changed,
    Load,
    Reexecute,
    Start(Token, Box<Start>),
    Kill(Token),
    OpenFeed(busway_core::FeedId),
    /// A feed has fallen behind, and no task looks after such feeds.
    AttendFeeds,
    /// With how much it keeps of each message.
    OpenTap(busway_core::TapId, usize),
    CloseTap(usize),
    /// The router's tables need room for many rules.
    OpenAnnex,
}

/// What a server has of the kernel.
pub struct Equipment {
    /// Or why the bus is not accelerated.
    lanes: Result<Lanes, String>,
    publisher: Option<Publisher>,
    framer: Option<Framer>,
}

impl Equipment {
    pub fn with_lanes(
        Views { kernel, publisher, framer }: Views,
        lanes: impl FnOnce(Kernel) -> Lanes,
    ) -> Self {
        Self { lanes: Ok(lanes(kernel)), publisher, framer }
    }

    pub fn without_lanes(cause: String) -> Self {
        Self { lanes: Err(cause), publisher: None, framer: None }
    }
}

pub struct Server {
    pub settings: Settings,
    pub quotas: crate::quotas::Configured,
    pub door: Rc<Door>,
    bus: Bus,
    peers: Peers,
    next_peer: NonZeroU64,
    scratch: Box<[u8]>,
    unclaimed: Unclaimed,
    /// The messages of pipelining callers, while a task counts them.
    pipelined: Option<u64>,
}

impl Server {
    /// It has yet to [start](Self::start), or to be [restored](Self::restore).
    pub fn new(
        (settings, core): (Settings, busway_core::Settings),
        quotas: crate::quotas::Configured,
        door: Rc<Door>,
        Equipment { lanes, publisher, framer }: Equipment,
        watcher: Watcher,
    ) -> Self {
        if let Ok(lanes) = &lanes {
            lanes.set_max_message(settings.max_message);
        }
        let limits = core.limits;
        let mut server = Self {
            settings,
            quotas,
            door,
            bus: Bus::new(core),
            peers: Peers::new(lanes, watcher),
            next_peer: NonZeroU64::MIN,
            scratch: vec![0; SCRATCH_LEN].into(),
            unclaimed: Unclaimed::default(),
            pipelined: None,
        };
        server.peers.show_limits(&server.settings);
        server.apply_quotas(&limits);
        (server.peers.feeds.publisher, server.peers.framing) = (publisher, framer.map(Framing::new));
        server.bus.set_pools(server.quotas.pools(), &mut server.peers);
        server
    }

    pub fn start(&mut self) {
        self.bus.start(&mut self.peers);
        self.commit(None);
    }

    /// The oldest errand that no task has taken yet.
    pub fn next_errand(&mut self) -> Option<Errand> {
        self.peers.errands.pop_front()
    }

    pub fn lanes(&mut self) -> Option<&mut Lanes> {
        self.peers.lanes.as_mut().ok()
    }

    pub fn budget(&self) -> Budget {
        self.peers.budget
    }

    pub fn connection(&self, peer: PeerId) -> Option<&Connection> {
        self.peers.connections.get(&peer)
    }

    pub fn connection_mut(&mut self, peer: PeerId) -> Option<&mut Connection> {
        self.peers.connections.get_mut(&peer)
    }

    /// `is_inline` says that it has come to the socket that hands out lanes.
    pub fn accept(&mut self, socket: Rc<AsyncFd<Descriptor>>, is_inline: bool) -> io::Result<PeerId> {
        let door = self.door.facing(socket.get_ref());
        let mut connection = Connection::new(socket, &door, self.peers.budget)?;
        connection.arrival = if is_inline { Arrival::Greeting(Vec::new()) } else { Arrival::Done };
        let peer = PeerId(self.next_peer);
        self.next_peer = self.next_peer.saturating_add(1);
        self.peers.connections.insert(peer, connection);
        Ok(peer)
    }

    pub fn would_grant_lane(&mut self, peer: PeerId) -> bool {
        let credentials = self.connection(peer).map(|connection| &connection.credentials);
        let admitted = credentials.filter(|one| self.bus.may_connect(one));
        let Some((uid, pid)) = admitted.and_then(|one| Some((one.uid?, one.pid))) else { return false };
        let Some(refusal) = self.lanes().map(|lanes| lanes.refusal(uid)) else { return false };
        if let Some(pid) = pid {
            self.peers.refusals.asked(peer, pid, refusal.unwrap_or(Refusal::HandOver));
        }
        if let Some(shortage @ (Refusal::Budget | Refusal::Pressure)) = refusal {
            let cure = match shortage {
                Refusal::Budget => "the quota `window_bytes` or the bus's limit on open files",
                _ => "net.ipv4.tcp_mem",
            };
            self.log(peer, "no inline lane for", &format_args!("{}; raise {cure}", shortage.reason().1));
        }
        refusal.is_none()
    }

    /// Puts `socket` on a lane and hands it to the peer, in this version of the protocol.
    /// Returns whether the peer may have it.
    pub fn grant_lane(&mut self, peer: PeerId, socket: OwnedFd, version: u8) -> io::Result<bool> {
        let (Some(connection), Ok(lanes)) = (self.peers.connections.get_mut(&peer), &mut self.peers.lanes)
        else {
            return Ok(false);
        };
        let Some(uid) = connection.credentials.uid else { return Ok(false) };
        connection.lane = lanes.grant(peer, uid, socket)?;
        let Some(socket) = connection.lane.and_then(|lane| lanes.socket(lane)) else { return Ok(false) };
        Ok(sys::send(connection.socket.get_ref(), &[IoSlice::new(&wire::greeting(version))], &[socket])
            .is_ok())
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
        self.commit(None);
    }

    pub fn log(&mut self, peer: PeerId, action: &str, why: &dyn Display) {
        if let Some(connection) = self.peers.connections.get(&peer)
            && self.peers.warnings.allows(connection.credentials.uid)
        {
            let name = self.bus.unique_name(peer).map(|name| format!("{name}, ")).unwrap_or_default();
            tracing::warn!("{action} {name}{connection}: {why}");
        }
    }

    /// Makes an event's effects visible. `input` is the peer whose input it was, and how much that was.
    fn commit(&mut self, input: Option<(PeerId, Backlog)>) {
        self.peers.queue_repairs();
        if let Ok(lanes) = &mut self.peers.lanes {
            lanes.taps.record();
            lanes.end_change();
        }
        input.into_iter().for_each(|(peer, _)| self.give_turn(peer));
        self.peers.flush_touched(input);
    }

    /// Lets a peer send inline once it has written no more to its unix socket than the daemon has dealt with.
    fn give_turn(&self, peer: PeerId) {
        if let (Ok(lanes), Some(Connection { lane: Some(lane), named: true, inbox, .. })) =
            (&self.peers.lanes, self.peers.connections.get(&peer))
        {
            lanes.set_turn(*lane, inbox.consumed());
        }
    }
}
