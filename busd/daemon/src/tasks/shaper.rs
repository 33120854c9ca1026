//! Connects the shaper's service to its bus, where it is a peer like any other.

use super::{Daemon, accept};
use crate::sys;
use busway_shaper::Handle;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::rc::Rc;
use std::time::Duration;
use tokio::io::Interest;

/// How long the bus, which serves meanwhile, puts off saying that it is ready.
const PATIENCE: Duration = Duration::from_secs(20);

/// Returns once the service has its names, so that whoever waits for the bus finds them. The bus goes on without it.
pub async fn start(daemon: &Rc<Daemon>, handle: Handle) {
    let started = connect(daemon).and_then(|one| busway_shaper::serve(handle, [one, connect(daemon)?]));
    match started {
        Ok(started) => drop(tokio::time::timeout(PATIENCE, started).await),
        Err(error) => tracing::error!("cannot start the shaper's service: {error}"),
    }
}

/// A pair needs no listener that would admit the bus's user, and has the credentials that this process has now.
fn connect(daemon: &Rc<Daemon>) -> io::Result<UnixStream> {
    let (ours, theirs) = UnixStream::pair()?;
    ours.set_nonblocking(true)?;
    accept::admit(daemon, sys::watch(OwnedFd::from(ours).into(), Interest::READABLE)?, false);
    Ok(theirs)
}
