//! The half that zbus writes to. A message goes to the router in one system call, or else to the unix socket.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::sync::Arc;
use std::{fmt, io};

use busway_lane::Errno;
use rustix::net::Shutdown;
use tokio::io::Interest;
use tokio::runtime::Handle;
use zbus::connection::socket::WriteHalf;
use zbus::export::async_trait::async_trait;
use zbus::fdo::ConnectionCredentials;

use super::{Sockets, io_error, sys};

pub(crate) struct Writer {
    sockets: Arc<Sockets>,
    /// A connection may be written from any thread, as zbus's own can.
    runtime: Handle,
}

impl Writer {
    pub(super) fn new(sockets: Arc<Sockets>, runtime: Handle) -> Self {
        Self { sockets, runtime }
    }
}

#[async_trait]
impl WriteHalf for Writer {
    async fn sendmsg(&mut self, bytes: &[u8], fds: &[BorrowedFd<'_>]) -> io::Result<usize> {
        // The lane is never full, so a task that floods it would otherwise never let another run.
        tokio::task::coop::consume_budget().await;
        let Sockets { lane, unix } = &*self.sockets;
        let fds: Vec<_> = fds.iter().map(AsRawFd::as_raw_fd).collect();
        let send = || unix.connection().try_send(lane.as_raw_fd(), bytes, &fds);
        match send() {
            Err(Errno::AGAIN) => {}
            result => return result.map_err(io_error),
        }
        // Watched only while it is full. Otherwise each read by the daemon would wake the runtime.
        let watched = {
            let _context = self.runtime.enter();
            sys::watch(unix.as_fd(), Interest::WRITABLE)?
        };
        watched.async_io(Interest::WRITABLE, |_| send().map_err(io_error)).await
    }

    async fn close(&mut self) -> io::Result<()> {
        let Sockets { lane, unix } = &*self.sockets;
        unix.connection().shutdown(lane.as_raw_fd(), Shutdown::Both as _).map_err(io_error)
    }

    fn can_pass_unix_fd(&self) -> bool {
        true
    }

    async fn peer_credentials(&mut self) -> io::Result<ConnectionCredentials> {
        ConnectionCredentials::from_socket(&self.sockets.unix)
    }

    fn can_resume_writes(&self) -> bool {
        true
    }
}

impl fmt::Debug for Writer {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Writer").field("lane", self.sockets.lane.get_ref()).finish_non_exhaustive()
    }
}
