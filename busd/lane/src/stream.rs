//! A connection with a lane, as one blocking stream that threads can share.

use core::ffi::c_long;
use core::time::Duration;

use super::blocking::{self, Endpoint};
use super::connection::{Ancillary, Connection};
use super::handover::Listener;
use super::lock::Lock;
use super::sys::{self, Errno, Fd, Piece, RawFd, Result, Rights};

/// Carries an ordinary D-Bus conversation, from its NUL byte on. Dropping it disconnects.
pub struct Stream {
    connection: Lock<Connection>,
    lane: Fd,
}

impl Stream {
    /// Connects to the bus whose ordinary socket is at `path`. Returns nothing if the bus grants no lane.
    pub fn connect(path: impl AsRef<[u8]>) -> Result<Option<Self>> {
        let Some(listener) = Listener::find(path.as_ref()) else { return Ok(None) };
        Ok(listener.hand_over()?.map(|(connection, lane)| Self { connection: Lock::new(connection), lane }))
    }

    /// Writes all of `bytes`, with duplicates of `fds`. Only a message that is whole within one call can go inline.
    pub fn send(&self, mut bytes: &[u8], fds: &[RawFd]) -> Result<()> {
        let rights = Rights::new(fds)?;
        let mut control = rights.bytes();
        while !bytes.is_empty() {
            match blocking::send(self, &[Piece::new(bytes)], control, libc::MSG_NOSIGNAL) {
                Ok(count) => (bytes, control) = (bytes.get(count..).unwrap_or_default(), &[]),
                Err(Errno::INTERRUPTED) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Waits for bytes and returns their count, which is zero at the end of the stream. A message's descriptors
    /// are added to `fds` with its first byte. They are close-on-exec, and the caller's to close.
    pub fn recv(&self, buffer: &mut [u8], fds: &mut impl Extend<RawFd>) -> Result<usize> {
        let mut rights = Rights::empty();
        let mut ancillary = Ancillary::new(rights.room());
        let count = loop {
            match blocking::receive(self, [&mut *buffer], &mut ancillary, libc::MSG_CMSG_CLOEXEC) {
                Err(Errno::INTERRUPTED) => {}
                result => break result?,
            }
        };
        fds.extend(rights.take().map(Fd::leak));
        Ok(count)
    }

    /// Makes [`send`](Self::send) and [`recv`](Self::recv) fail with `EAGAIN` after so long without progress.
    /// Zero means never.
    pub fn set_timeout(&self, timeout: Duration) -> Result<()> {
        let timeout = [timeout.as_secs(), timeout.subsec_micros().into()];
        let timeout = timeout.map(|part| c_long::try_from(part).unwrap_or(c_long::MAX));
        let unix = self.unix()?;
        sys::set_option(unix, libc::SO_RCVTIMEO, timeout)?;
        sys::set_option(unix, libc::SO_SNDTIMEO, timeout)
    }

    /// The lane socket: poll it for reading.
    pub fn lane(&self) -> RawFd {
        self.lane.raw()
    }

    /// The unix socket.
    pub fn unix(&self) -> Result<RawFd> {
        self.with(|connection, _| Ok(connection.unix().raw()))
    }

    /// What the next message's trailer must say.
    pub fn turn(&self) -> Result<u64> {
        self.with(|connection, _| Ok(connection.turn()))
    }
}

impl Endpoint for Stream {
    fn with<T>(&self, step: impl FnOnce(&mut Connection, RawFd) -> Result<T>) -> Result<T> {
        step(&mut *self.connection.lock()?, self.lane.raw())
    }
}
