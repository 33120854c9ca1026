//! The router: carries a message from its sender's write into its recipient's socket, or declines.
//!
//! It trusts nothing that the client wrote. Identity is in the socket's storage, and a trailer counts only if
//! it bears the nonce that the router put there.

use crate::resolve;
use crate::write::Write;
use crate::{journal, kernel, maps, permit};
use busway_shared::frame::{FIXED_LEN, field, kind};
use busway_shared::lane::maps::{Control, Storage};
use busway_shared::lane::{Atomic, Cell, Decline, Departure, Duty, NAME_WORDS, Ticket};
use busway_shared::source::Words;
use busway_shared::validate::{Fault, Summary};
use busway_shared::wire::{MAX_WRITE, TRAILER_LEN};

/// Where the nonce is in a trailer.
const NONCE: usize = 8;

enum Outcome {
    /// Redirect this many bytes to the socket aimed at.
    Deliver(u32),
    Done,
}

#[inline(always)]
pub fn run(write: Write) -> u32 {
    let Some(control) = maps::control() else { return write.discard() };
    // SAFETY: this is the run's only call.
    let Some(storage) = (unsafe { maps::storage(write) }) else {
        control.count_decline(Decline::Socket);
        return write.discard();
    };
    match route(write, control, storage) {
        Ok(Outcome::Deliver(len)) => return write.deliver(len),
        Ok(Outcome::Done) => {}
        Err(reason) => {
            control.count_decline(reason);
            storage.journal.count_decline(reason);
        }
    }
    write.discard()
}

#[inline(always)]
fn route(write: Write, control: &'static Control, storage: &mut Storage) -> Result<Outcome, Decline> {
    let sender = maps::cell(storage.identity.lane).ok_or(Decline::Socket)?;
    let size = write.size() as usize;
    if size == TRAILER_LEN {
        return finish(write, storage, sender);
    }
    Decline::Frame.unless((FIXED_LEN + TRAILER_LEN..=MAX_WRITE).contains(&size))?;
    Decline::Frame.unless((size - TRAILER_LEN) as u64 <= control.max_message.load())?;
    Decline::Socket.unless(kernel::writer_is_plain(write))?;
    Decline::Memory.unless(write.pull())?;
    forward(write, size - TRAILER_LEN, control, storage, sender)
}

/// The run on the trailer proves that the message before it was delivered.
#[inline(always)]
fn finish(write: Write, storage: &mut Storage, sender: &Cell) -> Result<Outcome, Decline> {
    // Where the first pull did not lift the guard on spliced pages, the trailer cannot be read without another.
    Decline::Memory.unless(write.pull())?;
    Decline::Frame.unless(write.word(NONCE) == storage.identity.nonce)?;
    let flight = sender.flight().ok_or(Decline::Frame)?;
    let recipient = maps::cell(flight.recipient()).ok_or(Decline::Frame)?;
    journal::count_hits(write, &mut storage.search.matched);
    if flight.arrive(sender, recipient) {
        maps::wake_daemon();
    }
    Ok(Outcome::Done)
}

#[inline(always)]
#[expect(clippy::cast_possible_truncation, reason = "the length is below 32 kB")]
fn forward(
    write: Write,
    len: usize,
    control: &'static Control,
    Storage { identity, journal, matcher, search, decision, validator }: &mut Storage,
    sender: &Cell,
) -> Result<Outcome, Decline> {
    let ticket = Ticket::take(sender, identity.epoch, write.word(len), &control.generation)?;
    // Only with a ticket: until then they may be those of another thread's flight.
    search.matched.clear();
    Decline::Monitor.unless(control.watchers.load() == 0)?;
    let summary = validator.check_in(write, len, control.seed.load()).map_err(|fault| match fault {
        Fault::Budget => Decline::Budget,
        Fault::Length => Decline::Frame,
        _ => Decline::Invalid,
    })?;
    Decline::UnknownField.unless(!summary.has_unknown_fields)?;
    Decline::Descriptors.unless(summary.unix_fds == 0)?;
    Decline::Sender.unless(names_its_sender(write, summary, sender))?;
    let (duty, serial) = Duty::of(summary)?;

    let lane = if summary.has(field::DESTINATION) {
        let lane = resolve::destination(write, summary, matcher)?;
        Decline::ToSelf.unless(lane != identity.lane)?;
        lane
    } else {
        Decline::Unusual.unless(summary.kind == kind::SIGNAL)?;
        Decline::Unusual.unless(summary.hash(field::INTERFACE) != control.peer_interface.load())?;
        let Some(lane) = search.subscriber(write, summary, &identity.peer, control, matcher, maps::rule)?
        else {
            ticket.drop_signal(sender, &control.generation)?;
            write.pop(len as u32);
            return Ok(Outcome::Done);
        };
        lane
    };

    let recipient = maps::cell(lane).ok_or(Decline::Destination)?;
    permit::check(write, summary, (sender, recipient), control, matcher, decision)?;
    Decline::Socket.unless(write.aim(lane))?;
    let departure = Departure {
        ticket,
        sender: (identity.lane, sender),
        recipient: (lane, recipient),
        duty,
        serial,
        len: len as u32,
    };
    departure.depart(&control.generation, || kernel::target_unread(write), maps::wake_daemon)?;
    if duty == Duty::Call {
        journal::note_call(write, summary, journal);
    }
    write.set_word(len + NONCE, identity.nonce);
    Ok(Outcome::Deliver(len as u32))
}

#[inline(always)]
fn names_its_sender(write: Write, summary: &Summary, sender: &Cell) -> bool {
    let Some(name) = summary.field(field::SENDER) else { return false };
    // A field begins at a multiple of eight and so does its text. After the NUL, validation has seen zero
    // padding up to the next multiple, as in the cell.
    let same = |number: usize| {
        number * 8 > name.size() || write.word(name.start() + number * 8) == sender.name[number].load()
    };
    const { assert!(NAME_WORDS == 3) };
    name.size() < NAME_WORDS * 8 && same(0) && same(1) && same(2)
}
