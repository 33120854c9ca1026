//! One client's socket and its two queues.

use crate::auth::Handshake;
use crate::inbox::Inbox;
use crate::outbox::Outbox;
use crate::sys;
use busway_core::Credentials;
use busway_shared::lane::LaneId;
use rustix::io::Errno;
use rustix::net::Shutdown;
use std::fmt;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use tokio::io::unix::AsyncFd;

pub enum Phase {
    Handshake(Handshake),
    /// The core knows the peer.
    Open {
        accepts_descriptors: bool,
    },
}

/// Why some output has to wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stall {
    /// The unix socket is full.
    Socket,
    /// A redirect to the peer is under way.
    Marks,
    /// The window is full, or the kernel is short of something. No event tells when that ends.
    Room,
}

pub struct Connection {
    pub socket: Rc<AsyncFd<OwnedFd>>,
    pub credentials: Credentials,
    pub phase: Phase,
    pub lane: Option<LaneId>,
    pub inbox: Inbox,
    pub outbox: Outbox,
    /// Hello has given it a name.
    pub named: bool,
    /// It is listed for the next flush.
    pub touched: bool,
    /// A task retries its output for as long as this is set.
    pub stall: Option<Stall>,
    /// The log has told of a limit that it met.
    pub refusal_logged: bool,
}

impl Connection {
    pub fn new(socket: Rc<AsyncFd<OwnedFd>>, credentials: Credentials, guid: &str) -> Self {
        Self {
            socket,
            phase: Phase::Handshake(Handshake::new(credentials.uid, guid)),
            credentials,
            lane: None,
            inbox: Inbox::default(),
            outbox: Outbox::default(),
            named: false,
            touched: false,
            stall: None,
            refusal_logged: false,
        }
    }

    /// Writes the queue of a peer without a lane.
    pub fn flush(&mut self) -> Result<(), Stall> {
        while !self.outbox.is_empty() {
            match self
                .outbox
                .write(usize::MAX, |bytes, descriptors| sys::send(self.socket.get_ref(), bytes, descriptors))
            {
                Ok(true) => {}
                Ok(false) | Err(Errno::AGAIN) => return Err(Stall::Socket),
                Err(error) => self.write_failed(error)?,
            }
        }
        Ok(())
    }

    /// Waits out a shortage, and hangs up on anything else.
    pub fn write_failed(&mut self, error: Errno) -> Result<(), Stall> {
        if matches!(error, Errno::AGAIN | Errno::INTR | Errno::NOMEM | Errno::NOBUFS | Errno::TOOMANYREFS) {
            return Err(Stall::Room);
        }
        self.outbox = Outbox::default();
        hang_up(self.socket.get_ref());
        Ok(())
    }
}

/// Ends a connection in the ordinary way: its task reads what the client has written so far, and then EOF.
pub fn hang_up(socket: &OwnedFd) {
    let _ = rustix::net::shutdown(socket, Shutdown::Both);
}

/// Names the process, for the log.
impl fmt::Display for Connection {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Credentials { uid, pid, .. } = self.credentials;
        let Some(pid) = pid else { return write!(out, "a process of uid {uid}") };
        // A process chooses its own name, so it is quoted and escaped.
        match std::fs::read(format!("/proc/{pid}/comm")) {
            Ok(name) => {
                write!(out, "{:?} (pid {pid}, uid {uid})", String::from_utf8_lossy(name.trim_ascii_end()))
            }
            Err(_) => write!(out, "pid {pid} (uid {uid})"),
        }
    }
}
