//! One write for several recipients. A redirect consumes its bytes, so all but the last get a copy that is pushed in
//! front, and the router runs again on the rest.

use crate::maps;
use crate::write::Write;
use busway_shared::lane::maps::{Copying, Multicast, Storage};
use busway_shared::lane::{Atomic, Cell, Decline, Flight};
use busway_shared::source::{Source, Words, wrap};
use busway_shared::wire::{MAX_WRITE, TRAILER_LEN};

/// The bytes copied in one step.
const STRIDE: usize = 32;

/// A push takes a page at least, so it makes as many copies as fit in one with the original.
const PAGE: usize = 4096;

/// Puts the message where the daemon can find it. Only the token's holder may.
#[inline(always)]
pub fn keep(write: Write, len: usize, kept: &Multicast, copying: &mut Copying) {
    // SAFETY: the words have room for any write, and the message is part of this one.
    unsafe { write.copy_to(kept.words.as_ptr(), len) };
    kept.len.store(len as u64);
    copying.end = write.word(len.wrapping_sub(8));
}

/// Aims at the next recipient, and returns how many bytes to redirect. After a failure the rest are still due.
#[inline(always)]
#[expect(clippy::cast_possible_truncation, reason = "the length is below 32 kB")]
pub fn serve(write: Write, kept: &Multicast, storage: &mut Storage) -> Result<u32, Decline> {
    let (lane, others) = storage.fanout.next(&storage.search.recipients).ok_or(Decline::Frame)?;
    let recipient = maps::cell(lane).ok_or(Decline::Destination)?;
    let len = wrap::<MAX_WRITE>(kept.len.load() as usize);
    if others > 0 && write.size() as usize == len + TRAILER_LEN {
        let copies = (PAGE - TRAILER_LEN).checked_div(len).unwrap_or(0).saturating_sub(1).min(others).max(1);
        Decline::Memory.unless(write.push((copies * len) as u32))?;
        Decline::Memory.unless(fill(write, (len, copies), kept, &mut storage.copying))?;
        // The next run must find one piece. Were it to fail at making one, this delivery would go unproved.
        Decline::Memory.unless(copies == 1 || write.pull())?;
    }
    Decline::Socket.unless(write.aim(lane))?;
    recipient.charge(1, len as u32);
    Ok(len as u32)
}

/// Returns whether all of the pushed piece is set. It would otherwise show a recipient what its page held before.
#[inline(always)]
fn fill(write: Write, (len, copies): (usize, usize), kept: &Multicast, copying: &mut Copying) -> bool {
    // What a copy's last step writes beyond its end, the next copy overwrites.
    let padded = len.next_multiple_of(STRIDE);
    copying.at = 0;
    write.repeat(copying, move |copying| {
        let number = copying.at.checked_div(padded).unwrap_or(0);
        let (start, at) = (number * len, copying.at - number * padded);
        // A word that does not fit in the piece is not stored.
        let copy =
            |at: usize| write.set_word(start + at, kept.words[wrap::<{ MAX_WRITE / 8 }>(at / 8)].load());
        copy(at);
        copy(at + 8);
        copy(at + 16);
        copy(at + 24);
        copying.at += STRIDE;
        copying.at < copies * padded
    });
    write.set_word((copies * len).wrapping_sub(8), copying.end);
    // A piece that cannot be written reads as zeros, and no message begins with those.
    copying.at >= copies * padded && write.word(0) != 0
}

/// Ends a multicast whose last recipient has the message.
#[inline(always)]
pub fn finish(write: Write, (flight, sender): (Flight, &Cell), shared: &Multicast, storage: &mut Storage) {
    storage.fanout.served(&storage.search.recipients, write);
    sender.carried.add(1);
    shared.broadcasts.add(1);
    shared.deliveries.add(storage.search.recipients.len() as u64);
    flight.end_multicast(sender, &shared.token);
}
