//! What the helper makes for the daemon, and the task that asks it.

use super::{Daemon, SHORTAGE_PAUSE};
use crate::helper::{Answer, Helper, Request, Successor, exactly};
use crate::spawn::spawn_local;
use anyhow::Context;
use busway_loader::Pair;
use std::cell::Cell;
use std::fs::File;
use std::rc::{Rc, Weak};
use std::time::Duration;
use tokio::sync::{Mutex, mpsc, oneshot};

const READY_PAIRS: usize = 4;

/// How long a client is kept waiting for the helper's socket, before it is left to do without.
const PATIENCE: Duration = Duration::from_secs(5);

/// A request, and where to put the answer.
type Wish = (Request, oneshot::Sender<Answer>);

/// What the helper makes: TCP pairs ahead, and feeds' sockets, taps' rings and the annex on demand.
pub struct Stock {
    /// It ends with the task.
    helper: Weak<Helper>,
    pairs: Mutex<mpsc::Receiver<Pair>>,
    wishes: mpsc::UnboundedSender<Wish>,
    /// A client has waited for a pair in vain, and none has come since.
    is_late: Cell<bool>,
}

impl Stock {
    pub fn new(helper: Option<Helper>) -> Self {
        let ((shelf, pairs), (wishes, wished)) = (mpsc::channel(READY_PAIRS), mpsc::unbounded_channel());
        let helper = helper.map(Rc::new);
        let weak = helper.as_ref().map(Rc::downgrade).unwrap_or_default();
        if let Some(helper) = helper {
            spawn_local(async move {
                if let Err(error) = restock(&helper, &shelf, wished).await {
                    tracing::warn!("the helper is gone ({error}), so new clients get the daemon lane");
                }
            });
        }
        Self { helper: weak, pairs: Mutex::new(pairs), wishes, is_late: Cell::new(false) }
    }

    /// The helper gets requests in the order of these calls, whether or not their answers are awaited.
    pub fn ask(&self, request: Request) -> impl Future<Output = Answer> + use<> {
        let (wish, answer) = oneshot::channel();
        let _ = self.wishes.send((request, wish));
        async {
            let answer = tokio::time::timeout(PATIENCE, answer).await;
            answer.ok().and_then(Result::ok).unwrap_or_else(|| Err("its helper does not answer".into()))
        }
    }

    /// A helper of the installed program, which must be `program`, with its programs loaded.
    pub async fn successor(&self, program: &File) -> anyhow::Result<Successor> {
        let helper = self.helper.upgrade().context("its helper is gone, and only that can load programs")?;
        helper.await_successor(self.ask(Request::Successor).await, program).await
    }

    /// Lets the sockets run the present helper's programs again, after a successor was given up.
    pub async fn reactivate(&self) {
        if let Err(why) = self.ask(Request::Activate).await {
            tracing::error!("feeds and the inline lane may have stopped working, since {why}");
        }
    }

    pub async fn take(&self) -> Option<Pair> {
        let patience = if self.is_late.get() { Duration::ZERO } else { PATIENCE };
        let pair = tokio::time::timeout(patience, async { self.pairs.lock().await.recv().await }).await;
        if !self.is_late.replace(pair.is_err()) && pair.is_err() {
            tracing::warn!("the helper makes no sockets for now, so new clients get the daemon lane");
        }
        pair.ok()?
    }
}

/// Asks for the maps for many rules, until they are there or the helper is gone.
pub async fn open_annex(daemon: Rc<Daemon>) {
    loop {
        let maps = exactly(daemon.stock.ask(Request::Annex).await);
        if daemon.with(|server| server.open_annex(maps)) || daemon.stock.helper.strong_count() == 0 {
            return;
        }
        tokio::time::sleep(PATIENCE).await;
    }
}

async fn restock(
    helper: &Helper,
    shelf: &mpsc::Sender<Pair>,
    mut wishes: mpsc::UnboundedReceiver<Wish>,
) -> anyhow::Result<()> {
    let watched = helper.watch()?;
    let (mut pairs, mut feeds) = (Shortage::default(), Shortage::default());
    loop {
        tokio::select! {
            Ok(place) = shelf.reserve() => match pairs.note("new lanes", exactly(helper.ask(Request::Pair, &watched).await?)) {
                Some([near, far]) => place.send(Pair { near, far }),
                None => tokio::time::sleep(SHORTAGE_PAUSE).await,
            },
            Some((request, wish)) = wishes.recv() => {
                let answer = helper.ask(request, &watched).await?;
                if request == Request::Feed {
                    feeds.note("filtered feeds", answer.as_ref().map_err(String::clone));
                }
                // Whoever wished for it may have given up.
                let _ = wish.send(answer);
            }
            cause = helper.end(&watched) => return Err(cause),
        }
    }
}

/// Logs the first of a row of failures.
#[derive(Default)]
struct Shortage(bool);

impl Shortage {
    fn note<T>(&mut self, purpose: &str, outcome: Result<T, String>) -> Option<T> {
        if let (false, Err(why)) = (std::mem::replace(&mut self.0, outcome.is_err()), &outcome) {
            tracing::warn!("no sockets for {purpose} for now: {why}");
        }
        outcome.ok()
    }
}
