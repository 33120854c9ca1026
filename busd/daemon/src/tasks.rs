//! The event loop: the tasks that wait, on one thread, and call into the [`Server`] between their waits.

mod accept;
mod backoff;
mod batching;
mod bell;
mod feeds;
mod hand_over;
mod lobby;
mod output;
mod peer;
mod reexec;
mod reload;
#[cfg(feature = "shaper")]
pub mod shaper;
mod stock;

use crate::activation::child::Kill;
use crate::activation::{Failure, Starter};
use crate::helper::{Helper, Request, exactly};
use crate::listen::Listener;
use crate::network::Network;
use crate::server::{Errand, Server};
use crate::spawn::spawn_local;
use crate::state::Origin;
use crate::{notify, sys};
use accept::Reception;
use anyhow::Result;
use busway_core::Token;
use reload::Reloader;
use std::cell::RefCell;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::time::Duration;
use stock::Stock;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::runtime::Runtime;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::Notify;
use tokio::task::LocalSet;

/// How long to wait before trying again for what the system has run out of.
const SHORTAGE_PAUSE: Duration = Duration::from_millis(100);

/// A listener, and what it offers.
pub enum Entrance {
    Plain(Listener),
    Inline(Listener),
}

/// What the start-up has made for the tasks.
pub struct Surroundings {
    pub entrances: Vec<Entrance>,
    pub helper: Option<Helper>,
    pub network: Option<Network>,
    pub starter: Starter,
    pub origin: Origin,
    /// The server has the peers of an earlier program of this process.
    pub is_resumed: bool,
}

/// What the tasks share.
pub struct Daemon {
    server: RefCell<Server>,
    /// Told when the last mark has left some held peer.
    unmarked: Notify,
    /// Told when a timer expires sooner than all others.
    wound: Notify,
    stock: Stock,
    reception: Reception,
    reloader: Reloader,
    starter: Starter,
    entrances: Vec<Entrance>,
    network: Option<Network>,
    origin: Origin,
}

impl Daemon {
    /// Acts on the server, and sees to the errands that this leaves.
    pub fn with<T>(self: &Rc<Self>, act: impl FnOnce(&mut Server) -> T) -> T {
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
            Errand::Batch => drop(spawn_local(batching::attend(self.clone()))),
            Errand::Wind => self.wound.notify_one(),
            Errand::Changed => reload::soon(self),
            Errand::Load => drop(spawn_local(reload::load(self.clone()))),
            Errand::Start(token, start) => {
                self.see_start_through(token, async move |starter, kill| {
                    starter.run(token.0, *start, kill).await
                });
            }
            Errand::Reexecute => drop(spawn_local(reexec::run(self.clone()))),
            Errand::Kill(token) => self.starter.starts.kill(token.0),
            Errand::OpenFeed(id) => drop(spawn_local(feeds::open(self.clone(), id))),
            Errand::OpenTap(id, kept) => {
                // Asked for here, so that it keeps its place among the requests for that slot.
                let (daemon, ring) = (self.clone(), self.stock.ask(Request::OpenTap(id.slot)));
                spawn_local(async move {
                    let ring = exactly(ring.await).map(|[ring]| ring);
                    daemon.with(|server| server.open_tap(id, kept, ring));
                });
            }
            Errand::CloseTap(slot) => drop(self.stock.ask(Request::CloseTap(slot))),
            Errand::OpenAnnex => drop(spawn_local(stock::open_annex(self.clone()))),
            Errand::AttendFeeds => drop(spawn_local(feeds::attend(self.clone()))),
        }
    }

    fn see_start_through(
        self: &Rc<Self>,
        token: Token,
        run: impl AsyncFnOnce(&Starter, Kill) -> Result<(), Failure> + 'static,
    ) {
        let (daemon, kill) = (self.clone(), self.starter.starts.add(token.0));
        spawn_local(async move {
            let outcome = run(&daemon.starter, kill).await;
            daemon.starter.starts.forget(token.0);
            if let Err(failure) = outcome {
                daemon.with(|server| server.start_failed(token, &failure));
            }
        });
    }

    /// Starts a task for all that the earlier program had one for.
    fn resume(self: &Rc<Self>) {
        for running in self.starter.starts.running() {
            let token = Token(running.number);
            self.see_start_through(token, async move |starter, kill| starter.follow(running, kill).await);
        }
        self.with(Server::wake).into_iter().for_each(|peer| accept::readmit(self, peer));
        for (lane, is_evicted) in self.with(Server::abandoned_lanes) {
            spawn_local(peer::free_lane(self.clone(), lane, is_evicted));
        }
        self.begin(Errand::AttendFeeds);
        let daemon = self.clone();
        spawn_local(async move { daemon.starter.replace_launcher().await });
    }
}

pub fn runtime() -> std::io::Result<Runtime> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()
}

/// Serves until SIGTERM or SIGINT. It calls `ready` once those and SIGHUP would be handled.
pub fn run(
    runtime: Runtime,
    server: Server,
    surroundings: Surroundings,
    ready: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let outcome = LocalSet::new().block_on(&runtime, serve(server, surroundings, ready));
    // A thread may be stuck in a file system.
    runtime.shutdown_background();
    outcome
}

async fn serve(
    server: Server,
    Surroundings { entrances, helper, network, starter, origin, is_resumed }: Surroundings,
    ready: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let daemon = Rc::new(Daemon {
        server: RefCell::new(server),
        unmarked: Notify::new(),
        wound: Notify::new(),
        stock: Stock::new(helper),
        reception: Reception::default(),
        reloader: Reloader::default(),
        starter,
        entrances,
        network,
        origin,
    });
    if is_resumed {
        daemon.resume();
    }
    if let Some(doorbell) = daemon.with(|server| Some(server.lanes()?.doorbell().try_clone_to_owned())) {
        spawn_local(answer_doorbell(daemon.clone(), sys::watch(doorbell?, Interest::READABLE)?));
    }
    for entrance in &daemon.entrances {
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
    reexec::deferred_signals().thread_unblock()?;
    if let Some(network) = &daemon.network {
        network.begin(&daemon).await?;
    }
    ready()?;
    if is_resumed {
        tracing::info!("busd {} has taken over", env!("CARGO_PKG_VERSION"));
        daemon.with(|server| server.reexecution_ended(Ok(())));
    }
    // In a task of its own, so that it is not polled whenever another one wakes.
    let stop = spawn_local(async move {
        tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
    });
    // What a new bus's tasks run only at first need not stay mapped either.
    tokio::task::yield_now().await;
    busway_loader::release_memory();
    stop.await?;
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
