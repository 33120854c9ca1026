//! The task that tells peers' tasks of new messages in their mailboxes.

use super::Daemon;
use crate::sys;
use std::io;
use std::rc::Rc;
use tokio::io::Interest;
use tokio::task::spawn_local;

/// Starts it, if the bus has a framer.
pub fn listen(daemon: &Rc<Daemon>) -> io::Result<()> {
    let Some(bell) = daemon.with(|server| Some(server.framing()?.bell().try_clone_to_owned())) else {
        return Ok(());
    };
    let (daemon, bell) = (daemon.clone(), sys::watch(bell?, Interest::READABLE)?);
    spawn_local(async move {
        while let Ok(mut ready) = bell.readable().await {
            ready.clear_ready();
            daemon.with(|server| server.framing().map(|framing| framing.answer_bell()));
        }
    });
    Ok(())
}
