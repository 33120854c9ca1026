//! Taking in connections, while fewer than `max_incomplete_connections` have yet to say Hello.

use super::{Daemon, SHORTAGE_PAUSE, peer};
use crate::sys;
use rustix::net::SocketFlags;
use std::cell::Cell;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::sync::Notify;
use tokio::task::spawn_local;

/// The connections that have yet to say Hello.
#[derive(Default)]
pub struct Lobby {
    count: Cell<usize>,
    /// Told when one of them has, or has gone, and when the limit changes.
    pub room: Notify,
}

/// A place in the [`Lobby`].
pub struct Incomplete(Rc<Daemon>);

impl Incomplete {
    pub(super) async fn enter(daemon: &Rc<Daemon>) -> Self {
        while daemon.lobby.count.get() >= daemon.with(|server| server.settings.max_incomplete) {
            daemon.lobby.room.notified().await;
        }
        daemon.lobby.count.update(|count| count + 1);
        Self(daemon.clone())
    }
}

impl Drop for Incomplete {
    fn drop(&mut self) {
        self.0.lobby.count.update(|count| count - 1);
        // The listener that has waited longest, so that a busy one does not starve the others.
        self.0.lobby.room.notify_one();
    }
}

pub async fn accept(daemon: Rc<Daemon>, listener: AsyncFd<OwnedFd>, inline: bool) {
    // The client connects the ordinary way as soon as it is turned away.
    let turns_away = inline && daemon.with(|server| server.lanes().is_none());
    let mut failing = false;
    loop {
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        let accepted = listener
            .async_io(Interest::READABLE, |socket| Ok(rustix::net::accept_with(socket, flags)?))
            .await;
        let socket = accepted.and_then(|socket| sys::watch(socket, peer::INPUT));
        let was_failing = std::mem::replace(&mut failing, socket.is_err());
        match socket {
            Ok(_) if turns_away => {}
            Ok(socket) => {
                let place = Incomplete::enter(&daemon).await;
                spawn_local(peer::serve(daemon.clone(), Rc::new(socket), inline, place));
            }
            Err(error) => {
                if !was_failing {
                    tracing::warn!("cannot accept connections for now: {error}");
                }
                tokio::time::sleep(SHORTAGE_PAUSE).await;
            }
        }
    }
}
