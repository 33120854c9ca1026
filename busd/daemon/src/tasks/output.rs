//! The task that sees a stalled peer's output through. It lives only while there is some.

use super::backoff::Backoff;
use super::{Daemon, SHORTAGE_PAUSE};
use crate::connection::Stall;
use crate::lane::HOLD_DEADLINE;
use crate::server::Server;
use crate::{closing, sys};
use busway_core::{Descriptor, PeerId};
use std::rc::Rc;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::time::{Instant, timeout_at};

pub async fn retry(daemon: Rc<Daemon>, peer: PeerId) {
    let mut backoff = Backoff::new();
    let mut writable = None;
    let mut last = None;
    let mut moved = Instant::now();
    while let Some(stall) = daemon.with(|server| attempt(server, peer)) {
        let progress = daemon.with(|server| Some((stall, server.connection(peer)?.outbox.written())));
        if std::mem::replace(&mut last, progress) != progress {
            (backoff, moved) = (Backoff::new(), Instant::now());
        }
        let patience = daemon.with(|server| server.settings.pending_fd_timeout).max(SHORTAGE_PAUSE);
        if moved.elapsed() >= patience {
            moved = Instant::now();
            daemon.with(|server| server.drop_sockets(peer, patience));
            continue;
        }
        match stall {
            Stall::Socket => {
                writable = writable.or_else(|| watch(&daemon, peer));
                match &writable {
                    Some(socket) => {
                        if let Ok(Ok(mut ready)) = timeout_at(moved + patience, socket.writable()).await {
                            ready.clear_ready();
                        }
                    }
                    None => backoff.pause().await,
                }
            }
            Stall::Marks => {
                if backoff.has_lasted(HOLD_DEADLINE) {
                    daemon.with(|server| server.overrule_marks(peer));
                }
                tokio::select! { () = daemon.unmarked.notified() => {}, () = backoff.pause() => {} }
            }
            Stall::Room => backoff.pause().await,
        }
    }
}

fn attempt(server: &mut Server, peer: PeerId) -> Option<Stall> {
    let stall = server.retry(peer);
    server.bounce(peer);
    stall
}

/// A socket that is always watched for room would wake the daemon whenever its client reads. So this watches a
/// duplicate, and only for the time being.
fn watch(daemon: &Rc<Daemon>, peer: PeerId) -> Option<AsyncFd<Descriptor>> {
    let duplicate = daemon.with(|server| server.connection(peer)?.socket.get_ref().try_clone().ok())?;
    // It may outlast the connection, and so be the one that closes the socket.
    sys::watch(closing::received(duplicate), Interest::WRITABLE).ok()
}
