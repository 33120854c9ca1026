//! One connection's two sockets, read and written as one stream.
//!
//! No step blocks: the bus takes "no system call is inside the lane socket" as proof that a failed redirect is
//! over. No step keeps a byte: what counts as written is in the kernel, and so is what has not been read, where
//! `poll` sees it. The lane socket is an argument, because a program may know it by several numbers.

use core::ffi::c_int;
use core::sync::atomic::Ordering::Relaxed;

use busway_shared::wire::DESCRIPTORS;

use super::ahead::Ahead;
use super::gather::{Gather, List};
use super::incoming::Incoming;
use super::outgoing::Outgoing;
use super::stamp::Stamp;
use super::sys::{self, Fd, Inherited, Mapping, Piece, RawFd, Result, Rights};

pub struct Connection {
    unix: Fd,
    inherited: Mapping<Inherited>,
    outgoing: Outgoing,
    incoming: Incoming,
    ahead: Ahead,
    /// The router declined the next message. It may have left a record that only the daemon can settle, so the
    /// message must not be offered again if the unix socket was full.
    declined: bool,
    /// A token has been read, and none of its message yet.
    announced: bool,
    /// Counts the non-blocking writes that found the unix socket full.
    refusals: u8,
}

/// Room for the descriptors of one message, and what became of it.
#[derive(Default)]
pub struct Ancillary<'a> {
    room: &'a mut [u8],
    /// How many bytes of control messages the room holds, once a message's descriptors have come.
    filled: Option<usize>,
    truncated: bool,
}

impl<'a> Ancillary<'a> {
    #[inline]
    pub fn new(room: &'a mut [u8]) -> Self {
        Self { room, filled: None, truncated: false }
    }

    #[inline]
    pub fn control_len(&self) -> usize {
        self.filled.unwrap_or(0)
    }

    /// Whether descriptors were lost, as `MSG_CTRUNC` says.
    #[inline]
    pub fn truncated(&self) -> bool {
        self.truncated
    }
}

/// The outcome of one step of reading.
pub(super) enum Read {
    /// `more` says that only the buffer's size ended the step.
    Bytes { count: usize, more: bool },
    /// The stream has ended, or the next message has descriptors and the room for them is used.
    End,
}

impl Connection {
    pub(super) fn new(unix: Fd) -> Result<Self> {
        let (outgoing, incoming) = (Outgoing::Start, Incoming::START);
        Ok(Self {
            unix,
            inherited: Mapping::shared()?,
            outgoing,
            incoming,
            ahead: Ahead::START,
            declined: false,
            announced: false,
            refusals: 0,
        })
    }

    /// The socket that answers for options and names.
    pub fn unix(&self) -> &Fd {
        &self.unix
    }

    /// Goes on with another number for the unix socket, and returns the old one.
    pub fn renumber(&mut self, duplicate: Fd) -> Fd {
        core::mem::replace(&mut self.unix, duplicate)
    }

    pub fn set_nonblocking(&self, nonblocking: bool) {
        self.inherited.nonblocking.store(nonblocking.into(), Relaxed);
    }

    pub(super) fn is_nonblocking(&self) -> bool {
        self.inherited.nonblocking.load(Relaxed) != 0
    }

    pub(super) fn count_refusal(&mut self) -> u8 {
        self.refusals = self.refusals.wrapping_add(1);
        self.refusals
    }

    pub(super) fn turn(&self) -> u64 {
        self.inherited.turn.load(Relaxed)
    }

    /// Leaves all further writes to the unix socket, once the lane socket has reported its end. The router outlives
    /// the daemon, and would go on taking messages that must fail.
    pub fn stop_offering(&self) {
        self.inherited.shut.store(1, Relaxed);
    }

    pub fn shutdown(&self, lane: RawFd, how: c_int) -> Result<()> {
        sys::shutdown(self.unix.raw(), how)?;
        // The lane socket's writing side stays open: a TCP socket that closes leaves the map, and loses its queue.
        if how != libc::SHUT_RD {
            self.stop_offering();
        }
        if how != libc::SHUT_WR {
            // This wakes readers. It fails only if the bus has reset the socket, which woke them too.
            let _ = sys::shutdown(lane, libc::SHUT_RD);
        }
        Ok(())
    }

    /// Prepares for a fork, after which either process may read. A copy that comes unprepared gives no `lane`: what
    /// it has looked at is its parent's to take.
    pub fn share(&mut self, lane: impl FnOnce() -> Option<RawFd>) {
        if self.ahead.stop()
            && let Some(lane) = lane()
        {
            // It fails only if the bytes are gone.
            let _ = self.ahead.catch_up(lane);
        }
    }

    /// Takes the client's name from a caller that reads and follows the lane socket by itself.
    pub fn learn_name(&mut self, incoming: &Incoming) {
        self.incoming = *incoming;
    }

    /// One step of writing, with duplicates of `fds`. `EAGAIN` means that the unix socket is full.
    pub fn try_send(&mut self, lane: RawFd, bytes: &[u8], fds: &[RawFd]) -> Result<usize> {
        let pieces = [Piece::new(bytes)];
        match fds {
            [] => self.write(lane, Gather::new(&pieces), &[]),
            _ => self.write(lane, Gather::new(&pieces), Rights::new(fds)?.bytes()),
        }
    }

    /// Writes one message inline, or as much as the unix socket takes.
    pub(super) fn write(&mut self, lane: RawFd, bytes: Gather, control: &[u8]) -> Result<usize> {
        if control.is_empty()
            && let Some(count) = self.offer(lane, bytes)
        {
            return Ok(count);
        }
        let count = match bytes.whole() {
            Some(pieces) => sys::send(self.unix.raw(), pieces, control),
            None => {
                // What does not fit in the list is left for the next step.
                let mut list = List::new();
                list.extend(bytes, usize::MAX);
                sys::send(self.unix.raw(), list.pieces(), control)
            }
        }?;
        self.inherited.turn.fetch_add(count as u64, Relaxed);
        bytes.slices(count).for_each(|slice| self.outgoing.follow(slice));
        self.declined &= count == 0;
        Ok(count)
    }

    /// Offers the router the message that `bytes` begin with. Returns its length if the router took it.
    fn offer(&mut self, lane: RawFd, bytes: Gather) -> Option<usize> {
        if self.declined || !self.outgoing.at_boundary() || self.inherited.shut.load(Relaxed) != 0 {
            return None;
        }
        let stamp = Stamp::new(&bytes, self.incoming.sender()?, self.turn())?;
        let mut list = List::new();
        stamp.list(bytes, &mut list)?;
        self.declined = sys::send(lane, list.pieces(), &[]) != Ok(stamp.stamped_len());
        (!self.declined).then_some(stamp.original_len())
    }

    /// Reads into a buffer that is not empty. Heeds `MSG_PEEK` and `MSG_CMSG_CLOEXEC`.
    ///
    /// A message's descriptors come with its first byte, and a read brings those of one message at most, as on
    /// a unix socket. sd-bus and GDBus never read past a message's end, so that costs them nothing. libdbus does,
    /// and has room for only one message's descriptors: its reads look ahead first.
    pub(super) fn read(
        &mut self,
        lane: RawFd,
        buffer: &mut [u8],
        ancillary: &mut Ancillary,
        flags: c_int,
    ) -> Result<Read> {
        let peek = flags & libc::MSG_PEEK != 0;
        let room_used = ancillary.filled.is_some();
        let (count, more) = loop {
            if self.announced && room_used {
                return Ok(Read::End);
            }
            let (mut len, mut begins) = (buffer.len(), self.incoming.at_boundary());
            if peek || len > self.incoming.clear_ahead() || (room_used && begins) {
                begins = false;
                self.ahead.catch_up(lane)?;
                let seen = sys::receive(lane, buffer, libc::MSG_PEEK)?;
                if seen == 0 {
                    self.stop_offering();
                    return Ok(Read::End);
                }
                len = { self.incoming }.follow(buffer.get(..seen).unwrap_or_default());
                if len == 0 {
                    self.announced = sys::receive(lane, &mut [DESCRIPTORS], 0)? == 1;
                    continue;
                }
                if peek {
                    break (len, false);
                }
            }
            let got = self.ahead.read(lane, buffer.get_mut(..len).unwrap_or_default(), begins)?;
            let more = got == buffer.len();
            let bytes = buffer.get_mut(..got).unwrap_or_default();
            if bytes.is_empty() {
                self.stop_offering();
                return Ok(Read::End);
            }
            if self.incoming.follow(bytes) != 0 {
                break (got, more);
            }
            self.announced = true;
            let message = without_first(bytes);
            if self.incoming.follow(message) != 0 {
                break (message.len(), more);
            }
        };
        if self.announced {
            self.announced = peek;
            self.fetch_descriptors(ancillary, flags);
        }
        Ok(Read::Bytes { count, more })
    }

    /// The kernel fills the caller's own room, so a room that is too small or missing has its usual effect.
    #[cold]
    fn fetch_descriptors(&self, ancillary: &mut Ancillary, flags: c_int) {
        let flags = flags & (libc::MSG_PEEK | libc::MSG_CMSG_CLOEXEC);
        (ancillary.filled, ancillary.truncated) =
            match sys::receive_with(self.unix.raw(), &mut [0], ancillary.room, flags) {
                Ok(received) if received.len == 1 => (Some(received.control_len), received.truncated),
                _ => (Some(0), true),
            };
    }

    /// Counts the bytes that can be read, up to a mebibyte. `FIONREAD` would count tokens, and on Linux 6.1
    /// nothing at all.
    pub fn available(&mut self, lane: RawFd) -> Result<usize> {
        self.ahead.catch_up(lane)?;
        let mut buffer = Mapping::<[u8; 1 << 20]>::private()?;
        let seen = sys::receive(lane, &mut *buffer, libc::MSG_PEEK).unwrap_or(0);
        let (mut incoming, mut left, mut total) = (self.incoming, buffer.get(..seen).unwrap_or_default(), 0);
        while !left.is_empty() {
            let count = incoming.follow(left);
            total += count;
            left = left.get(count + 1..).unwrap_or_default();
        }
        Ok(total)
    }
}

/// Moves the bytes down by one, over the first.
fn without_first(bytes: &mut [u8]) -> &[u8] {
    bytes.iter_mut().rev().fold(0, |later, byte| core::mem::replace(byte, later));
    bytes.split_last().map_or(&[], |(_, moved)| moved)
}

#[cfg(test)]
mod tests;
