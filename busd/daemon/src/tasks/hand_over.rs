//! Handing a client its lane socket, from a stock that the helper keeps filled.

use super::{Daemon, SHORTAGE_PAUSE};
use crate::connection::hang_up;
use crate::helper::{Helper, Request};
use crate::sys;
use busway_core::{Descriptor, PeerId};
use busway_loader::Pair;
use busway_shared::wire;
use std::cell::Cell;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::time::Duration;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::sync::{Mutex, mpsc, oneshot};
use tokio::task::{JoinHandle, spawn_local};

const READY_PAIRS: usize = 4;

/// How long a client is kept waiting for the helper's socket, before it is left to do without.
const PATIENCE: Duration = Duration::from_secs(5);

/// A request for one descriptor, and where to put the answer.
type Wish = (Request, oneshot::Sender<Result<OwnedFd, String>>);

/// What the helper makes: TCP pairs ahead, and feeds' sockets and taps' rings on demand.
pub struct Stock {
    pairs: Mutex<mpsc::Receiver<Pair>>,
    wishes: mpsc::UnboundedSender<Wish>,
    /// A client has waited for a pair in vain, and none has come since.
    is_late: Cell<bool>,
}

impl Stock {
    pub fn new(helper: Option<Helper>) -> Self {
        let ((shelf, pairs), (wishes, wished)) = (mpsc::channel(READY_PAIRS), mpsc::unbounded_channel());
        if let Some(helper) = helper {
            spawn_local(async move {
                if let Err(error) = restock(&helper, &shelf, wished).await {
                    tracing::warn!("the helper is gone ({error}), so new clients get the daemon lane");
                }
            });
        }
        Self { pairs: Mutex::new(pairs), wishes, is_late: Cell::new(false) }
    }

    /// The helper gets requests in the order of these calls, whether or not their answers are awaited.
    pub fn ask(&self, request: Request) -> impl Future<Output = Result<OwnedFd, String>> + use<> {
        let (wish, answer) = oneshot::channel();
        let _ = self.wishes.send((request, wish));
        async {
            let answer = tokio::time::timeout(PATIENCE, answer).await;
            answer.ok().and_then(Result::ok).unwrap_or_else(|| Err("its helper does not answer".into()))
        }
    }

    async fn take(&self) -> Option<Pair> {
        let patience = if self.is_late.get() { Duration::ZERO } else { PATIENCE };
        let pair = tokio::time::timeout(patience, async { self.pairs.lock().await.recv().await }).await;
        if !self.is_late.replace(pair.is_err()) && pair.is_err() {
            tracing::warn!("the helper makes no sockets for now, so new clients get the daemon lane");
        }
        pair.ok()?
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
            Ok(place) = shelf.reserve() => match pairs.note("new lanes", helper.pair(&watched).await?) {
                Some(pair) => place.send(pair),
                None => tokio::time::sleep(SHORTAGE_PAUSE).await,
            },
            Some((request, wish)) = wishes.recv() => {
                let answer = helper.one(request, &watched).await?;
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

/// Keeps the far end of a peer's pair. Dropping it gives the client EOF.
pub struct FarEnd(JoinHandle<()>);

impl Drop for FarEnd {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// The bus's side of [`wire`]'s hand-over. `None` means that the connection is to be closed.
pub async fn hand_over(
    daemon: &Rc<Daemon>,
    peer: PeerId,
    socket: &Rc<AsyncFd<Descriptor>>,
) -> Option<FarEnd> {
    if read_exactly(socket).await? != wire::GREETING || !daemon.with(|server| server.would_grant_lane(peer)) {
        return None;
    }
    let Pair { near, far } = daemon.stock.take().await?;
    let far = sys::watch(far, Interest::READABLE).ok()?;
    let granted = daemon.with(|server| {
        server.grant_lane(peer, near).inspect_err(|error| server.log(peer, "no inline lane for", error))
    });
    if !granted.ok()? || read_exactly(socket).await? != [wire::ACKNOWLEDGEMENT] {
        return None;
    }

    // No data ever reaches the far end: only a client that shuts down or resets its lane socket stirs it.
    let socket = Rc::downgrade(socket);
    Some(FarEnd(spawn_local(async move {
        let _ = far.readable().await;
        if let Some(socket) = socket.upgrade() {
            hang_up(socket.get_ref());
        }
    })))
}

/// Reads no further, since what follows belongs to the handshake.
async fn read_exactly<const N: usize>(socket: &AsyncFd<Descriptor>) -> Option<[u8; N]> {
    let (mut bytes, mut filled) = ([0; N], 0);
    while filled < N {
        // A plain read would close any descriptors itself, which may wait.
        let read = |socket: &_| Ok(sys::receive_some(socket, &mut bytes[filled..], &mut Vec::new())?.0);
        filled += socket.async_io(Interest::READABLE, read).await.ok().filter(|&count| count > 0)?;
    }
    Some(bytes)
}
