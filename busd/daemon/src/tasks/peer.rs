//! The life of one connection. Only its own task ends it, and only after reading all that the client wrote.

use super::Daemon;
use super::accept::Incomplete;
use super::backoff::Backoff;
use super::hand_over::hand_over;
use super::lobby::Guest;
use crate::connection::hang_up;
use crate::lane::{HOLD_DEADLINE, Settled};
use crate::server::{Input, Server};
use busway_core::{Descriptor, PeerId};
use std::rc::Rc;
use std::time::Duration;
use tokio::io::unix::AsyncFd;
use tokio::io::{Interest, Ready};
use tokio::sync::Notify;
use tokio::time::timeout_at;

/// How long a disconnected client may take to read what is in its lane socket.
const DRAIN_DEADLINE: Duration = Duration::from_secs(5);

/// How long the framer may take over the last bytes of a peer that has hung up.
const PARSE_DEADLINE: Duration = Duration::from_secs(30);

/// What a peer's socket is watched for. The error of a parser that steps aside may be all that tells of its bytes:
/// until that run ends the kernel overcounts what has been read, so the socket looks empty, and no later wake-up comes.
pub const INPUT: Interest = Interest::READABLE.add(Interest::PRIORITY).add(Interest::ERROR);

/// `incomplete` is the connection's place among those that have yet to say Hello.
pub async fn serve(daemon: Rc<Daemon>, Guest { peer, inline, .. }: Guest, incomplete: Incomplete) {
    let Some(socket) = daemon.with(|server| Some(server.connection(peer)?.socket.clone())) else { return };
    let patience = daemon.with(|server| server.settings.auth_timeout);

    let bell = daemon.with(|server| server.offer_to_framer(peer));
    let mut far_end = None;
    let arrival = async {
        if inline {
            far_end = Some(hand_over(&daemon, peer, &socket).await?);
        }
        read(&daemon, peer, &socket, bell.as_deref(), |server| {
            server.connection(peer).is_some_and(|connection| connection.named)
        })
        .await
    };
    let arrival = tokio::time::timeout(patience, arrival).await;
    incomplete.vacate();
    match arrival {
        Ok(Some(())) => drop(read(&daemon, peer, &socket, bell.as_deref(), |_| false).await),
        Ok(None) => {}
        Err(_) => daemon.with(|server| {
            server.log(
                peer,
                "disconnecting",
                &"it did not say Hello within auth_timeout; raise that <limit> to wait longer",
            )
        }),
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
    drop((socket, far_end));
    if let Some(lane) = lane {
        Backoff::until(HOLD_DEADLINE, |overdue| daemon.with(|server| server.evict(lane, overdue))).await;
        let vacate =
            |overdue| daemon.with(|server| server.lanes().is_none_or(|lanes| lanes.vacate(lane, overdue)));
        Backoff::until(DRAIN_DEADLINE, vacate).await;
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
    while let Some(deadline) =
        daemon.with(|server| (!enough(server)).then(|| server.descriptor_deadline(peer)))
    {
        let ready = match (deadline, bell) {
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
