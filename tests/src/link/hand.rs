//! The lane's protocol spoken by hand, with none of the library's care. It cannot receive descriptors.

use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use busway_shared::wire;
use rustix::event::PollFlags;
use rustix::net::{RecvFlags, SendFlags, recv, send};

use super::unix::Unix;
use super::{Link, Transport, address_value};
use crate::Client;
use crate::env::deadline;
use crate::process::ready;

/// A lane socket, and the count that its trailers need.
#[derive(Clone)]
pub struct Hand {
    socket: Arc<OwnedFd>,
    unix: Arc<OwnedFd>,
    turn: Arc<AtomicU64>,
}

struct Sockets {
    unix: Unix,
    hand: Hand,
}

impl Hand {
    /// Asks for a lane. `None` if the bus refuses.
    fn hand_over(address: &str) -> io::Result<Option<Sockets>> {
        let mut path = address_value(address, "path").expect("an address with a path");
        path.push(wire::SUFFIX);
        let mut unix = Unix::connect(&SocketAddr::from_pathname(path)?)?;
        unix.write(&wire::GREETING, &[])?;
        assert!(ready(&unix, PollFlags::IN, deadline()), "the bus does not answer the greeting");
        let (mut greeting, mut fds) = ([0; wire::GREETING.len()], VecDeque::new());
        if unix.read(&mut greeting, &mut fds)? == 0 {
            return Ok(None);
        }
        assert_eq!((greeting, fds.len()), (wire::GREETING, 1));
        unix.write(&[wire::ACKNOWLEDGEMENT], &[])?;
        let (socket, duplicate) = (fds.pop_front().unwrap(), unix.as_fd().try_clone_to_owned()?);
        let hand = Self { socket: socket.into(), unix: duplicate.into(), turn: Arc::default() };
        Ok(Some(Sockets { unix, hand }))
    }

    /// Whether the bus hands this thread's user a lane.
    pub fn is_granted(address: &str) -> bool {
        matches!(Self::hand_over(address), Ok(Some(_)))
    }

    /// A client that reads its lane socket and writes only to its unix socket, and the means to write to the other.
    pub fn connect(address: &str) -> (Client, Self) {
        let sockets = Self::hand_over(address).expect("the hand-over").expect("the bus refused the lane");
        let hand = sockets.hand.clone();
        let mut link = Link::new(Box::new(sockets));
        link.authenticate(false);
        let mut client = Client::new(link);
        client.hello();
        (client, hand)
    }

    /// The unix socket. The connection lasts while this does, even if the lane socket is closed.
    pub fn unix(&self) -> Arc<OwnedFd> {
        self.unix.clone()
    }

    /// How many bytes the client has written to its unix socket.
    pub fn turn(&self) -> u64 {
        self.turn.load(Ordering::Relaxed)
    }

    /// The true trailer.
    pub fn trailer(&self) -> [u8; wire::TRAILER_LEN] {
        wire::trailer(self.turn())
    }

    /// One write to the lane socket.
    pub fn write(&self, bytes: &[u8]) -> rustix::io::Result<usize> {
        send(&self.socket, bytes, SendFlags::NOSIGNAL | SendFlags::DONTWAIT)
    }

    /// Writes a message and the true trailer. True if the router took it.
    pub fn offer(&self, message: &[u8]) -> bool {
        self.write(&[message, &self.trailer()].concat()) == Ok(message.len())
    }
}

impl AsFd for Hand {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

impl AsFd for Sockets {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.hand.as_fd()
    }
}

impl Transport for Sockets {
    fn sockets(&self) -> Vec<BorrowedFd<'_>> {
        vec![self.unix.as_fd(), self.as_fd()]
    }

    fn write(&mut self, bytes: &[u8], fds: &[BorrowedFd]) -> io::Result<()> {
        self.hand.turn.fetch_add(bytes.len() as u64, Ordering::Relaxed);
        self.unix.write(bytes, fds)
    }

    fn read(&mut self, buffer: &mut [u8], _: &mut VecDeque<OwnedFd>) -> io::Result<usize> {
        Ok(recv(&self.hand, buffer, RecvFlags::DONTWAIT)?.0)
    }
}
