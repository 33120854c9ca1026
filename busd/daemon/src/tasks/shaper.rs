//! Connects the shaper's service to its bus, where it is a peer like any other.

use super::{Daemon, accept};
use crate::sys;
use busway_shaper::{Handle, ServiceThread};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::rc::Rc;
use tokio::io::Interest;
use tokio::sync::oneshot;

/// Starts the service on new connections. The receiver is told once it has its names.
pub fn start(daemon: &Rc<Daemon>, handle: Handle) -> io::Result<(ServiceThread, oneshot::Receiver<()>)> {
    ServiceThread::start(handle, [connect(daemon)?, connect(daemon)?], None)
}

/// A pair needs no listener that would admit the bus's user, and has the credentials that this process has now.
fn connect(daemon: &Rc<Daemon>) -> io::Result<UnixStream> {
    let (ours, theirs) = UnixStream::pair()?;
    ours.set_nonblocking(true)?;
    accept::admit(daemon, sys::watch(OwnedFd::from(ours).into(), Interest::READABLE)?, false);
    Ok(theirs)
}
