//! The stand-ins' connections, on one thread. Whenever it waits, it reads for all of them, so a full socket
//! never holds up the bus.

mod inbox;
mod order;
mod traffic;

use std::collections::HashMap;
use std::fs::File;
use std::io::ErrorKind;
use std::os::fd::AsFd;
use std::os::unix::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use busway_capture::Header;
use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token};

use crate::link::Link;
use crate::outcome::{Messages, Peers};
use crate::{TIMEOUT, wire};
use inbox::Inbox;
pub use traffic::Origin;
use traffic::Traffic;

/// Reading comes after so many messages or bytes at the latest, which keeps the bus's queues short.
const BATCH: (usize, usize) = (16, 64 << 10);

/// A stand-in. No id is used twice, and one whose connection has ended is passed over.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Id(usize);

pub struct Stage {
    socket: SocketAddr,
    inline: bool,
    poll: Poll,
    events: Events,
    links: HashMap<Id, (Link, Inbox)>,
    traffic: Traffic,
    next: Id,
    /// Stands in for every descriptor.
    null: File,
    buffer: Vec<u8>,
    /// The messages and bytes sent since the last reading.
    unread: (usize, usize),
    pub peers: Peers,
}

impl Stage {
    pub fn new(socket: SocketAddr, inline: bool) -> Result<Self> {
        Ok(Self {
            socket,
            inline,
            poll: Poll::new()?,
            events: Events::with_capacity(1024),
            links: HashMap::new(),
            traffic: Traffic::default(),
            next: Id(0),
            null: File::open("/dev/null")?,
            buffer: vec![0; 64 << 10],
            unread: (0, 0),
            peers: Peers::default(),
        })
    }

    pub fn messages(&mut self) -> &mut Messages {
        &mut self.traffic.messages
    }

    /// The unique name of a stand-in that is connected.
    pub fn name(&self, id: Id) -> Option<&str> {
        self.traffic.name(id)
    }

    pub fn owner(&self, name: &str) -> Option<Id> {
        self.traffic.owner(name)
    }

    pub fn has_owned_names(&self, id: Id) -> bool {
        self.traffic.has_owned_names(id)
    }

    /// Makes a stand-in, and waits for its name. `hello` says whether the capture has that call.
    pub fn connect(&mut self, hello: Origin) -> Result<Id> {
        let link =
            Link::connect(&self.socket, self.inline).context("cannot connect a stand-in to the bus")?;
        let id = self.next;
        self.next.0 += 1;
        self.poll.registry().register(&mut SourceFd(&link.input()), Token(id.0), Interest::READABLE)?;
        self.peers.total += 1;
        self.peers.inline += u64::from(matches!(link, Link::Lane(_)));
        self.links.insert(id, (link, Inbox::default()));
        self.peers.most_at_once = self.peers.most_at_once.max(self.links.len());
        self.traffic.add(id);
        self.write(id, inbox::AUTHENTICATION, 0)?;
        let serial = self.send(id, &wire::call_to_bus("Hello", "", &[]), hello)?;
        self.await_bus(id, serial)?;
        let count = self.links.len();
        ensure!(
            self.name(id).is_some(),
            "the bus refused a stand-in, with {count} connected; check its limits"
        );
        Ok(id)
    }

    pub fn close(&mut self, id: Id) {
        // The bus may hold a copy of a lane socket, which would keep it in the set.
        if let Some((link, _)) = self.links.remove(&id) {
            let _ = self.poll.registry().deregister(&mut SourceFd(&link.input()));
        }
        self.traffic.remove(id);
    }

    /// Sends a message under the stand-in's next serial. Gives nothing if the stand-in has been disconnected.
    pub fn send(&mut self, id: Id, message: &Header, origin: Origin) -> Result<Option<u32>> {
        let Some(serial) = self.traffic.number(id, message, origin) else { return Ok(None) };
        let bytes = wire::encode(&Header { serial, sender: None, ..*message });
        if !self.write(id, &bytes, message.unix_fds.unwrap_or(0) as usize)? {
            return Ok(None);
        }
        match origin {
            Origin::Recorded => self.traffic.messages.sent += 1,
            Origin::Added => self.traffic.messages.added += 1,
        }
        self.unread = (self.unread.0 + 1, self.unread.1 + bytes.len());
        if self.unread.0 >= BATCH.0 || self.unread.1 >= BATCH.1 {
            self.pump(Duration::ZERO)?;
        }
        Ok(Some(serial))
    }

    fn write(&mut self, id: Id, mut bytes: &[u8], mut descriptors: usize) -> Result<bool> {
        let mut progress = Instant::now();
        while !bytes.is_empty() {
            let Some((link, _)) = self.links.get(&id) else { return Ok(false) };
            match link.write(bytes, &vec![self.null.as_fd(); descriptors]) {
                Ok(count) => {
                    (bytes, descriptors) = (bytes.get(count..).unwrap_or_default(), 0);
                    progress = Instant::now();
                }
                Err(error) => match error.kind() {
                    ErrorKind::Interrupted => {}
                    ErrorKind::WouldBlock => {
                        let seconds = TIMEOUT.as_secs();
                        ensure!(
                            progress.elapsed() < TIMEOUT,
                            "the bus has read nothing for {seconds} seconds"
                        );
                        self.await_room(id)?;
                    }
                    ErrorKind::BrokenPipe | ErrorKind::ConnectionReset => self.lose(id),
                    _ => return Err(error).context("cannot write to the bus"),
                },
            }
        }
        Ok(true)
    }

    /// Room is polled for only while it is missed: otherwise each read by the bus would wake this thread.
    fn await_room(&mut self, id: Id) -> Result<()> {
        let Some((link, _)) = self.links.get(&id) else { return Ok(()) };
        let (output, is_input) = (link.output()?, link.output()? == link.input());
        let (mut source, token) = (SourceFd(&output), Token(id.0));
        match is_input {
            true => {
                self.poll.registry().reregister(&mut source, token, Interest::READABLE | Interest::WRITABLE)
            }
            false => self.poll.registry().register(&mut source, token, Interest::WRITABLE),
        }?;
        self.pump(TIMEOUT)?;
        match (self.links.contains_key(&id), is_input) {
            (false, _) => {}
            (true, true) => self.poll.registry().reregister(&mut source, token, Interest::READABLE)?,
            (true, false) => self.poll.registry().deregister(&mut source)?,
        }
        Ok(())
    }

    /// Waits at most so long for anything to arrive, and reads all that has. Says whether there was anything.
    pub fn pump(&mut self, timeout: Duration) -> Result<bool> {
        self.unread = (0, 0);
        match self.poll.poll(&mut self.events, Some(timeout)) {
            Err(error) if error.kind() == ErrorKind::Interrupted => return Ok(true),
            result => result?,
        }
        let ready: Vec<_> = self.events.iter().map(|event| Id(event.token().0)).collect();
        for &id in &ready {
            self.drain(id)?;
        }
        Ok(!ready.is_empty())
    }

    /// A read ends early at a message with descriptors, so only `EAGAIN` shows that the socket is empty.
    fn drain(&mut self, id: Id) -> Result<()> {
        while let Some((link, inbox)) = self.links.get_mut(&id) {
            match link.read(&mut self.buffer).map_err(|error| error.kind()) {
                Ok(count @ 1..) => {
                    let bytes = self.buffer.get(..count).unwrap_or_default();
                    inbox.take(bytes, |message| self.traffic.arrive(id, message))?;
                }
                Err(ErrorKind::WouldBlock) => break,
                Err(ErrorKind::Interrupted) => {}
                Ok(0) | Err(_) => self.lose(id),
            }
        }
        Ok(())
    }

    fn lose(&mut self, id: Id) {
        self.peers.disconnected += 1;
        self.close(id);
    }
}
