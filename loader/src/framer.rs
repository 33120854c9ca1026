//! The daemon's view of the framer: the mailboxes, and which sockets are under it.
//!
//! The framer runs with its socket locked, but taking a socket from a map does not wait for that, and a piece that
//! meets no program is freed. So a socket leaves the map only after its parser has stopped, or by being closed.

mod load;
mod retired;
mod self_test;

pub(crate) use load::{load, sizes};
pub use retired::Retired;

use crate::kernel::typed;
use crate::sys::Mapping;
use crate::{Built, Handles, Inventory};
use aya::maps::{HashMap, MapData, RingBuf, SockHash};
use busway_shared::lane::Atomic;
use busway_shared::mailbox::{MAILBOXES, Mailbox};
use rustix::io::Errno;
use rustix::net::{RecvFlags, sockopt};
use std::fs::File;
use std::io::{self, Seek};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

/// A mailbox that one socket has, until it is [given back](Framer::give_back).
#[derive(Debug)]
pub struct Tenancy {
    number: u32,
    cookie: u64,
}

impl Tenancy {
    /// What [`Framer::rung`] calls it.
    pub fn number(&self) -> u32 {
        self.number
    }
}

/// What is left in a socket that was put under the framer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Remainder {
    /// The stream has ended.
    Nothing,
    /// Bytes may yet come to the parser. It has been woken for those that are there.
    Unparsed,
    /// Bytes to read in the ordinary way, since the socket has no parser: a reset may take it from the map.
    Unframed,
}

pub struct Framer {
    built: Built,
    mailboxes: Mapping<Mailbox, MAILBOXES>,
    sockets: SockHash<MapData, u64>,
    numbers: HashMap<MapData, u64, u32>,
    bell: RingBuf<MapData>,
    vacant: Vec<u32>,
    programs: Inventory,
}

impl Framer {
    /// Takes its descriptors from the front of those that were loaded with a framer, and leaves the
    /// [`Kernel`](crate::Kernel)'s. An error is the cause of its absence.
    pub fn open(Handles(handles): &mut Handles) -> io::Result<Self> {
        let mut cause = File::from(handles.drain(..handles.len().min(1)).next().ok_or_else(too_few)?);
        cause.rewind()?;
        let cause = io::read_to_string(cause)?;
        if !cause.is_empty() {
            return Err(io::Error::other(cause));
        }
        Self::from_handles(handles.drain(..handles.len().min(load::HANDLES)))
    }

    fn from_handles(mut handles: impl Iterator<Item = OwnedFd>) -> io::Result<Self> {
        let mut next = || handles.next().ok_or_else(too_few);
        Ok(Self {
            built: Built::check().map_err(io::Error::other)?,
            mailboxes: Mapping::new(next()?.as_fd())?,
            sockets: typed(next()?)?,
            numbers: typed(next()?)?,
            bell: typed(next()?)?,
            vacant: (0..).take(MAILBOXES).collect(),
            programs: Inventory::unpack(next()?)?,
        })
    }

    /// Adds its programs to the router's, and says how full its maps are.
    pub fn describe(&self, inventory: &mut Inventory) {
        inventory.extend(self.programs.clone());
        for map in ["FRAMED", "MAILBOXES", "MAILBOX_OF", "SCRATCH"] {
            inventory.update(map, self.tenants(), None);
        }
    }

    pub fn mailbox(&self, tenancy: &Tenancy) -> &Mailbox {
        &self.mailboxes[tenancy.number as usize]
    }

    /// All of them, whether or not a socket has them.
    pub fn mailboxes(&self) -> &[Mailbox] {
        &*self.mailboxes
    }

    pub fn tenants(&self) -> usize {
        MAILBOXES - self.vacant.len()
    }

    /// Puts a socket under the framer, if there is a mailbox for it and it is still connected both ways. Its next
    /// byte must begin a message. `sender` is as in [`Mailbox::sender`].
    pub fn enter(&mut self, socket: BorrowedFd<'_>, sender: u64) -> Option<Tenancy> {
        let tenancy = Tenancy { number: *self.vacant.last()?, cookie: sockopt::socket_cookie(socket).ok()? };
        self.mailbox(&tenancy).clear();
        self.mailbox(&tenancy).sender.store(sender);
        self.numbers.insert(tenancy.cookie, tenancy.number, 0).ok()?;
        if self.sockets.insert(tenancy.cookie, socket, 0).is_err() {
            let _ = self.numbers.remove(&tenancy.cookie);
            return None;
        }
        self.vacant.pop();
        // What has arrived already would otherwise wait for the next segment.
        Self::remainder(socket);
        Some(tenancy)
    }

    /// Lets a socket be read in the ordinary way, after what is in its mailbox. The parser must have stepped aside,
    /// or the socket be [`Remainder::Unframed`].
    pub fn leave(&mut self, tenancy: &Tenancy, socket: BorrowedFd<'_>) {
        take_out(&mut self.sockets, tenancy.cookie, socket);
    }

    /// Frees a mailbox. A socket that has not [left](Self::leave) is of no further use.
    pub fn give_back(&mut self, tenancy: Tenancy, socket: BorrowedFd<'_>) {
        if self.numbers.remove(&tenancy.cookie).is_ok() {
            // A run that found the mailbox must not write to it once it is another peer's.
            await_run(socket);
            self.vacant.push(tenancy.number);
        }
    }

    /// The kernel may parse later, on a thread of its own, so the end of the stream can be seen before its bytes.
    pub fn remainder(socket: BorrowedFd<'_>) -> Remainder {
        match rustix::net::recv(socket, &mut [0], RecvFlags::PEEK | RecvFlags::DONTWAIT) {
            Ok((1.., _)) => Remainder::Unframed,
            Err(Errno::AGAIN | Errno::INTR) => Remainder::Unparsed,
            _ => Remainder::Nothing,
        }
    }

    /// Readable when a mailbox has new messages.
    pub fn bell(&self) -> BorrowedFd<'_> {
        self.bell.as_fd()
    }

    /// The number of the next such mailbox. It rings again for what comes after this call.
    pub fn rung(&mut self) -> Option<u32> {
        self.built.witness();
        let number = u32::from_ne_bytes(*self.bell.next()?.first_chunk()?);
        self.mailboxes.get(number as usize)?.rung.store(0);
        Some(number)
    }
}

fn take_out(sockets: &mut SockHash<MapData, u64>, cookie: u64, socket: BorrowedFd<'_>) {
    await_run(socket);
    // Stepping aside leaves an error.
    let _ = sockopt::socket_error(socket);
    // It fails only if the kernel has done so, when the connection was reset.
    let _ = sockets.remove(&cookie);
}

/// Waits for a run on this socket that is under way. Any change of a TCP option takes the socket's lock.
fn await_run(socket: BorrowedFd<'_>) {
    let _ = sockopt::set_tcp_nodelay(socket, true);
}

fn too_few() -> io::Error {
    io::Error::other("too few descriptors for the framer")
}
