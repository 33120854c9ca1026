//! A message's flight: the router's half of the protocol, and the daemon's repair of a redirect that failed.
//!
//! The redirect happens after the program returns, so a flight spans two runs: [`Departure::depart`] on the
//! message, and [`Flight::arrive`] on its trailer. In between, the sender's cell records what must be undone.

use super::atomic::{Atomic, Word};
use super::cell::{CLOSED, Cell, DUE, LaneId};
use super::decline::Decline;
use crate::frame::{flag, kind};
use crate::validate::Summary;

/// Counts changes of the names and rules, twice each: it is odd while one is under way.
#[derive(Debug, Default)]
#[repr(transparent)]
pub struct Generation<W = Word>(W);

impl<W: Atomic> Generation<W> {
    /// The count, unless a change is under way.
    #[inline(always)]
    pub fn settled(&self) -> Option<u64> {
        Some(self.0.load()).filter(|count| count.is_multiple_of(2))
    }

    pub fn begin_change(&self) {
        self.0.add(1);
    }

    /// Every peer that is told of the change must be held first, or a message that follows from the new tables
    /// could overtake the news.
    pub fn end_change(&self) {
        self.0.add(1);
    }
}

/// What a message does to a reply slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Duty {
    None = 1,
    Call = 2,
    Reply = 3,
}

impl Duty {
    /// What a message does to the reply slot of which serial.
    #[inline(always)]
    pub fn of(summary: &Summary) -> Result<(Self, u32), Decline> {
        match summary.kind {
            kind::RETURN | kind::ERROR => Ok((Self::Reply, summary.reply_serial)),
            _ if summary.reply_serial != 0 => Err(Decline::Unusual),
            kind::CALL if summary.flags & flag::NO_REPLY_EXPECTED == 0 => Ok((Self::Call, summary.serial)),
            kind::CALL | kind::SIGNAL => Ok((Self::None, 0)),
            _ => Err(Decline::Unusual),
        }
    }
}

/// A flight word holds, from the top: the lane's epoch, a count of its flights, the duty, and the recipient.
/// The duty is 0 while nothing is in flight.
const EPOCH: u32 = 40;
const COUNT: u32 = 16;
const DUTY: u32 = 14;
const COUNT_BITS: u64 = (1 << EPOCH) - (1 << COUNT);
const UNDER_WAY: u64 = (1 << COUNT) - 1;

/// What the router read of a sender before its first look-up. A message leaves only if all of it still holds.
#[derive(Clone, Copy, Debug)]
pub struct Ticket {
    idle: u64,
    turn: u64,
    generation: u64,
}

impl Ticket {
    /// `epoch` is from the socket's storage, and `turn` from the trailer.
    #[inline(always)]
    pub fn take<W: Atomic>(
        sender: &Cell<W>,
        epoch: u64,
        turn: u64,
        tables: &Generation<W>,
    ) -> Result<Self, Decline> {
        let idle = sender.flight.load();
        Decline::Socket.unless(idle >> EPOCH == epoch)?;
        Decline::Busy.unless(idle & UNDER_WAY == 0)?;
        Decline::Turn.unless(turn != CLOSED && sender.turn.load() == turn)?;
        sender.barrier();
        let generation = tables.0.load();
        sender.barrier();
        Decline::Tables.unless(generation.is_multiple_of(2))?;
        Ok(Self { idle, turn, generation })
    }

    /// Records a flight in the sender's cell, before its first mark.
    #[inline(always)]
    pub(super) fn begin<W: Atomic>(
        self,
        sender: &Cell<W>,
        duty: Duty,
        to: LaneId,
    ) -> Result<Flight, Decline> {
        let count = self.idle.wrapping_add(1 << COUNT) & COUNT_BITS;
        let flight = self.idle & !COUNT_BITS | count | (duty as u64) << DUTY | u64::from(to.0);
        Decline::Socket.unless(sender.flight.replace(self.idle, flight)).map(|()| Flight(flight))
    }

    /// Checks that all still holds, once the recipients are marked and their holds are read.
    #[inline(always)]
    pub(super) fn confirm<W: Atomic>(self, sender: &Cell<W>, tables: &Generation<W>) -> Result<(), Decline> {
        sender.barrier();
        Decline::Tables.unless(tables.0.load() == self.generation)?;
        Decline::Turn.unless(sender.turn.load() == self.turn)
    }

    /// Counts a signal that no rule matched, unless the rules have changed meanwhile.
    #[inline(always)]
    pub fn drop_signal<W: Atomic>(self, sender: &Cell<W>, tables: &Generation<W>) -> Result<(), Decline> {
        sender.barrier();
        Decline::Tables.unless(tables.0.load() == self.generation)?;
        sender.carried.add(1);
        Ok(())
    }
}

/// A valid message whose one recipient is known.
pub struct Departure<'a, W = Word> {
    pub ticket: Ticket,
    pub sender: (LaneId, &'a Cell<W>),
    pub recipient: (LaneId, &'a Cell<W>),
    pub duty: Duty,
    /// The serial of the call, for a call or its reply.
    pub serial: u32,
    pub len: u32,
}

impl<W: Atomic> Departure<'_, W> {
    /// Marks the recipient, and checks that the message may go. After `Ok` it must be redirected.
    ///
    /// `unread` reads the bytes in the recipient's socket, and `wake` wakes the daemon.
    #[inline(always)]
    pub fn depart(
        self,
        tables: &Generation<W>,
        unread: impl FnOnce() -> Option<u64>,
        wake: impl FnOnce(),
    ) -> Result<(), Decline> {
        let ((_, sender), (lane, recipient)) = (self.sender, self.recipient);
        // Not needed for order, but a mark on a held recipient would delay the daemon and then wake it.
        Decline::Held.unless(recipient.hold.load() == 0)?;

        let flight = self.ticket.begin(sender, self.duty, lane)?;
        let is_due = recipient.marks.add(1) >= DUE;

        let cleared = Decline::Multicast.unless(!is_due).and_then(|()| self.clear(tables, unread));
        if cleared.is_err() && flight.end(sender, recipient) {
            wake();
        }
        cleared
    }

    /// The checks that count only once the mark is set.
    #[inline(always)]
    fn clear(&self, tables: &Generation<W>, unread: impl FnOnce() -> Option<u64>) -> Result<(), Decline> {
        let ((own_lane, sender), (_, recipient)) = (self.sender, self.recipient);
        Decline::Held.unless(recipient.hold.load() == 0)?;
        self.ticket.confirm(sender, tables)?;
        Decline::Window.unless(recipient.has_room(1, 1, unread))?;
        Decline::ReplySlot.unless(match self.duty {
            Duty::None => true,
            Duty::Call => sender.fill(self.serial, self.recipient),
            Duty::Reply => recipient.claim(self.serial, own_lane),
        })?;
        sender.flight_serial.store(self.serial.into());
        recipient.charge(1, self.len);
        Ok(())
    }
}

/// A redirect that has begun and is not known to have ended. Two flights of one sender never compare equal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Flight(u64);

impl Flight {
    #[inline(always)]
    pub fn recipient(self) -> LaneId {
        LaneId::unpack(self.0)
    }

    #[inline(always)]
    fn is(self, duty: Duty) -> bool {
        self.0 >> DUTY & 3 == duty as u64
    }

    /// Records that the message is in the recipient's socket. Returns whether the daemon must be woken.
    #[inline(always)]
    pub fn arrive<W: Atomic>(self, sender: &Cell<W>, recipient: &Cell<W>) -> bool {
        if self.is(Duty::Reply) {
            recipient.answered(sender.serial_in_flight(), sender);
        }
        sender.carried.add(1);
        self.end(sender, recipient)
    }

    /// Undoes a flight whose redirect failed, which also freed the trailer. The daemon knows that it did if it
    /// sees the same flight before and after a moment at which no system call was inside the sender's socket.
    pub fn abort<W: Atomic>(self, (own_lane, sender): (LaneId, &Cell<W>), recipient: &Cell<W>) {
        if self.is(Duty::Call) {
            sender.take(sender.serial_in_flight(), (self.recipient(), recipient));
        } else if self.is(Duty::Reply) {
            recipient.unclaim(sender.serial_in_flight(), own_lane);
        }
        recipient.discount_bytes();
        self.end(sender, recipient);
    }

    #[inline(always)]
    fn end<W: Atomic>(self, sender: &Cell<W>, recipient: &Cell<W>) -> bool {
        let wake = recipient.unmark(1);
        self.land(sender);
        wake
    }

    #[inline(always)]
    pub(super) fn land<W: Atomic>(self, sender: &Cell<W>) {
        sender.flight.store(self.0 & !UNDER_WAY);
    }

    /// Whether it has yet to reach the peer on this lane.
    pub fn aims_at<W: Atomic>(self, (lane, cell): (LaneId, &Cell<W>)) -> bool {
        self.recipient() == lane || self.is_multicast() && cell.is_due()
    }
}

impl<W: Atomic> Cell<W> {
    /// This peer's message in flight.
    #[inline(always)]
    pub fn flight(&self) -> Option<Flight> {
        let word = self.flight.load();
        if word & UNDER_WAY == 0 { None } else { Some(Flight(word)) }
    }

    /// Ends the epoch of a closed peer, so that its socket can never again act on this cell. Fails while a
    /// flight is under way.
    pub fn evict(&self) -> bool {
        let idle = self.flight.load() & !UNDER_WAY;
        self.flight.replace(idle, idle.wrapping_add(1 << EPOCH))
    }

    pub(super) fn epoch(&self) -> u64 {
        self.flight.load() >> EPOCH
    }

    #[inline(always)]
    #[expect(clippy::cast_possible_truncation, reason = "stored from a u32")]
    fn serial_in_flight(&self) -> u32 {
        self.flight_serial.load() as u32
    }

    /// Keeps the loads before it ahead of those after it. BPF has no fence, but any change is one.
    #[inline(always)]
    fn barrier(&self) {
        self.carried.add(0);
    }
}
