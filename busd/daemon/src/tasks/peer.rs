//! The life of one connection. Only its own task ends it, and only after reading all that the client wrote.

use super::Daemon;
use super::accept::Incomplete;
use super::backoff::Backoff;
use super::hand_over::hand_over;
use crate::connection::{Connection, INPUT, hang_up};
use crate::lane::{HOLD_DEADLINE, Settled};
use crate::server::{Input, Server};
use busway_core::{Descriptor, PeerId};
use busway_shared::lane::LaneId;
use std::rc::Rc;
use std::time::Duration;
use tokio::io::Ready;
use tokio::io::unix::AsyncFd;
use tokio::sync::Notify;
use tokio::time::timeout_at;

/// How long a disconnected client may take to read what is in its lane socket.
const DRAIN_DEADLINE: Duration = Duration::from_secs(60);

/// How long the framer may take over the last bytes of a peer that has hung up.
const PARSE_DEADLINE: Duration = Duration::from_secs(30);

/// `incomplete` is the connection's place among those that have yet to say Hello.
pub async fn serve(daemon: Rc<Daemon>, peer: PeerId, incomplete: Option<Incomplete>) {
    let state = daemon.with(|server| server.connection(peer).map(|one| (one.socket.clone(), one.has_ended)));
    let Some((socket, has_ended)) = state else { return };
    if has_ended {
        incomplete.into_iter().for_each(Incomplete::vacate);
    } else {
        converse(&daemon, peer, &socket, incomplete).await;
    }

    daemon.with(|server| server.end_input(peer));
    let lane = daemon.with(|server| server.close_lane(peer));
    if let Some(lane) = lane {
        Backoff::until(HOLD_DEADLINE, |overdue| {
            daemon.with(|server| server.is_idle(lane, overdue)) || overdue
        })
        .await;
    }
    daemon.with(|server| server.disconnect(peer));
    // A task that retries its output may hold a duplicate.
    hang_up(socket.get_ref());
    drop(socket);
    if let Some(lane) = lane {
        free_lane(daemon, lane, false).await;
    }
}

/// Gives the lane of a peer that has left back, once nothing is under way and its client has had time to read.
pub async fn free_lane(daemon: Rc<Daemon>, lane: LaneId, is_evicted: bool) {
    Backoff::until(HOLD_DEADLINE, |overdue| is_evicted || daemon.with(|server| server.evict(lane, overdue)))
        .await;
    let vacate =
        |overdue| daemon.with(|server| server.lanes().is_none_or(|lanes| lanes.vacate(lane, overdue)));
    Backoff::until(DRAIN_DEADLINE, vacate).await;
}

/// Deals with all of a peer's input.
async fn converse(
    daemon: &Rc<Daemon>,
    peer: PeerId,
    socket: &Rc<AsyncFd<Descriptor>>,
    incomplete: Option<Incomplete>,
) {
    let patience = daemon.with(|server| server.settings.auth_timeout);
    let bell = daemon.with(|server| server.offer_to_framer(peer));
    let mut _far_end = None;
    let arrival = async {
        _far_end = hand_over(daemon, peer, socket).await?;
        read(daemon, peer, socket, bell.as_deref(), |server| {
            server.connection(peer).is_some_and(|connection| connection.named)
        })
        .await
    };
    let arrival = tokio::time::timeout(patience, arrival).await;
    incomplete.into_iter().for_each(Incomplete::vacate);
    match arrival {
        Ok(Some(())) => drop(read(daemon, peer, socket, bell.as_deref(), |_| false).await),
        Ok(None) => {}
        Err(_) => daemon.with(|server| {
            server.log(
                peer,
                "disconnecting",
                &"it did not say Hello within auth_timeout; raise that <limit> to wait longer",
            )
        }),
    }
}

/// Sees to the inline calls of a peer that has become a monitor.
pub async fn retire(daemon: Rc<Daemon>, peer: PeerId) {
    Backoff::until(HOLD_DEADLINE, |overdue| daemon.with(|server| server.retire(peer, overdue))).await;
}

/// Deals with a peer's input until `enough`. Returns `None` if the connection ends first.
async fn read(
    daemon: &Rc<Daemon>,
    peer: PeerId,
    socket: &AsyncFd<Descriptor>,
    bell: Option<&Notify>,
    enough: impl Fn(&Server) -> bool,
) -> Option<()> {
    let mut waiting = None;
    // What an earlier program had read makes no socket ready.
    let mut has_leftovers =
        daemon.with(|server| server.connection(peer).is_some_and(Connection::has_leftovers));
    while let Some(deadline) =
        daemon.with(|server| (!enough(server)).then(|| server.descriptor_deadline(peer)))
    {
        let ready = match (deadline, bell) {
            _ if has_leftovers => None,
            (None, None) => Some(socket.ready(INPUT).await.ok()?),
            (Some(deadline), _) => timeout_at(deadline, socket.ready(INPUT)).await.ok().transpose().ok()?,
            (None, Some(bell)) => tokio::select! {
                biased;
                ready = socket.ready(INPUT) => Some(ready.ok()?),
                () = bell.notified() => None,
            },
        };
        let closing = ready.as_ref().is_some_and(|ready| ready.ready().is_read_closed());
        let mut input = daemon.with(|server| server.receive(peer, closing));
        while input == Input::NeedCookie {
            let door = daemon.with(|server| server.door.clone());
            let cookie = door.cookie().await;
            input = daemon.with(|server| server.supply_cookie(peer, cookie));
        }
        has_leftovers &= input != Input::Drained
            && daemon.with(|server| server.connection(peer).is_some_and(Connection::has_leftovers));
        // The socket stays ready until it is drained, and the bell must do the same.
        if let Some(bell) = bell.filter(|_| ready.is_none() && input != Input::Drained) {
            bell.notify_one();
        }
        match input {
            Input::Drained => match ready {
                // A read also stops early before an urgent byte, and the next one goes past that.
                Some(mut ready) if ready.ready().is_priority() => ready.clear_ready_matching(Ready::PRIORITY),
                Some(mut ready) => ready.clear_ready(),
                None => {}
            },
            Input::More | Input::NeedCookie => tokio::task::yield_now().await,
            Input::End => return None,
            Input::Unsettled(_) | Input::Indebted | Input::Unparsed => {
                waiting.take_if(|(reason, _)| *reason != input);
                let (_, backoff) = waiting.get_or_insert_with(|| (input, Backoff::new()));
                let why = match input {
                    Input::Unsettled(Settled::InDoubt) if closing && backoff.has_lasted(HOLD_DEADLINE) => {
                        Some("it has hung up, but is still stalled in the middle of a send")
                    }
                    Input::Unparsed if backoff.has_lasted(PARSE_DEADLINE) => {
                        Some("it has hung up, and the kernel does not parse what is left")
                    }
                    _ => None,
                };
                if let Some(why) = why {
                    daemon.with(|server| server.log(peer, "dropping the last messages of", &why));
                    return None;
                }
                backoff.pause().await;
                continue;
            }
        }
        waiting = None;
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A framed socket is in that state only for microseconds. A pipe without a reader stays in it.
    #[tokio::test]
    async fn an_error_without_data_counts_as_input() {
        let (_, writer) = std::io::pipe().unwrap();
        let watched = crate::sys::watch(std::os::fd::OwnedFd::from(writer), INPUT).unwrap();
        let woken = tokio::time::timeout(Duration::from_secs(60), watched.ready(INPUT)).await;
        assert_eq!(woken.expect("nothing woke the task").unwrap().ready(), Ready::ERROR);
    }
}
