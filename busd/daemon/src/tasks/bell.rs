//! The tasks that wake framed peers' tasks: for new messages in their mailboxes, and for urgent data.

use super::Daemon;
use super::backoff::Backoff;
use crate::server::Server;
use crate::spawn::spawn_local;
use crate::sys;
use std::io;
use std::rc::Rc;
use std::time::Duration;
use tokio::io::Interest;
use tokio::signal::unix::{Signal, SignalKind, signal};

/// How long an urgent byte may take to follow its announcement.
const URGENT_DEADLINE: Duration = Duration::from_secs(30);

/// Starts them, if the bus has a framer.
pub fn listen(daemon: &Rc<Daemon>) -> io::Result<()> {
    let Some(bell) = daemon.with(|server| Some(server.framing()?.bell().try_clone_to_owned())) else {
        return Ok(());
    };
    spawn_local(watch_for_urgent_data(daemon.clone(), signal(SignalKind::from_raw(libc::SIGURG))?));
    let (daemon, bell) = (daemon.clone(), sys::watch(bell?, Interest::READABLE)?);
    spawn_local(async move {
        while let Ok(mut ready) = bell.readable().await {
            ready.clear_ready();
            daemon.with(|server| server.framing().map(|framing| framing.answer_bell()));
        }
    });
    Ok(())
}

/// The kernel gives a parser nothing beyond urgent data, and tells of that only by a signal, which names no socket.
async fn watch_for_urgent_data(daemon: Rc<Daemon>, mut announced: Signal) {
    while announced.recv().await.is_some() {
        Backoff::until(URGENT_DEADLINE, |overdue| daemon.with(Server::notice_urgent_data) || overdue).await;
    }
}
