//! One client's socket and its two queues.

mod saved;

pub use saved::SavedConnection;

use crate::account::Account;
use crate::auth::{Cookie, Door, Handshake, Identity};
use crate::debt::{Charges, Debt};
use crate::descriptors::{Budget, Loss, Unread};
use crate::framing::Framed;
use crate::inbox::Inbox;
use crate::outbox::Outbox;
use crate::sys;
use busway_core::{Credentials, Descriptor};
use busway_loader::Retired;
use busway_shared::lane::LaneId;
use bytes::Bytes;
use rustix::io::Errno;
use rustix::net::Shutdown;
use serde::{Deserialize, Serialize};
use std::cell::RefCell;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::{fmt, io};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::time::Instant;

/// A peer of whom nothing is known.
const STRANGER: Credentials = Credentials { uid: None, pid: None, groups: None, security_label: None };

/// What a peer's socket is watched for. The error of a parser that steps aside may be all that tells of its bytes:
/// until that run ends the kernel overcounts what has been read, so the socket looks empty, and no later wake-up comes.
pub const INPUT: Interest = Interest::READABLE.add(Interest::PRIORITY).add(Interest::ERROR);

/// How far the hand-over of a lane has come. Part of the saved state.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Arrival {
    /// This much of the client's greeting has been read.
    Greeting(Vec<u8>),
    /// It has been sent its lane socket.
    Acknowledgement,
    /// It is over, or the client has come to an ordinary socket.
    Done,
}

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
    /// The window is full, the peer has descriptors to read, or the kernel is short of something. No event tells
    /// when that ends.
    Room,
}

pub struct Connection {
    pub socket: Rc<AsyncFd<Descriptor>>,
    pub credentials: Credentials,
    pub arrival: Arrival,
    pub phase: Phase,
    pub lane: Option<LaneId>,
    /// The other end of its lane socket. Closing it gives the client EOF.
    pub far_end: Option<Rc<AsyncFd<OwnedFd>>>,
    pub framed: Option<Framed>,
    /// It is still under the framer of an earlier program.
    pub retired_framer: Option<Rc<RefCell<Retired>>>,
    /// Nothing more is read from it.
    pub has_ended: bool,
    pub inbox: Inbox,
    pub outbox: Outbox,
    pub unread: Unread,
    /// Messages that were taken out of the outbox, and whose senders have yet to be told.
    pub dropped: Vec<(Bytes, Loss)>,
    /// What it sent and others have yet to take, and the same of theirs in its own queue.
    pub debt: Debt,
    pub charges: Charges,
    pub account: Account,
    /// Since when descriptors have waited in its inbox for their message.
    pub descriptors_since: Option<Instant>,
    /// Hello has given it a name.
    pub named: bool,
    /// It has been sent something since the last flush.
    pub touched: bool,
    /// A task retries its output for as long as this is set.
    pub stall: Option<Stall>,
}

impl Connection {
    pub fn new(socket: Rc<AsyncFd<Descriptor>>, door: &Rc<Door>, budget: Budget) -> io::Result<Self> {
        let vouched =
            sys::is_unix(socket.get_ref())?.then(|| sys::credentials(socket.get_ref())).transpose()?;
        let handshake =
            Handshake::new(door.clone(), vouched.as_ref().and_then(|credentials| credentials.uid));
        Ok(Self::with(socket, vouched.unwrap_or(STRANGER), Phase::Handshake(handshake), budget))
    }

    fn with(socket: Rc<AsyncFd<Descriptor>>, credentials: Credentials, phase: Phase, budget: Budget) -> Self {
        Self {
            socket,
            credentials,
            arrival: Arrival::Done,
            phase,
            lane: None,
            far_end: None,
            framed: None,
            retired_framer: None,
            has_ended: false,
            inbox: Inbox::default(),
            outbox: Outbox::default(),
            unread: Unread::new(budget),
            dropped: Vec::new(),
            debt: Debt::default(),
            charges: Charges::default(),
            account: Account::default(),
            descriptors_since: None,
            named: false,
            touched: false,
            stall: None,
        }
    }

    /// Whether there may be something to do without any further input.
    pub fn has_leftovers(&self) -> bool {
        match &self.phase {
            Phase::Handshake(handshake) => handshake.needs_cookie() || !self.inbox.bytes.is_empty(),
            Phase::Open { .. } => self.inbox.has_message(),
        }
    }

    /// Answers [`crate::auth::Progress::NeedCookie`].
    pub fn supply_cookie(&mut self, cookie: Option<Cookie>) {
        if let Phase::Handshake(handshake) = &mut self.phase {
            handshake.supply(cookie);
        }
    }

    /// Ends the handshake. Of the socket's credentials, only the pid outlasts another identity.
    pub fn open(&mut self, identity: Identity, accepts_descriptors: bool) {
        let Phase::Handshake(handshake) = &self.phase else { return };
        let stranger = Credentials { pid: self.credentials.pid, ..STRANGER };
        match (identity, handshake.door().owner()) {
            (Identity::Socket, _) => {}
            (Identity::Owner, Some(owner)) => {
                self.credentials =
                    Credentials { uid: Some(owner.uid), groups: Some(owner.groups.clone()), ..stranger };
            }
            _ => self.credentials = stranger,
        }
        self.phase = Phase::Open { accepts_descriptors };
    }

    /// Writes the queue of a peer without a lane.
    pub fn flush(&mut self) -> Result<(), Stall> {
        while !self.outbox.is_empty() {
            let socket = self.socket.get_ref();
            self.unread.check_room(socket, self.outbox.descriptors().len())?;
            match self.outbox.write(usize::MAX, |bytes, descriptors| {
                sys::send(socket, bytes, descriptors).inspect(|_| self.unread.add(descriptors.len()))
            }) {
                Ok(true) => {}
                Ok(false) | Err(Errno::AGAIN) => return Err(Stall::Socket),
                Err(error) => self.write_failed(error)?,
            }
        }
        Ok(())
    }

    /// Waits out a shortage, drops the messages whose descriptors the kernel will not pass, and hangs up on anything
    /// else.
    pub fn write_failed(&mut self, error: Errno) -> Result<(), Stall> {
        if matches!(error, Errno::AGAIN | Errno::INTR | Errno::NOMEM | Errno::NOBUFS)
            || (error == Errno::TOOMANYREFS && self.unread.outwaits_refusal(std::time::Instant::now()))
        {
            return Err(Stall::Room);
        }
        let is_gone = matches!(error, Errno::PIPE | Errno::CONNRESET | Errno::NOTCONN);
        if !is_gone && !self.outbox.descriptors().is_empty() {
            self.drop_messages(
                if error == Errno::TOOMANYREFS { Loss::InFlight } else { Loss::Refused(error) },
                |_| true,
            );
            // The task that retries sees to them.
            return Err(Stall::Room);
        }
        self.outbox = Outbox::default();
        hang_up(self.socket.get_ref());
        Ok(())
    }

    pub fn drop_messages(&mut self, loss: Loss, doomed: impl Fn(&[Descriptor]) -> bool) {
        self.dropped.extend(self.outbox.extract(doomed).into_iter().map(|message| (message, loss)));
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
        let user = uid.map_or_else(|| "no uid".to_owned(), |uid| format!("uid {uid}"));
        let Some(pid) = pid else { return write!(out, "an unknown process ({user})") };
        // A process chooses its own name, so it is quoted and escaped.
        match std::fs::read(format!("/proc/{pid}/comm")) {
            Ok(name) => {
                write!(out, "{:?} (pid {pid}, {user})", String::from_utf8_lossy(name.trim_ascii_end()))
            }
            Err(_) => write!(out, "pid {pid} ({user})"),
        }
    }
}
