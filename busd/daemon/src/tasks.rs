//! The event loop: the tasks that wait, on one thread, and call into the [`Server`] between their waits.

mod accept;
mod backoff;
mod bell;
mod feeds;
mod hand_over;
mod lobby;
mod output;
mod peer;
mod reload;
#[cfg(feature = "shaper")]
mod shaper;

use crate::activation::{Kills, Start, Starter};
use crate::framing::Framing;
use crate::helper::{Helper, Request};
use crate::listen::Listener;
use crate::options::Source;
use crate::server::{Errand, Server};
use crate::{log, notify, sys};
use accept::Reception;
use anyhow::Result;
use busway_core::Token;
use hand_over::Stock;
use reload::Reloader;
use std::cell::RefCell;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::time::Duration;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::Notify;
use tokio::task::{LocalSet, spawn_local};

/// How long to wait before trying again for what the system has run out of.
const SHORTAGE_PAUSE: Duration = Duration::from_millis(100);

/// A listener, and what it offers.
pub enum Entrance {
    Plain(Listener),
    Inline(Listener),
}

/// What the start-up has made for the tasks.
pub struct Surroundings<'a> {
    pub entrances: &'a [Entrance],
    pub helper: Option<Helper>,
    #[cfg(feature = "shaper")]
    pub shaper: Option<busway_shaper::Handle>,
    pub source: Source,
    pub starter: Starter,
}

/// What the tasks share.
struct Daemon {
    server: RefCell<Server>,
    /// Told when the last mark has left some held peer.
    unmarked: Notify,
    /// Told when a timer expires sooner than all others.
    wound: Notify,
    stock: Stock,
    reception: Reception,
    reloader: Reloader,
    starter: Starter,
    kills: Kills<Token>,
}

impl Daemon {
    /// Acts on the server, and sees to the errands that this leaves.
    fn with<T>(self: &Rc<Self>, act: impl FnOnce(&mut Server) -> T) -> T {
        let mut server = self.server.borrow_mut();
        let outcome = act(&mut server);
        while let Some(errand) = server.next_errand() {
            self.begin(errand);
        }
        outcome
    }

    fn begin(self: &Rc<Self>, errand: Errand) {
        match errand {
            Errand::Retry(peer) => drop(spawn_local(output::retry(self.clone(), peer))),
            Errand::Retire(peer) => drop(spawn_local(peer::retire(self.clone(), peer))),
            Errand::Wind => self.wound.notify_one(),
            Errand::Changed => reload::soon(self),
            Errand::Load => drop(spawn_local(reload::load(self.clone()))),
            Errand::Start(token, start) => self.start_service(token, *start),
            Errand::Kill(token) => self.kills.kill(&token),
            Errand::OpenFeed(id) => drop(spawn_local(feeds::open(self.clone(), id))),
            Errand::OpenTap(id, kept) => {
                // Asked for here, so that it keeps its place among the requests for that slot.
                let (daemon, ring) = (self.clone(), self.stock.ask(Request::OpenTap(id.slot)));
                spawn_local(async move {
                    let ring = ring.await;
                    daemon.with(|server| server.open_tap(id, kept, ring));
                });
            }
            Errand::CloseTap(slot) => drop(self.stock.ask(Request::CloseTap(slot))),
            Errand::AttendFeeds => drop(spawn_local(feeds::attend(self.clone()))),
        }
    }

    fn start_service(self: &Rc<Self>, token: Token, start: Start) {
        let (daemon, kill) = (self.clone(), self.kills.add(token));
        spawn_local(async move {
            let outcome = daemon.starter.run(start, kill).await;
            daemon.kills.forget(&token);
            if let Err(failure) = outcome {
                daemon.with(|server| server.start_failed(token, &failure));
            }
        });
    }
}

/// Serves until SIGTERM or SIGINT. It calls `ready` once those and SIGHUP would be handled.
pub fn run(server: Server, surroundings: Surroundings<'_>, ready: impl FnOnce() -> Result<()>) -> Result<()> {
    let _log = log::detach();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = LocalSet::new().block_on(&runtime, serve(server, surroundings, ready));
    // A thread may be stuck in a file system.
    runtime.shutdown_background();
    outcome
}

async fn serve(
    server: Server,
    Surroundings {
        entrances,
        helper,
        #[cfg(feature = "shaper")]
        shaper,
        source,
        starter,
    }: Surroundings<'_>,
    ready: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let (mut server, mut helper) = (server, helper);
    server.feeds().publisher = helper.as_mut().and_then(|helper| helper.publisher.take());
    server.set_framing(helper.as_mut().and_then(|helper| helper.framer.take()).map(Framing::new));
    let daemon = Rc::new(Daemon {
        server: RefCell::new(server),
        unmarked: Notify::new(),
        wound: Notify::new(),
        stock: Stock::new(helper),
        reception: Reception::default(),
        reloader: Reloader::new(source),
        starter,
        kills: Kills::new(),
    });
    if let Some(doorbell) = daemon.with(|server| Some(server.lanes()?.doorbell().try_clone_to_owned())) {
        spawn_local(answer_doorbell(daemon.clone(), sys::watch(doorbell?, Interest::READABLE)?));
    }
    for entrance in entrances {
        let inline = matches!(entrance, Entrance::Inline(_));
        let (Entrance::Plain(listener) | Entrance::Inline(listener)) = entrance;
        let listener = sys::watch(listener.socket.try_clone()?, Interest::READABLE)?;
        spawn_local(accept::accept(daemon.clone(), listener, inline));
    }
    spawn_local(accept::attend(daemon.clone()));
    bell::listen(&daemon)?;
    reload::listen(&daemon)?;
    spawn_local(keep_time(daemon.clone()));
    let attended = daemon.clone();
    spawn_local(async move { attended.starter.attend().await });

    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    #[cfg(feature = "shaper")]
    if let Some(handle) = shaper {
        shaper::start(&daemon, handle).await;
    }
    ready()?;
    // In a task of its own, so that it is not polled whenever another one wakes.
    spawn_local(async move {
        tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
    })
    .await?;
    notify::stopping();
    Ok(())
}

async fn keep_time(daemon: Rc<Daemon>) {
    loop {
        match daemon.with(Server::expire_timers) {
            Some(next) => drop(tokio::time::timeout_at(next, daemon.wound.notified()).await),
            None => daemon.wound.notified().await,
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
