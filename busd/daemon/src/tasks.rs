//! The event loop: the tasks that wait, on one thread, and call into the [`Server`] between their waits.

mod backoff;
mod hand_over;
mod output;
mod peer;

use crate::helper::Helper;
use crate::listen::Listener;
use crate::server::Server;
use crate::sys;
use anyhow::Result;
use hand_over::Stock;
use rustix::net::SocketFlags;
use std::cell::RefCell;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{Notify, Semaphore};
use tokio::task::{LocalSet, spawn_local};

/// How long a hold waits for a mark. A redirect takes microseconds, unless its sender is kept from running.
const HOLD_DEADLINE: Duration = Duration::from_secs(2);

/// How long to wait before trying again for what the system has run out of.
const SHORTAGE_PAUSE: Duration = Duration::from_millis(100);

/// A listener, and what it offers.
pub enum Entrance {
    Plain(Listener),
    Inline(Listener),
}

/// What the tasks share.
struct Daemon {
    server: RefCell<Server>,
    /// Told when the last mark has left some held peer.
    unmarked: Notify,
    stock: Stock,
}

impl Daemon {
    /// Acts on the server, and starts a task for each peer whose output now waits.
    fn with<T>(self: &Rc<Self>, act: impl FnOnce(&mut Server) -> T) -> T {
        let mut server = self.server.borrow_mut();
        let outcome = act(&mut server);
        for peer in server.newly_stalled.drain(..) {
            spawn_local(output::retry(self.clone(), peer));
        }
        outcome
    }
}

/// Serves until SIGTERM or SIGINT. It calls `ready` once both would be handled.
pub fn run(
    server: Server,
    entrances: &[Entrance],
    helper: Option<Helper>,
    ready: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    LocalSet::new().block_on(&runtime, async {
        let incomplete = Arc::new(Semaphore::new(server.settings.max_incomplete));
        let daemon = Rc::new(Daemon {
            server: RefCell::new(server),
            unmarked: Notify::new(),
            stock: Stock::new(helper),
        });
        if let Some(doorbell) = daemon.with(|server| Some(server.lanes()?.doorbell().try_clone_to_owned())) {
            spawn_local(answer_doorbell(daemon.clone(), sys::watch(doorbell?, Interest::READABLE)?));
        }
        for entrance in entrances {
            let inline = matches!(entrance, Entrance::Inline(_));
            let (Entrance::Plain(listener) | Entrance::Inline(listener)) = entrance;
            let listener = sys::watch(listener.socket.try_clone()?, Interest::READABLE)?;
            spawn_local(accept(daemon.clone(), listener, inline, incomplete.clone()));
        }

        let (mut terminate, mut interrupt) =
            (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        // dbus-daemon reloads on this, so it must not be the end of the bus.
        let _hang_up = signal(SignalKind::hangup())?;
        ready()?;
        // In a task of its own, so that it is not polled whenever another one wakes.
        spawn_local(async move {
            tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
        })
        .await?;
        Ok(())
    })
}

async fn accept(daemon: Rc<Daemon>, listener: AsyncFd<OwnedFd>, inline: bool, incomplete: Arc<Semaphore>) {
    let mut failing = false;
    loop {
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        let accepted = listener
            .async_io(Interest::READABLE, |socket| Ok(rustix::net::accept_with(socket, flags)?))
            .await;
        let socket = accepted.and_then(|socket| sys::watch(socket, Interest::READABLE));
        let Ok(permit) = incomplete.clone().acquire_owned().await else { return };
        match socket {
            Ok(socket) => {
                failing = false;
                spawn_local(peer::serve(daemon.clone(), Rc::new(socket), inline, permit));
            }
            Err(error) => {
                if !std::mem::replace(&mut failing, true) {
                    tracing::warn!("cannot accept connections for now: {error}");
                }
                tokio::time::sleep(SHORTAGE_PAUSE).await;
            }
        }
    }
}

async fn answer_doorbell(daemon: Rc<Daemon>, doorbell: AsyncFd<OwnedFd>) {
    while let Ok(mut ready) = doorbell.readable().await {
        ready.clear_ready();
        daemon.with(|server| server.lanes().map(|lanes| lanes.silence_doorbell()));
        daemon.unmarked.notify_waiters();
    }
}
