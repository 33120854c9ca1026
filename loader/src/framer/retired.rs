//! A framer that an upgrade has replaced.
//!
//! A socket can leave its map only once its parser has stopped, and the parser of an idle socket stops only when bytes
//! come. Until then the daemon keeps two of the old framer's maps, whose keys and values never change.

use super::{Framer, Remainder, Tenancy, await_run, take_out};
use crate::Built;
use crate::kernel::typed;
use aya::maps::{HashMap, IterableMap, MapData, SockHash};
use busway_shared::mailbox::STOPPED;
use rustix::net::sockopt;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

pub struct Retired {
    _built: Built,
    sockets: SockHash<MapData, u64>,
    numbers: HashMap<MapData, u64, u32>,
}

impl Retired {
    pub fn open([sockets, numbers]: [OwnedFd; 2]) -> io::Result<Self> {
        Ok(Self {
            _built: Built::check().map_err(io::Error::other)?,
            sockets: typed(sockets)?,
            numbers: typed(numbers)?,
        })
    }

    pub fn descriptors(&self) -> [BorrowedFd<'_>; 2] {
        [self.sockets.fd().as_fd(), self.numbers.map().fd().as_fd()]
    }

    /// Takes a socket out if that is safe by now, and then gives [`Remainder::Unframed`].
    pub fn release(&mut self, socket: BorrowedFd<'_>) -> Remainder {
        let remainder = Framer::remainder(socket);
        let Ok(cookie) = sockopt::socket_cookie(socket) else { return Remainder::Nothing };
        if remainder != Remainder::Unframed && self.numbers.get(&cookie, 0).ok() != Some(STOPPED) {
            return remainder;
        }
        take_out(&mut self.sockets, cookie, socket);
        let _ = self.numbers.remove(&cookie);
        Remainder::Unframed
    }
}

impl Framer {
    /// The view that its sockets need after [`Self::stop`].
    pub fn retired(&self) -> io::Result<Retired> {
        let [sockets, numbers] = [self.sockets.fd().as_fd(), self.numbers.map().fd().as_fd()];
        Retired::open([sockets.try_clone_to_owned()?, numbers.try_clone_to_owned()?])
    }

    /// Lets no further byte into a socket's mailbox, which is never given out again.
    pub fn stop(&self, tenancy: &Tenancy, socket: BorrowedFd<'_>) {
        self.mailbox(tenancy).close();
        await_run(socket);
    }
}
