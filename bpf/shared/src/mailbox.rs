//! A network peer's mailbox: the framer puts its messages together there, and the daemon takes them out.
//!
//! Every byte that has left the socket is in the mailbox, or was part of a signal that nobody wanted. So the framer
//! can step aside between any two pieces, and the daemon goes on reading the socket where the mailbox ends.
//!
//! The socket's lock keeps the framer's runs apart. Only the daemon runs beside them.

use crate::frame::{FIXED_LEN, Frame};
use crate::lane::maps::Search;
use crate::lane::{Atomic, Word};
use crate::rule::Matcher;
use crate::source::Words;
use crate::validate::Validator;

pub const MAILBOXES: usize = 128;

/// In place of a mailbox's number: the socket's parser has stepped aside. Later versions of the daemon read this too.
pub const STOPPED: u32 = u32::MAX;

/// The bytes that one holds, and so the longest message that is framed.
pub const CAPACITY: usize = 128 * 1024;

/// The most that is taken from the socket at once. The kernel refuses a piece above the receive buffer, which is
/// never smaller than this.
pub const PIECE: usize = 2048;

/// Why the framer has left a socket to the daemon.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Aside {
    /// The next message does not fit: it is long, or the daemon is behind.
    NoRoom = 1,
    /// Its header is no message's, or claims more than `max_message_size`.
    Refused,
    Unreadable,
}

/// The framer's scratch space for one mailbox. All zeros is a valid state.
#[derive(Clone, Debug)]
#[repr(C)]
pub struct Scratch {
    pub matcher: Matcher,
    pub search: Search,
    pub validator: Validator,
}

#[derive(Debug)]
#[repr(C)]
pub struct Mailbox {
    /// The peer's number, or 0 until it has said Hello.
    pub sender: Word,
    /// The bytes of whole messages that the framer has passed, and that the daemon has dealt with.
    passed: Word,
    dealt: Word,
    /// What `passed` was when `bytes` was last begun afresh.
    origin: Word,
    /// The message behind those: its length, or 0 until its fixed header is complete, and how much of it is here.
    len: Word,
    have: Word,
    /// The bytes that the parser has copied and the verdict has yet to accept.
    piece: Word,
    aside: Word,
    /// Not 0 while the bell holds this mailbox's number, so that the bell cannot overflow.
    pub rung: Word,
    /// Totals of all the peers that have had this mailbox.
    pub framed: Word,
    pub dropped: Word,
    /// The verifier does not know that a piece ends within the capacity.
    pub bytes: [Word; (CAPACITY + PIECE) / 8],
}

/// The framer's side.
#[expect(clippy::cast_possible_truncation, reason = "lengths are within the capacity")]
impl Mailbox {
    /// Takes the next piece, which ends no later than its message, and returns its length. `copy(to, count)` copies
    /// from the `available` bytes into `bytes`.
    #[inline(always)]
    pub fn parse(
        &self,
        bytes: impl Words,
        available: usize,
        max_message: u64,
        copy: impl Fn(usize, usize) -> bool,
    ) -> Option<usize> {
        if self.aside.load() != 0 {
            return None;
        }
        let outcome = self.next_piece(bytes, available, max_message, copy);
        match outcome {
            Ok(piece) => self.piece.store(piece as u64),
            Err(reason) => self.aside.store(reason as u64),
        }
        outcome.ok()
    }

    #[inline(always)]
    fn next_piece(
        &self,
        bytes: impl Words,
        available: usize,
        max_message: u64,
        copy: impl Fn(usize, usize) -> bool,
    ) -> Result<usize, Aside> {
        let (passed, have, mut len) =
            (self.passed.load(), self.have.load() as usize, self.len.load() as usize);
        if have == 0 && self.dealt.load() == passed {
            self.origin.store(passed);
        }
        let start = (passed - self.origin.load()) as usize;
        let fits = |len| if start + len <= CAPACITY { Ok(()) } else { Err(Aside::NoRoom) };
        let take = |end: usize| {
            let count = (end - have).min(available).min(PIECE);
            if copy(start + have, count) { Ok(count) } else { Err(Aside::Unreadable) }
        };
        if len == 0 {
            fits(FIXED_LEN)?;
            let count = take(FIXED_LEN)?;
            if have + count < FIXED_LEN {
                return Ok(count);
            }
            let (first, second) = (bytes.word(start), bytes.word(start + 8));
            let frame = Frame::new(first as u8, (first >> 32) as u32, (second >> 32) as u32);
            len = frame.ok().filter(|frame| frame.len as u64 <= max_message).ok_or(Aside::Refused)?.len;
            fits(len)?;
            self.len.store(len as u64);
        }
        take(len)
    }

    /// Accepts the parser's piece. If that completes a message, it is dropped or passed. Returns whether it was passed.
    ///
    /// `is_unwanted` is given the length of a message at the start of `bytes`. One lies there only if the daemon had
    /// dealt with all before it, so no AddMatch of this peer's is still waiting.
    #[inline(always)]
    pub fn judge(&self, is_unwanted: impl FnOnce(usize) -> bool) -> bool {
        let (have, len) = (self.have.load() + self.piece.load(), self.len.load());
        self.piece.store(0);
        if len == 0 || have < len {
            self.have.store(have);
            return false;
        }
        self.have.store(0);
        self.len.store(0);
        self.framed.add(1);
        if self.origin.load() == self.passed.load() && is_unwanted(len as usize) {
            self.dropped.add(1);
            return false;
        }
        self.passed.add(len);
        true
    }
}

/// The daemon's side.
#[expect(clippy::cast_possible_truncation, reason = "lengths are within the capacity")]
impl Mailbox {
    /// Empties it for a socket that is not under the framer yet, and stands at the start of a message.
    pub fn clear(&self) {
        for word in [&self.passed, &self.dealt, &self.origin, &self.len, &self.have, &self.piece, &self.aside]
        {
            word.store(0);
        }
    }

    pub fn aside(&self) -> Option<Aside> {
        let reason = self.aside.load();
        [Aside::NoRoom, Aside::Refused, Aside::Unreadable].into_iter().find(|&known| known as u64 == reason)
    }

    pub fn has_messages(&self) -> bool {
        self.passed.load() != self.dealt.load()
    }

    /// The whole messages that the daemon has not dealt with, copied into `buffer`, which is as long as `bytes`.
    pub fn messages<'a>(&self, buffer: &'a mut [u8]) -> &'a [u8] {
        self.copy(self.passed.load(), buffer)
    }

    /// The same, and the beginning of the next message. The framer must have stepped aside, and its last run have
    /// ended. `None` if the kernel kept a piece from the verdict, as it does one with urgent data.
    pub fn everything<'a>(&self, buffer: &'a mut [u8]) -> Option<&'a [u8]> {
        (self.piece.load() == 0).then(|| self.copy(self.passed.load() + self.have.load(), buffer))
    }

    /// Has the parser step aside at its next piece.
    pub fn close(&self) {
        self.aside.replace(0, Aside::NoRoom as u64);
    }

    /// Gives back the room of this many bytes, whose messages have had all their effects.
    pub fn dealt_with(&self, count: usize) {
        self.dealt.add(count as u64);
    }

    fn copy<'a>(&self, end: u64, buffer: &'a mut [u8]) -> &'a [u8] {
        let dealt = self.dealt.load();
        if end == dealt {
            return &[];
        }
        // It stays as it is while anything is left to deal with.
        let origin = self.origin.load();
        let (start, end) = ((dealt - origin) as usize, (end - origin) as usize);
        let words = start / 8..end.div_ceil(8);
        for (chunk, word) in buffer.as_chunks_mut().0[words.clone()].iter_mut().zip(&self.bytes[words]) {
            *chunk = word.load().to_ne_bytes();
        }
        &buffer[start..end]
    }
}

/// An empty one, as in a new map.
#[cfg(not(target_arch = "bpf"))]
impl Default for Mailbox {
    fn default() -> Self {
        let zero = Word::default;
        Self {
            sender: zero(),
            passed: zero(),
            dealt: zero(),
            origin: zero(),
            len: zero(),
            have: zero(),
            piece: zero(),
            aside: zero(),
            rung: zero(),
            framed: zero(),
            dropped: zero(),
            bytes: core::array::from_fn(|_| zero()),
        }
    }
}
