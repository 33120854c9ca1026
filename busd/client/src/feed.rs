//! Feeds: signals for a listener that must never slow their sender, or be disconnected for being slow itself.
//!
//! ```no_run
//! use busway::feed::{Event, Feed};
//!
//! # async fn follow() -> zbus::Result<()> {
//! let connection = busway::session().await?;
//! let mut feed = Feed::open(&connection, ["member='NameOwnerChanged'"]).await?;
//! while let Some(event) = feed.next().await? {
//!     match event {
//!         Event::Signal(signal) => println!("{signal}"),
//!         Event::Lost(count) => println!("{count} signals are missing here"),
//!     }
//! }
//! # Ok(())
//! # }
//! ```
//!
//! A feed takes any connection to Busway that can receive descriptors, with or without the inline lane. Other
//! buses answer [`Feed::open`] with an error.

use std::fmt::{self, Display};
use std::io;
use std::os::fd::OwnedFd;

use busway_shared::feed::{Header, MAX_DATAGRAM};
use rustix::net::RecvFlags;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::runtime::Handle;
use zbus::export::serde::Serialize;
use zbus::{Connection, DynamicType, Message};

use crate::driver::{self, texts};
use crate::socket::watch;

/// What a feed gives.
#[derive(Clone, Debug)]
pub enum Event {
    /// A broadcast that one of the rules matches.
    Signal(Message),
    /// This many such signals are missing between the event before and the one after.
    Lost(u64),
}

/// The broadcasts that some match rules select. Dropping it closes it.
pub struct Feed {
    lease: Lease,
    socket: AsyncFd<OwnedFd>,
    buffer: Box<[u8]>,
}

/// A feed as the bus knows it. The bus cannot see its socket close, so dropping this tells it, from any thread.
struct Lease {
    connection: Connection,
    runtime: Handle,
    number: u64,
    has_ended: bool,
}

impl Feed {
    /// Asks the bus for a feed. It has every signal that is sent after this returns.
    ///
    /// A rule is a text as AddMatch takes it, or a [`zbus::MatchRule`]. If this is cancelled, the feed is closed.
    ///
    /// # Errors
    ///
    /// The bus's own, such as `MatchRuleInvalid` and `LimitsExceeded`. This also needs a Tokio runtime.
    pub async fn open(
        connection: &Connection,
        rules: impl IntoIterator<Item: Display>,
    ) -> zbus::Result<Self> {
        let runtime = Handle::try_current().map_err(io::Error::other)?;
        // A task of its own sees the reply even if the caller has given up.
        let opening = runtime.spawn(Self::ask(connection.clone(), runtime.clone(), texts(rules)));
        opening.await.map_err(io::Error::other)?
    }

    async fn ask(connection: Connection, runtime: Handle, rules: Vec<String>) -> zbus::Result<Self> {
        let reply = call(&connection, "Open", &rules).await?;
        let (number, socket): (u64, zbus::OwnedFd) = reply.body().deserialize()?;
        let lease = Lease { connection, runtime, number, has_ended: false };
        let socket = watch(OwnedFd::from(socket), Interest::READABLE)?;
        Ok(Self { lease, socket, buffer: vec![0; MAX_DATAGRAM].into() })
    }

    /// Replaces the rules at one point in the order of signals. What the feed has already stays.
    ///
    /// # Errors
    ///
    /// As for [`open`](Self::open). The old rules then hold.
    pub async fn set_rules(&self, rules: impl IntoIterator<Item: Display>) -> zbus::Result<()> {
        let arguments = (self.lease.number, texts(rules));
        call(&self.lease.connection, "SetRules", &arguments).await.map(drop)
    }

    /// Ends the feed. [`next`](Self::next) still gives what it has.
    ///
    /// # Errors
    ///
    /// It has ended already.
    pub async fn close(&self) -> zbus::Result<()> {
        call(&self.lease.connection, "Close", &self.lease.number).await.map(drop)
    }

    /// Waits for the next event. `None` follows the last, once the feed or its connection is closed.
    ///
    /// It may be cancelled, and then takes nothing from the feed.
    ///
    /// # Errors
    ///
    /// zbus does not accept a signal, or the socket fails. After the former, the feed goes on.
    pub async fn next(&mut self) -> zbus::Result<Option<Event>> {
        if self.lease.has_ended {
            return Ok(None);
        }
        let mut read = |socket: &OwnedFd| {
            io::Result::Ok(rustix::net::recv(socket, &mut *self.buffer, RecvFlags::DONTWAIT)?.0)
        };
        let len = tokio::select! {
            biased;
            len = self.socket.async_io(Interest::READABLE, &mut read) => Some(len?),
            // A bus that is killed sends no end, and a netlink socket has none of its own.
            () = self.lease.connection.closed() => None,
        };
        let len = len.or_else(|| read(self.socket.get_ref()).ok()).unwrap_or(0);
        let datagram = if len == 0 {
            Some((Header::End { lost: 0 }, &[][..]))
        } else {
            Header::decode(&self.buffer[..len])
        };
        match datagram.ok_or_else(|| io::Error::other("the feed's format is newer than this program"))? {
            (Header::Signal { .. }, bytes) => {
                Ok(Some(Event::Signal(Message::from_parts(bytes.into(), &mut Vec::new())?)))
            }
            (Header::Lost { count }, _) => Ok(Some(Event::Lost(count))),
            (Header::End { lost }, _) => {
                self.lease.has_ended = true;
                Ok((lost > 0).then_some(Event::Lost(lost)))
            }
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if !self.has_ended {
            let (connection, number) = (self.connection.clone(), self.number);
            self.runtime.spawn(async move { call(&connection, "Close", &number).await.map(drop) });
        }
    }
}

impl fmt::Debug for Feed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Feed").field("number", &self.lease.number).finish_non_exhaustive()
    }
}

async fn call(
    connection: &Connection,
    method: &str,
    arguments: &(impl Serialize + DynamicType),
) -> zbus::Result<Message> {
    driver::call(connection, ("org.busway.Feeds1", method), arguments).await
}
