//! Windows: how many unread messages a recipient's socket may hold.
//!
//! A redirect has no back-pressure, and what a queued message pins is not its length but the whole block of
//! pages that the sender's kernel cut it from. So a window counts messages. The kernel tells only how many
//! bytes are unread, and the ledger turns that into an upper bound: it counts messages in an older and a newer
//! batch, and forgets the older once the unread bytes all fit in the newer.

use super::atomic::Atomic;
use super::cell::{Cell, LANES};
use crate::wire::MAX_WRITE;

/// The most kernel memory that one message in a window pins: a block of 32 kB, and its `sk_msg`.
pub const PINNED_PER_MESSAGE: u64 = 33 * 1024;

/// A ledger holds, from the top: how often it has aged, the two batches' messages, and the newer batch's bytes.
/// Without the age, a sender that was preempted could empty a ledger that has since filled up the same way.
const AGE: u32 = 54;
const OLDER: u32 = 41;
const NEWER: u32 = 28;
const BATCH: u64 = (1 << (OLDER - NEWER)) - 1;
const BYTES: u64 = (1 << NEWER) - 1;
const CONTENTS: u64 = (1 << AGE) - 1;

/// The widest window that fits in a ledger when every lane overfills it at once.
pub(super) const MAX_WINDOW: u16 = 2048;

const _: () = assert!(MAX_WINDOW as u64 + LANES as u64 <= BATCH && BATCH * MAX_WRITE as u64 <= BYTES);

/// The most blocks that the daemon fills in one write.
const LONGEST_PIECE: u64 = 8;

/// How many messages a write of the daemon counts as: it may begin and end inside a block.
#[inline(always)]
pub fn blocks_of(len: u32) -> u64 {
    u64::from(len).div_ceil(MAX_WRITE as u64) + 1
}

impl<W: Atomic> Cell<W> {
    /// How much the daemon should write at once to a peer that it holds. Each write wakes the reader.
    pub fn piece_len(&self) -> usize {
        let (unread, window) = self.window();
        window.saturating_sub(unread + 1).clamp(1, LONGEST_PIECE) as usize * MAX_WRITE
    }

    /// Whether the window has room for `messages` more. `own_marks` is the router's mark, or 0 for the daemon.
    /// `unread` reads the socket's count of bytes, or fails.
    #[inline(always)]
    pub fn has_room(&self, messages: u64, own_marks: u64, unread: impl FnOnce() -> Option<u64>) -> bool {
        let mut ledger = self.ledger.load();
        // Another's message may be in the ledger and not yet in the socket, and would hide older ones.
        let alone = self.marks.load() == own_marks;
        let Some(unread) = unread() else { return false };
        if ledger & CONTENTS != 0 && (unread == 0 || (alone && unread <= ledger & BYTES)) {
            let older = if unread == 0 { 0 } else { ledger >> NEWER & BATCH };
            let aged = (ledger | CONTENTS).wrapping_add(1) | older << OLDER;
            if self.ledger.replace(ledger, aged) {
                ledger = aged;
            }
        }
        (ledger >> OLDER & BATCH) + (ledger >> NEWER & BATCH) + messages <= self.window.load()
    }

    /// Enters a redirect in the ledger. Each further sender that races for the window can overfill it by two: one
    /// message that was on its way when the ledger was emptied, and one that found the last room as well.
    #[inline(always)]
    pub fn charge(&self, messages: u64, bytes: u32) {
        self.ledger.add(messages << NEWER | u64::from(bytes));
    }

    /// The most messages that can be unread, as far as the ledger knows, and the window.
    #[inline(always)]
    pub fn window(&self) -> (u64, u64) {
        let ledger = self.ledger.load();
        ((ledger >> OLDER & BATCH) + (ledger >> NEWER & BATCH), self.window.load())
    }

    /// Forgets the newer batch's bytes after a redirect has failed. Bytes that never arrived would pass for read,
    /// and the older batch with them; too few only make the ledger age later.
    pub fn discount_bytes(&self) {
        loop {
            let ledger = self.ledger.load();
            if self.ledger.replace(ledger, ledger & !BYTES) {
                return;
            }
        }
    }
}
