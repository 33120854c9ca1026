//! The router: carries a message from its sender's write into its recipients' sockets, or declines.
//!
//! It trusts nothing that the client wrote. Identity is in the socket's storage, and a trailer counts only if
//! it bears the nonce that the router put there.

use crate::resolve;
use crate::write::Write;
use crate::{journal, kernel, maps, multicast, permit, tap};
use busway_shared::frame::{FIXED_LEN, field, kind};
use busway_shared::lane::maps::{Control, Storage};
use busway_shared::lane::{
    Atomic, Cell, Decline, Departure, Duty, Flight, LaneId, NAME_WORDS, Recipients, Ticket,
};
use busway_shared::source::Words;
use busway_shared::validate::{Fault, Summary};
use busway_shared::wire::{MAX_WRITE, TRAILER_LEN};

/// Where the nonce is in a trailer.
const NONCE: usize = 8;

enum Outcome {
    /// Redirect this many bytes to the socket aimed at.
    Deliver(u32),
    /// Serve the multicast's next recipient.
    Fan,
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
        Ok(_) => {}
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
        return finish(write, control, storage, sender);
    }
    Decline::Frame.unless((FIXED_LEN + TRAILER_LEN..=MAX_WRITE).contains(&size))?;
    Decline::Socket.unless(kernel::writer_is_plain(write))?;
    Decline::Memory.unless(write.pull())?;
    let len = size - TRAILER_LEN;
    if write.word(len + NONCE) == storage.identity.nonce {
        // This run on the rest proves that the copy before it was delivered.
        Decline::Frame.unless(sender.flight().is_some_and(Flight::is_multicast))?;
        storage.fanout.served(&storage.search.recipients, write);
    } else {
        match forward(write, len, control, storage, sender)? {
            Outcome::Fan => {}
            outcome => return Ok(outcome),
        }
    }
    multicast::serve(write, &control.multicast, storage).map(Outcome::Deliver)
}

/// The run on the trailer proves that the message before it was delivered.
#[inline(always)]
fn finish(write: Write, control: &Control, storage: &mut Storage, sender: &Cell) -> Result<Outcome, Decline> {
    // Where the first pull did not lift the guard on spliced pages, the trailer cannot be read without another.
    Decline::Memory.unless(write.pull())?;
    Decline::Frame.unless(write.word(NONCE) == storage.identity.nonce)?;
    let flight = sender.flight().ok_or(Decline::Frame)?;
    journal::count_hits(write, &mut storage.search.matched);
    if flight.is_multicast() {
        multicast::finish(write, (flight, sender), &control.multicast, storage);
    } else if flight.arrive(sender, maps::cell(flight.recipient()).ok_or(Decline::Frame)?) {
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
    storage: &mut Storage,
    sender: &Cell,
) -> Result<Outcome, Decline> {
    let Storage {
        identity,
        journal,
        matcher,
        search,
        decision,
        fanout,
        pace,
        copying,
        choice,
        tapping,
        validator,
    } = storage;
    Decline::Frame.unless(len as u64 <= control.max_message.load())?;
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

    // Kept in the storage, or the verifier would follow all that comes after once for each value.
    choice.is_made = false;
    if summary.has(field::DESTINATION) {
        let mut lane = resolve::destination(write, summary, matcher)?;
        if lane == LaneId::SEVERAL {
            lane = resolve::member(write, summary, identity.lane, choice)?;
        }
        Decline::ToSelf.unless(lane != identity.lane)?;
        search.recipients = Recipients::default();
        search.recipients.insert(lane);
    } else {
        Decline::Unusual.unless(summary.kind == kind::SIGNAL)?;
        Decline::Unusual.unless(summary.hash(field::INTERFACE) != control.peer_interface.load())?;
        search.find_subscribers(write, summary, &identity.peer, control, matcher, maps::rule)?;
    }
    let recipients = &search.recipients;
    if !recipients.is_empty() {
        permit::check((write, summary), (sender, recipients), control, (matcher, fanout), decision)?;
    }
    tap::select((write, summary), (&identity.lane, recipients), control, matcher, tapping);

    match recipients.get(0) {
        None => ticket.drop_signal(sender, &control.generation)?,
        Some(_) if recipients.len() > 1 => {
            Decline::Flood.unless(!kernel::writers_switches().is_some_and(|now| pace.is_flood(now)))?;
            let shared = (&control.multicast.token, &control.generation);
            fanout.depart((ticket, sender), recipients, shared, write)?;
            multicast::keep(write, len, &control.multicast, copying);
        }
        Some(lane) => {
            let recipient = maps::cell(lane).ok_or(Decline::Destination)?;
            Decline::Socket.unless(write.aim(lane))?;
            let (sender, recipient) = ((identity.lane, sender), (lane, recipient));
            let unread = || kernel::target_unread(write).inspect(|&bytes| fanout.idle = (bytes == 0).into());
            let departure = Departure { ticket, sender, recipient, duty, serial, len: len as u32 };
            departure.depart(&control.generation, unread, maps::wake_daemon)?;
            if duty == Duty::Call {
                journal::note_call(write, summary, journal);
            }
            if choice.is_made {
                recipient.1.dispatched.add(1);
                control.dispatched.add(1);
            }
        }
    }
    tap::record((write, summary), (recipients, fanout), tapping);

    if recipients.is_empty() {
        write.pop(len as u32);
        return Ok(Outcome::Done);
    }
    write.set_word(len + NONCE, identity.nonce);
    Ok(if recipients.len() > 1 { Outcome::Fan } else { Outcome::Deliver(len as u32) })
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
