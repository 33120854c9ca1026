//! Handing a client its lane socket, from a stock that the helper keeps filled.

use super::{Daemon, SHORTAGE_PAUSE};
use crate::connection::hang_up;
use crate::helper::Helper;
use crate::sys;
use busway_core::PeerId;
use busway_loader::Pair;
use busway_shared::wire;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::time::Duration;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::sync::{Mutex, mpsc};
use tokio::task::{JoinHandle, spawn_local};

const READY_PAIRS: usize = 4;

/// How long a client is kept waiting for a pair, before it is left to connect the ordinary way.
const PATIENCE: Duration = Duration::from_secs(5);

/// TCP pairs, made ahead.
pub struct Stock(Mutex<mpsc::Receiver<Pair>>);

impl Stock {
    pub fn new(helper: Option<Helper>) -> Self {
        let (shelf, pairs) = mpsc::channel(READY_PAIRS);
        if let Some(helper) = helper {
            spawn_local(async move {
                if let Err(error) = restock(&helper, &shelf).await {
                    tracing::warn!("the helper is gone ({error}), so new clients get the daemon lane");
                }
            });
        }
        Self(Mutex::new(pairs))
    }

    async fn take(&self) -> Option<Pair> {
        tokio::time::timeout(PATIENCE, async { self.0.lock().await.recv().await }).await.ok()?
    }
}

async fn restock(helper: &Helper, shelf: &mpsc::Sender<Pair>) -> anyhow::Result<()> {
    let watched = helper.watch()?;
    let mut failing = false;
    while let Ok(place) = shelf.reserve().await {
        let pair = helper.pair(&watched).await?;
        let was_failing = std::mem::replace(&mut failing, pair.is_err());
        match pair {
            Ok(pair) => place.send(pair),
            Err(why) => {
                if !was_failing {
                    tracing::warn!("no sockets for new lanes for now: {why}");
                }
                tokio::time::sleep(SHORTAGE_PAUSE).await;
            }
        }
    }
    Ok(())
}

/// Keeps the far end of a peer's pair. Dropping it gives the client EOF.
pub struct FarEnd(JoinHandle<()>);

impl Drop for FarEnd {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// The bus's side of [`wire`]'s hand-over. `None` means that the connection is to be closed.
pub async fn hand_over(daemon: &Rc<Daemon>, peer: PeerId, socket: &Rc<AsyncFd<OwnedFd>>) -> Option<FarEnd> {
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
async fn read_exactly<const N: usize>(socket: &AsyncFd<OwnedFd>) -> Option<[u8; N]> {
    let (mut bytes, mut filled) = ([0; N], 0);
    while filled < N {
        let read =
            socket.async_io(Interest::READABLE, |socket| Ok(rustix::io::read(socket, &mut bytes[filled..])?));
        filled += read.await.ok().filter(|&count| count > 0)?;
    }
    Some(bytes)
}
