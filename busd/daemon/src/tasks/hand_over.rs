//! Handing a client its lane socket. How far that has come is in its connection, so that a later program can go on.

use super::Daemon;
use crate::connection::{Arrival, hang_up};
use crate::spawn::spawn_local;
use crate::sys;
use busway_core::{Descriptor, PeerId};
use busway_loader::Pair;
use busway_shared::wire;
use std::rc::Rc;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::task::JoinHandle;

/// Watches the far end of a peer's pair, until it is dropped.
pub struct FarEnd(JoinHandle<()>);

impl Drop for FarEnd {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// The bus's side of [`wire`]'s hand-over, as far as the connection needs one. `None` means that it is to be closed.
pub async fn hand_over(
    daemon: &Rc<Daemon>,
    peer: PeerId,
    socket: &Rc<AsyncFd<Descriptor>>,
) -> Option<Option<FarEnd>> {
    loop {
        let next = match daemon.with(|server| Some(server.connection(peer)?.arrival.clone()))? {
            Arrival::Greeting(read) if read.len() < wire::GREETING.len() => {
                let more = read_up_to(socket, wire::GREETING.len() - read.len()).await?;
                Arrival::Greeting([read, more].concat())
            }
            Arrival::Greeting(greeting) => {
                grant(daemon, peer, wire::version_of(&greeting)?).await?;
                Arrival::Acknowledgement
            }
            Arrival::Acknowledgement => {
                (read_up_to(socket, 1).await? == [wire::ACKNOWLEDGEMENT]).then_some(Arrival::Done)?
            }
            Arrival::Done => break,
        };
        daemon.with(|server| server.connection_mut(peer).map(|connection| connection.arrival = next))?;
    }

    // No data ever reaches the far end: only a client that shuts down or resets its lane socket stirs it.
    let (far, socket) =
        (daemon.with(|server| server.connection(peer)?.far_end.clone()), Rc::downgrade(socket));
    Some(far.map(|far| {
        FarEnd(spawn_local(async move {
            let _ = far.readable().await;
            if let Some(socket) = socket.upgrade() {
                hang_up(socket.get_ref());
            }
        }))
    }))
}

async fn grant(daemon: &Rc<Daemon>, peer: PeerId, version: u8) -> Option<()> {
    daemon.with(|server| server.would_grant_lane(peer)).then_some(())?;
    let Pair { near, far } = daemon.stock.take().await?;
    let far = Rc::new(sys::watch(far, Interest::READABLE).ok()?);
    daemon.with(|server| {
        server.connection_mut(peer)?.far_end = Some(far);
        let granted = server.grant_lane(peer, near, version);
        granted.inspect_err(|error| server.log(peer, "no inline lane for", error)).ok()?.then_some(())
    })
}

/// Reads no further, since what follows belongs to the handshake.
async fn read_up_to(socket: &AsyncFd<Descriptor>, most: usize) -> Option<Vec<u8>> {
    let mut bytes = vec![0; most];
    // A plain read would close any descriptors itself, which may wait.
    let read = |socket: &_| Ok(sys::receive_some(socket, &mut bytes, &mut Vec::new())?.0);
    let count = socket.async_io(Interest::READABLE, read).await.ok().filter(|&count| count > 0)?;
    bytes.truncate(count);
    Some(bytes)
}
