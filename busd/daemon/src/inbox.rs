//! What a peer has written and the bus has not yet dealt with, cut into messages.
//!
//! Memory follows the bytes that arrived, never a length that a header claims.

use crate::sys;
use busway_core::Descriptor;
use busway_core::saved::{Damaged, Fd, Keep, Kept};
use busway_shared::frame::Frame;
use busway_shared::mailbox::Mailbox;
use busway_shared::validate::Fault;
use bytes::{Buf, Bytes, BytesMut};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};
use std::collections::VecDeque;
use std::os::fd::AsFd;

/// How much of one peer's short messages is dealt with before the others get their turn.
const BATCH: usize = 64 * 1024;
/// How much of a longer message is read in one turn.
pub const SCRATCH_LEN: usize = 256 * 1024;
const _: () = assert!(SCRATCH_LEN >= size_of::<Mailbox>());

#[derive(Debug, thiserror::Error)]
pub enum InputError {
    #[error("it sent an invalid message: {0}")]
    Frame(Fault),
    #[error("it sent a message of {0} bytes, and max_message_size is {1}; raise that <limit> to allow it")]
    TooLong(usize, usize),
    #[error("it sent more than the {0} descriptors of max_message_unix_fds; raise that <limit> to allow it")]
    Descriptors(usize),
    #[error("it sent urgent data, which D-Bus has no use for")]
    Urgent,
}

/// What is left in the socket after a read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rest {
    Nothing,
    Perhaps,
    /// The peer has hung up, and the framer has yet to see its last bytes.
    Unparsed,
    End,
}

#[derive(Debug, Default)]
pub struct Inbox {
    pub bytes: BytesMut,
    pub descriptors: VecDeque<Descriptor>,
    received: u64,
    /// The messages that begin before this many bytes have lost their descriptors.
    stripped: u64,
    /// The buffer is what one read brought, and nothing has been taken out of it.
    is_fresh: bool,
}

/// Its part of the [state](crate::state).
#[derive(Serialize, Deserialize)]
pub struct SavedInbox {
    bytes: BytesMut,
    descriptors: Vec<Fd>,
    received: u64,
    stripped: u64,
}

impl Inbox {
    pub fn save(&self, keep: &mut Keep) -> SavedInbox {
        let descriptors = self.descriptors.iter().map(|descriptor| keep.fd(descriptor)).collect();
        SavedInbox {
            bytes: self.bytes.clone(),
            descriptors,
            received: self.received,
            stripped: self.stripped,
        }
    }

    pub fn restore(saved: SavedInbox, kept: &mut Kept) -> Result<Self, Damaged> {
        let descriptors = kept.fds(&saved.descriptors)?.into_iter().map(crate::closing::received).collect();
        Ok(Self {
            bytes: saved.bytes,
            descriptors,
            received: saved.received,
            stripped: saved.stripped,
            is_fresh: false,
        })
    }

    /// Reads one turn's share. Short messages come through a buffer that all peers share.
    pub fn fill(
        &mut self,
        socket: impl AsFd,
        scratch: &mut [u8],
        max_descriptors: usize,
    ) -> Result<Rest, InputError> {
        let mut share = SCRATCH_LEN;
        if self.missing() == 0 {
            let rest = self.read(BATCH, max_descriptors, |inbox| {
                let (count, is_whole) =
                    sys::receive_some(&socket, &mut scratch[..BATCH], &mut inbox.descriptors)?;
                inbox.is_fresh = inbox.bytes.capacity() == 0;
                inbox.bytes.extend_from_slice(&scratch[..count]);
                Ok((count, is_whole))
            })?;
            if rest != Rest::Perhaps || self.missing() == 0 {
                return Ok(rest);
            }
            share -= BATCH;
        }
        // Asking for one byte too many tells whether the socket is empty.
        let room = share.min(self.missing() + 1);
        self.bytes.reserve(room);
        self.read(room, max_descriptors, |inbox| {
            sys::receive_more(socket, (&mut inbox.bytes, room), &mut inbox.descriptors)
        })
    }

    /// What a message lacks of which a whole batch has come.
    fn missing(&self) -> usize {
        let len = self.frame().and_then(Result::ok).map_or(0, |frame| frame.len);
        if self.bytes.len() < BATCH { 0 } else { len.saturating_sub(self.bytes.len()) }
    }

    /// `receive` adds up to `room` bytes with their descriptors, and says whether those all came.
    fn read(
        &mut self,
        room: usize,
        max_descriptors: usize,
        receive: impl FnOnce(&mut Self) -> rustix::io::Result<(usize, bool)>,
    ) -> Result<Rest, InputError> {
        let held = self.descriptors.len();
        // No whole message is waiting, so these all belong to the next one.
        if held > max_descriptors {
            return Err(InputError::Descriptors(max_descriptors));
        }
        let (count, is_whole) = match receive(self) {
            Ok(received @ (1.., _)) => received,
            Err(Errno::AGAIN) => return Ok(Rest::Nothing),
            Err(Errno::INTR | Errno::NOMEM | Errno::NOBUFS) => return Ok(Rest::Perhaps),
            Ok(_) | Err(_) => return Ok(Rest::End),
        };
        self.received += count as u64;
        let new = self.descriptors.len() - held;
        if new > max_descriptors {
            return Err(InputError::Descriptors(max_descriptors));
        }
        if !is_whole {
            self.strip();
        }
        // A read stops early only at the end of the queue, behind descriptors, or before urgent data, which the
        // peer's task sees to.
        Ok(if count < room && new == 0 && is_whole { Rest::Nothing } else { Rest::Perhaps })
    }

    pub fn append(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
        self.received += bytes.len() as u64;
    }

    /// Closes the descriptors of all messages that have begun. Which are whose is known only once those are complete.
    pub fn strip(&mut self) {
        self.descriptors.clear();
        self.stripped = self.received;
    }

    /// Whether the next message has lost its descriptors, if it had any. Those that are here belong to later ones.
    pub fn is_stripped(&self) -> bool {
        self.consumed() < self.stripped
    }

    /// How many of the peer's bytes have been taken out.
    pub fn consumed(&self) -> u64 {
        self.received - self.bytes.len() as u64
    }

    pub fn has_message(&self) -> bool {
        matches!(self.frame(), Some(Ok(frame)) if frame.len <= self.bytes.len())
    }

    /// Takes out the next message, if all of it is there. One that will be too long is refused at its header.
    pub fn next_message(&mut self, max_len: usize) -> Result<Option<Bytes>, InputError> {
        let Some(Frame { len, .. }) = self.frame().transpose()? else { return Ok(None) };
        if len > max_len {
            return Err(InputError::TooLong(len, max_len));
        }
        if self.bytes.len() < len {
            return Ok(None);
        }
        // A message may wait long in a queue, and must not pin much more than itself.
        let is_alone = std::mem::take(&mut self.is_fresh) && self.bytes.capacity() == len;
        let message = if len < BATCH && !is_alone {
            let copy = Bytes::copy_from_slice(&self.bytes[..len]);
            self.bytes.advance(len);
            copy
        } else {
            let rest = BytesMut::from(&self.bytes[len..]);
            self.bytes.truncate(len);
            std::mem::replace(&mut self.bytes, rest).freeze()
        };
        if self.bytes.is_empty() {
            self.bytes = BytesMut::new();
        }
        Ok(Some(message))
    }

    fn frame(&self) -> Option<Result<Frame, InputError>> {
        Some(Frame::parse(self.bytes.first_chunk()?).map_err(|bad| InputError::Frame(bad.into())))
    }
}
