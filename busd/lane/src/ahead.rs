//! Answers the small reads of sd-bus and GDBus, two for each message, from one look at all that waits.
//!
//! It only peeks, and takes bytes from the kernel with the read that wants the last one it has seen. So `poll`
//! finds the lane socket readable exactly while the program has something to read.

use super::sys::{self, Errno, RawFd, Result};

/// A dozen usual messages. More gains little, and each read of a longer one copies this much twice.
const ROOM: usize = 4096;

/// After so many looks in a row that found only one message, it looks only once in so many tries.
const VAIN_LOOKS: u32 = 8;

pub struct Ahead {
    /// The first `seen` bytes of the socket's queue, of which the program has been given `given`.
    bytes: [u8; ROOM],
    seen: usize,
    given: usize,
    /// The tries to begin a message since one began among the bytes seen.
    singles: u32,
    is_stopped: bool,
}

impl Ahead {
    pub const START: Self = Self { bytes: [0; _], seen: 0, given: 0, singles: 0, is_stopped: false };

    /// Reads as a plain `recv` does. `begins` says that these are a message's first bytes, and not all of it.
    #[inline]
    pub fn read(&mut self, lane: RawFd, buffer: &mut [u8], begins: bool) -> Result<usize> {
        if begins && self.seen > 0 {
            self.singles = 0;
        } else if begins && !self.is_stopped {
            if self.singles < VAIN_LOOKS || self.singles.is_multiple_of(VAIN_LOOKS) {
                self.seen = sys::receive(lane, &mut self.bytes, libc::MSG_PEEK)?;
            }
            self.singles = self.singles.wrapping_add(1);
        }
        let (given, end) = (self.given, self.given + buffer.len());
        if end < self.seen {
            self.given = end;
            return Ok(self.copy(given, end, buffer));
        }
        let got = match self.bytes.get_mut(..end) {
            _ if given == 0 => sys::receive(lane, buffer, 0)?,
            Some(room) => sys::receive(lane, room, 0).inspect(|&got| _ = self.copy(given, got, buffer))?,
            None => sys::receive_two(lane, self.bytes.get_mut(..given).unwrap_or_default(), buffer)?,
        };
        self.forget(got);
        if (1..=given).contains(&got) { Err(Errno::AGAIN) } else { Ok(got.saturating_sub(given)) }
    }

    /// Takes from the kernel what the program has been given, so that the socket can be read directly.
    #[inline]
    pub fn catch_up(&mut self, lane: RawFd) -> Result<()> {
        if let Some(given @ [_, ..]) = self.bytes.get_mut(..self.given) {
            let got = sys::receive(lane, given, 0)?;
            self.forget(got);
        }
        Ok(())
    }

    /// Looks ahead no more. The first call tells whether there is something to [catch up](Self::catch_up) with.
    pub fn stop(&mut self) -> bool {
        !core::mem::replace(&mut self.is_stopped, true) && self.given > 0
    }

    #[inline]
    fn copy(&self, start: usize, end: usize, buffer: &mut [u8]) -> usize {
        let bytes = self.bytes.get(start..end).unwrap_or_default();
        buffer.iter_mut().zip(bytes).for_each(|(place, byte)| *place = *byte);
        bytes.len()
    }

    /// Notes that the kernel has parted with `count` bytes.
    #[inline]
    fn forget(&mut self, count: usize) {
        self.given = self.given.saturating_sub(count);
        self.seen = self.given;
    }
}
