//! What the bus has for a peer and has not yet written, as pieces that share their bytes with other queues.
//!
//! Descriptors travel with the first byte of their piece, so a write never reaches past a piece that has some.

use busway_core::saved::{Blob, Damaged, Fd, Keep, Kept};
use busway_core::{Backlog, Descriptor, Outgoing};
use busway_shared::wire;
use bytes::{Buf, Bytes};
use serde::{Deserialize, Serialize};
use std::collections::VecDeque;
use std::io::IoSlice;
use std::sync::Arc;

/// The most pieces in one write.
pub const GATHER: usize = 128;

#[derive(Debug)]
struct Piece {
    bytes: Bytes,
    descriptors: Option<Arc<[Descriptor]>>,
    /// Nothing of this piece's message has been written.
    begins: bool,
}

#[derive(Debug, Default)]
pub struct Outbox {
    pieces: VecDeque<Piece>,
    backlog: Backlog,
    written: u64,
    /// The pieces that begin a message.
    messages: usize,
}

/// Its part of the [state](crate::state): the pieces, and how many bytes have ever left.
#[derive(Serialize, Deserialize)]
pub struct SavedOutbox(Vec<(Blob, Vec<Fd>, bool)>, u64);

impl Outbox {
    pub fn save(&self, keep: &mut Keep) -> SavedOutbox {
        let pieces = self.pieces.iter().map(|Piece { bytes, descriptors, begins }| {
            (keep.blob(bytes), keep.fds(descriptors.as_deref().unwrap_or_default()), *begins)
        });
        SavedOutbox(pieces.collect(), self.written)
    }

    pub fn restore(SavedOutbox(pieces, written): SavedOutbox, kept: &mut Kept) -> Result<Self, Damaged> {
        let mut outbox = Self { written, ..Self::default() };
        for (bytes, descriptors, begins) in pieces {
            let bytes = kept.blob(bytes)?;
            outbox.backlog.bytes += bytes.len();
            outbox.backlog.descriptors += descriptors.len();
            outbox.messages += usize::from(begins);
            outbox.pieces.push_back(Piece { bytes, descriptors: kept.attached(descriptors)?, begins });
        }
        Ok(outbox)
    }

    /// On a lane, a token stands in the queue for the descriptors.
    pub fn push(&mut self, message: &Outgoing, on_lane: bool) {
        let mut descriptors = message.descriptors.clone();
        self.backlog.descriptors += descriptors.as_deref().map_or(0, <[_]>::len);
        let token =
            Bytes::from_static(if on_lane && descriptors.is_some() { &[wire::DESCRIPTORS] } else { &[] });
        let parts = [&token, &message.header, &message.body].into_iter().filter(|bytes| !bytes.is_empty());
        for (number, bytes) in parts.enumerate() {
            self.backlog.bytes += bytes.len();
            self.messages += usize::from(number == 0);
            self.pieces.push_back(Piece {
                bytes: bytes.clone(),
                descriptors: descriptors.take(),
                begins: number == 0,
            });
        }
    }

    /// Puts a whole message before all others, none of which may have begun.
    pub fn push_front(&mut self, bytes: Bytes) {
        self.backlog.bytes += bytes.len();
        self.messages += 1;
        self.pieces.push_front(Piece { bytes, descriptors: None, begins: true });
    }

    pub fn is_empty(&self) -> bool {
        self.pieces.is_empty()
    }

    pub fn backlog(&self) -> Backlog {
        self.backlog
    }

    /// How many messages have yet to begin.
    pub fn messages(&self) -> usize {
        self.messages
    }

    /// How many bytes have ever left.
    pub fn written(&self) -> u64 {
        self.written
    }

    /// The descriptors that go with the next byte.
    pub fn descriptors(&self) -> &[Descriptor] {
        self.pieces.front().and_then(|piece| piece.descriptors.as_deref()).unwrap_or_default()
    }

    pub fn descriptors_sent(&mut self) {
        if let Some(sent) = self.pieces.front_mut().and_then(|piece| piece.descriptors.take()) {
            self.backlog.descriptors -= sent.len();
        }
    }

    /// The length of the next message with its token, if none of it has been written.
    pub fn next_whole(&self) -> Option<usize> {
        let first = self.pieces.front().filter(|piece| piece.begins)?;
        let others = self.pieces.iter().skip(1).take_while(|piece| !piece.begins);
        Some(first.bytes.len() + others.map(|piece| piece.bytes.len()).sum::<usize>())
    }

    /// Takes out the messages whose descriptors are still here and `doomed`. They count as having left.
    pub fn extract(&mut self, doomed: impl Fn(&[Descriptor]) -> bool) -> Vec<Bytes> {
        let (mut messages, mut is_doomed) = (Vec::<Vec<u8>>::new(), false);
        self.pieces.retain(|piece| {
            if piece.begins {
                is_doomed = piece.descriptors.as_deref().is_some_and(&doomed);
                messages.extend(is_doomed.then(Vec::new));
            }
            let Some(message) = messages.last_mut().filter(|_| is_doomed) else { return true };
            if !(piece.begins && *piece.bytes == [wire::DESCRIPTORS]) {
                message.extend_from_slice(&piece.bytes);
            }
            self.backlog.descriptors -= piece.descriptors.as_deref().map_or(0, <[_]>::len);
            self.messages -= usize::from(piece.begins);
            self.backlog.bytes -= piece.bytes.len();
            self.written += piece.bytes.len() as u64;
            false
        });
        messages.into_iter().map(Bytes::from).collect()
    }

    /// Calls `write` with up to `limit` of the next bytes, and removes as many as it took. Returns whether it
    /// took all that it was offered.
    pub fn write<E>(
        &mut self,
        limit: usize,
        write: impl FnOnce(&[IoSlice<'_>], &[Descriptor]) -> Result<usize, E>,
    ) -> Result<bool, E> {
        let mut slices = [IoSlice::new(&[]); GATHER];
        let (mut used, mut offered) = (0, 0);
        for (slice, piece) in slices.iter_mut().zip(&self.pieces) {
            if offered == limit || (used > 0 && piece.descriptors.is_some()) {
                break;
            }
            let len = piece.bytes.len().min(limit - offered);
            *slice = IoSlice::new(&piece.bytes[..len]);
            (used, offered) = (used + 1, offered + len);
        }
        let written = write(&slices[..used], self.descriptors())?;
        self.advance(written);
        Ok(written == offered)
    }

    fn advance(&mut self, mut count: usize) {
        if count > 0 {
            self.descriptors_sent();
        }
        self.backlog.bytes -= count;
        self.written += count as u64;
        while let Some(piece) = self.pieces.front_mut().filter(|_| count > 0) {
            let len = piece.bytes.len().min(count);
            piece.bytes.advance(len);
            self.messages -= usize::from(std::mem::take(&mut piece.begins));
            count -= len;
            if piece.bytes.is_empty() {
                self.pieces.pop_front();
            }
        }
        if self.pieces.is_empty() {
            self.pieces.shrink_to(GATHER);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn message(header: &'static str, body: &'static str, descriptors: usize) -> Outgoing {
        let open = |_| std::os::fd::OwnedFd::from(std::fs::File::open("/dev/null").unwrap()).into();
        let descriptors = (descriptors > 0).then(|| (0..descriptors).map(open).collect());
        Outgoing { header: header.into(), body: body.into(), descriptors }
    }

    /// Writes to a socket that takes `room` bytes, and returns them with the number of descriptors.
    fn write(outbox: &mut Outbox, room: usize) -> (Vec<u8>, usize) {
        let mut seen = (Vec::new(), 0);
        let taken = outbox.write(usize::MAX, |slices, descriptors| {
            seen = (
                slices.iter().flat_map(|slice| slice.iter().copied()).take(room).collect(),
                descriptors.len(),
            );
            Ok::<_, ()>(seen.0.len())
        });
        assert!(taken.is_ok());
        seen
    }

    #[test]
    fn descriptors_go_once_and_with_the_first_byte_of_their_message() {
        let mut outbox = Outbox::default();
        for one in [message("a", "b", 0), message("cd", "e", 2), message("f", "", 0)] {
            outbox.push(&one, false);
        }
        assert_eq!(outbox.backlog(), Backlog { bytes: 6, descriptors: 2 });
        assert_eq!(write(&mut outbox, 9), (b"ab".to_vec(), 0));
        assert_eq!(write(&mut outbox, 1), (b"c".to_vec(), 2));
        assert_eq!(write(&mut outbox, 9), (b"def".to_vec(), 0));
        assert_eq!(outbox.backlog(), Backlog::default());
    }

    #[test]
    fn a_whole_message_includes_its_token_and_ends_once_it_is_begun() {
        let mut outbox = Outbox::default();
        outbox.push(&message("ab", "c", 1), true);
        outbox.push(&message("d", "e", 0), true);
        assert_eq!((outbox.next_whole(), outbox.messages()), (Some(4), 2));
        assert_eq!(write(&mut outbox, 1).0, [wire::DESCRIPTORS]);
        assert_eq!((outbox.next_whole(), outbox.messages()), (None, 1));
        write(&mut outbox, 3);
        assert_eq!(outbox.next_whole(), Some(2));
    }

    #[test]
    fn an_extracted_message_takes_its_token_and_descriptors_along_unless_it_is_begun() {
        let mut outbox = Outbox::default();
        for one in [message("a", "b", 2), message("cd", "e", 2), message("f", "g", 0), message("h", "", 1)] {
            outbox.push(&one, true);
        }
        write(&mut outbox, 1);
        assert_eq!(outbox.extract(|descriptors| descriptors.len() == 2), ["cde"]);
        assert_eq!(outbox.backlog(), Backlog { bytes: 6, descriptors: 1 });
        assert_eq!(outbox.messages(), 2);
        assert_eq!(write(&mut outbox, 9), (b"abfg".to_vec(), 0));
    }
}
