//! The daemon's view of the feeds' filter: each feed's rules, and one send for all. It needs no capability.

use super::sys::MappedBoard;
use super::{EVERYONE, FILTERS};
use crate::kernel::{system_error, typed};
use crate::sys::Plain;
use crate::table::Table;
use crate::{Built, Handles, Inventory};
use busway_shared::feed::{Filter, Header, MAX_FILTER, Members, Signal, Topics};
use busway_shared::source::Words;
use rustix::io::Errno;
use rustix::net::netlink::SocketAddrNetlink;
use rustix::net::{SendAncillaryBuffer, SendFlags, sockopt};
use std::io::{self, IoSlice};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

/// What to send, and to whom.
pub struct Datagram<'a> {
    pub header: Header,
    /// What follows the header.
    pub parts: [&'a [u8]; 2],
    pub audience: Members,
    /// A signal, and the bytes that its summary describes.
    pub signal: Option<(&'a Signal, &'a [u8])>,
    /// The feeds that take no signal.
    pub behind: Members,
}

impl Datagram<'_> {
    /// One that is only a header.
    pub fn notice(header: Header, audience: Members) -> Self {
        Self { header, parts: [&[]; 2], audience, signal: None, behind: Members::default() }
    }

    /// Sends it to a connected socket, without waiting.
    pub fn send_to(&self, socket: impl AsFd) -> rustix::io::Result<usize> {
        let header = self.header();
        let slices = [&header, self.parts[0], self.parts[1]].map(IoSlice::new);
        let flags = SendFlags::DONTWAIT | SendFlags::NOSIGNAL;
        rustix::net::sendmsg(socket, &slices, &mut SendAncillaryBuffer::default(), flags)
    }

    fn header(&self) -> [u8; busway_shared::feed::HEADER_LEN] {
        self.header.encode(self.parts[0].len() + self.parts[1].len())
    }
}

/// What became of a [`Datagram`].
#[derive(Clone, Copy, Debug, Default)]
pub struct Receipt {
    pub taken: u64,
    /// The feeds that it was for, and that did not take it.
    pub missed: Members,
}

pub struct Publisher {
    _built: Built,
    board: MappedBoard,
    filters: Table<u64, Plain<Filter>>,
    inventory: Inventory,
    /// The kernel empties the gate's slot when its last descriptor is closed.
    _slot: OwnedFd,
    everyone: OwnedFd,
    topics: Vec<OwnedFd>,
}

impl Publisher {
    pub fn open(Handles(handles): Handles) -> io::Result<Self> {
        let mut handles = handles.into_iter();
        let mut next = || handles.next().ok_or_else(|| io::Error::other("too few descriptors for the feeds"));
        Ok(Self {
            _built: Built::check().map_err(io::Error::other)?,
            board: MappedBoard::new(next()?.as_fd())?,
            filters: typed(next()?)?,
            inventory: Inventory::unpack(next()?)?,
            _slot: next()?,
            everyone: next()?,
            topics: handles.collect(),
        })
    }

    /// Gives a socket of [`FeedFilter::socket`](crate::FeedFilter::socket) its slot and its encoded rules.
    pub fn install(
        &mut self,
        socket: BorrowedFd<'_>,
        slot: usize,
        rules: &[u8],
        topics: Topics,
    ) -> io::Result<()> {
        if rules.len() > MAX_FILTER {
            return Err(io::Error::other("a pool among their senders has too many members"));
        }
        let filter = Plain(Filter::new(slot, rules));
        self.filters.insert(sockopt::socket_cookie(socket)?, filter).map_err(system_error)?;
        join(socket, u32::try_from((topics.0 << 1 | 1) * u64::from(EVERYONE)).map_err(io::Error::other)?)
    }

    /// The socket takes nothing more, whatever groups its holder joins.
    pub fn remove(&mut self, socket: BorrowedFd<'_>) {
        // These fail only for a socket that was never installed.
        let _ = sockopt::socket_cookie(socket).map(|cookie| self.filters.remove(&cookie));
        let _ = join(socket, 0);
    }

    /// Sends once. All filters have run when it returns; after an error, none has.
    pub fn send(&mut self, datagram: &Datagram<'_>) -> io::Result<Receipt> {
        let (board, mut socket) = (self.board.get(), &self.everyone);
        if let Some((signal, bytes)) = datagram.signal {
            board.message.get_mut(..bytes.len()).ok_or(Errno::MSGSIZE)?.copy_from_slice(bytes);
            board.signal.clone_from(signal);
            socket = signal.topics.only().and_then(|topic| self.topics.get(topic)).unwrap_or(socket);
        }
        (board.audience, board.behind) = (datagram.audience, datagram.behind);
        (board.taken, board.missed) = Default::default();
        let header = datagram.header();
        board.header = std::array::from_fn(|number| header.as_slice().word(number * 8));
        let sent = datagram.send_to(socket);
        let board = self.board.get();
        board.header = [0; _];
        sent?;
        Ok(Receipt { taken: board.taken, missed: board.missed })
    }

    pub fn inventory(&self) -> Inventory {
        let (mut inventory, (entries, map)) = (self.inventory.clone(), self.filters.usage());
        inventory.update(FILTERS, entries, Some(map));
        inventory
    }
}

/// Makes these a socket's groups.
fn join(socket: BorrowedFd<'_>, groups: u32) -> io::Result<()> {
    let port = SocketAddrNetlink::try_from(rustix::net::getsockname(socket)?)?.pid();
    Ok(rustix::net::bind(socket, &SocketAddrNetlink::new(port, groups))?)
}
