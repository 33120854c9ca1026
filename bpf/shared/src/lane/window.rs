//! Windows: how many unread messages a recipient's socket may hold.
//!
//! A redirect has no back-pressure, and what a queued message pins is not its length but the whole block of
//! pages that the sender's kernel cut it from. So a window counts messages. The kernel tells only how many
//! bytes are unread, and the ledger turns that into an upper bound: it counts messages in an older and a newer
//! batch, and forgets the older once the unread bytes all fit in the newer.

use super::atomic::Atomic;
use super::cell::Cell;

/// The most kernel memory that one message in a window pins: a block of 32 kB, and its `sk_msg`.
pub const PINNED_PER_MESSAGE: u64 = 33 * 1024;

/// The ledger's parts, above the newer batch's bytes.
const NEWER: u32 = 32;
const OLDER: u32 = 48;

impl<W: Atomic> Cell<W> {
    /// Whether the window has room for `messages` more. `own_marks` is 1 for the router and 0 for the daemon.
    /// `unread` reads the socket's count of bytes, or fails.
    #[inline(always)]
    pub fn has_room(&self, messages: u64, own_marks: u64, unread: impl FnOnce() -> Option<u64>) -> bool {
        let mut ledger = self.ledger.load();
        // Another's message may be in the ledger and not yet in the socket, and would hide older ones.
        let alone = self.marks.load() == own_marks;
        let Some(unread) = unread() else { return false };
        if unread == 0 || (alone && unread <= ledger & 0xffff_ffff) {
            let aged = if unread == 0 { 0 } else { (ledger >> NEWER) << OLDER };
            if aged == ledger || self.ledger.replace(ledger, aged) {
                ledger = aged;
            }
        }
        (ledger >> OLDER) + (ledger >> NEWER & 0xffff) + messages <= self.window.load()
    }

    /// Enters a redirect in the ledger. Senders that found room at the same moment overfill it by one each.
    #[inline(always)]
    pub fn charge(&self, messages: u64, bytes: u32) {
        self.ledger.add(messages << NEWER | u64::from(bytes));
    }
}
