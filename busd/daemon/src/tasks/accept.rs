//! Taking in connections, and doing what the [`Lobby`] decides about them.

use super::lobby::{Guest, Lobby, Move, Origin, Party};
use super::{Daemon, SHORTAGE_PAUSE, peer};
use crate::connection::{Connection, INPUT, hang_up};
use crate::spawn::spawn_local;
use crate::{closing, sys};
use busway_core::{Descriptor, PeerId};
use rustix::net::SocketFlags;
use std::cell::RefCell;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::time::{Duration, Instant};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::sync::Notify;

/// How often a crowded lobby looks for a seat that has been kept too long.
const ROUND: Duration = Duration::from_millis(250);

const STORM_PAUSE: Duration = Duration::from_millis(2);

#[derive(Default)]
pub struct Reception {
    lobby: RefCell<Lobby>,
    /// Told when somebody has to wait.
    crowded: Notify,
}

/// A seat in the [`Lobby`].
pub struct Incomplete(Rc<Daemon>, Guest);

impl Drop for Incomplete {
    fn drop(&mut self) {
        self.0.reception.lobby.borrow_mut().leave(self.1);
    }
}

impl Incomplete {
    /// Gives the seat to whoever is next.
    pub fn vacate(self) {
        let daemon = self.0.clone();
        drop(self);
        usher(&daemon);
    }
}

fn party_of(connection: &Connection) -> Party {
    let host = || SocketAddr::try_from(rustix::net::getpeername(connection.socket.get_ref()).ok()??).ok();
    let origin = (connection.credentials.pid.map(Origin::Process))
        .or_else(|| Some(Origin::Host(host()?.ip())))
        .unwrap_or(Origin::Unknown);
    Party { uid: connection.credentials.uid, origin }
}

/// Serves a new connection, now or when its turn comes.
pub fn admit(daemon: &Rc<Daemon>, socket: AsyncFd<Descriptor>, inline: bool) {
    match daemon.with(|server| server.accept(Rc::new(socket), inline)) {
        Ok(peer) => readmit(daemon, peer),
        Err(error) => tracing::warn!("cannot tell who connected: {error}"),
    }
}

/// Serves a connection that the server has. One without a name waits for its turn.
pub fn readmit(daemon: &Rc<Daemon>, peer: PeerId) {
    match daemon.with(|server| server.connection(peer).filter(|one| !one.named).map(party_of)) {
        Some(party) => {
            daemon.reception.lobby.borrow_mut().arrive(Guest { peer, party }, Instant::now());
            usher(daemon);
        }
        None => drop(spawn_local(peer::serve(daemon.clone(), peer, None))),
    }
}

/// Makes all the moves that are due.
pub fn usher(daemon: &Rc<Daemon>) {
    let (limit, most) = daemon.with(|server| (server.settings.max_incomplete, server.budget().incomplete()));
    let (lobby, seats) = (&daemon.reception.lobby, limit.min(most));
    let cure = if limit < most { "max_incomplete_connections" } else { "the bus's limit on open files" };
    let why = format_args!(
        "it has not said Hello, and its owner has the most such connections, of which the bus serves {seats} at \
         once; raise {cure}"
    );
    let next_move = || lobby.borrow_mut().next_move(seats, most, Instant::now());
    while let Some(next) = next_move() {
        match next {
            Move::Seat(guest) => {
                spawn_local(peer::serve(daemon.clone(), guest.peer, Some(Incomplete(daemon.clone(), guest))));
            }
            Move::Unseat(Guest { peer, .. }) => daemon.with(|server| {
                server.log(peer, "disconnecting", &why);
                server.connection(peer).into_iter().for_each(|one| hang_up(one.socket.get_ref()));
            }),
            Move::TurnAway(Guest { peer, .. }) => daemon.with(|server| {
                server.log(peer, "turning away", &why);
                server.disconnect(peer);
            }),
        }
    }
    if lobby.borrow().is_crowded() {
        daemon.reception.crowded.notify_one();
    }
}

pub async fn attend(daemon: Rc<Daemon>) {
    loop {
        daemon.reception.crowded.notified().await;
        tokio::time::sleep(ROUND).await;
        usher(&daemon);
    }
}

pub async fn accept(daemon: Rc<Daemon>, listener: AsyncFd<OwnedFd>, inline: bool) {
    // The client connects the ordinary way as soon as it is turned away.
    let turns_away = inline && daemon.with(|server| server.lanes().is_none());
    // Clients that come and go could make it fail anew ten times a second.
    let mut told: Option<Instant> = None;
    let wrap = if sys::is_unix(&listener).unwrap_or(true) { closing::connected } else { Descriptor::from };
    let own = rustix::process::geteuid().as_raw();
    loop {
        while daemon.with(|server| {
            daemon.reception.lobby.borrow().is_swamped(server.budget().incomplete(), own, Instant::now())
        }) {
            tokio::time::sleep(STORM_PAUSE).await;
        }
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        let accepted = listener
            .async_io(Interest::READABLE, |socket| Ok(rustix::net::accept_with(socket, flags)?))
            .await;
        let socket = accepted.and_then(|socket| sys::watch(wrap(socket), INPUT));
        match socket {
            Ok(_) if turns_away => {}
            Ok(socket) => {
                admit(&daemon, socket, inline);
                if daemon.reception.lobby.borrow().is_crowded() {
                    // Those with a seat may be about to leave it.
                    tokio::task::yield_now().await;
                }
            }
            Err(error) => {
                if told.is_none_or(|told| told.elapsed().as_secs() >= 60) {
                    told = Some(Instant::now());
                    tracing::warn!(
                        "cannot accept connections for now: {error}; if that lasts, raise the bus's limit on \
                         open files"
                    );
                }
                tokio::time::sleep(SHORTAGE_PAUSE).await;
            }
        }
    }
}
