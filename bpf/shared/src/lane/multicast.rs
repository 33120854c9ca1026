//! A flight to several recipients: the router's half, and the daemon's repair of one that failed half-way.
//!
//! It holds the bus's one token, and each recipient is *due* until it has the message. Nothing else sets out for a
//! recipient that is due, so no reaction overtakes the broadcast, and two broadcasts have one order everywhere.
//! Once it has departed it is never undone: what the router leaves due, the daemon delivers.

use super::atomic::{Atomic, Word};
use super::cell::{Cell, DUE, LaneId};
use super::decline::Decline;
use super::flight::{Duty, Flight, Generation, Ticket};
use super::set::LaneSet;
use crate::source::Source;

/// The recipients of one message. To more than these, the daemon is the quicker.
pub type Recipients = LaneSet<8>;

/// A broadcast is part of a flood if most of its recipients have this many messages to read. The daemon gives each
/// of them many signals in one write.
pub const FLOOD: u64 = 4;

/// A sender's multicasts are a flood too once it has lost its CPU between so many in a row, and until it sleeps. Its
/// listeners then take that CPU for every signal, and so are never behind.
const PREEMPTED: u64 = 2;

/// How often a thread has left its CPU, in either way.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Switches {
    pub sleeps: u64,
    pub preemptions: u64,
}

/// How a socket's multicasts follow each other. All zeros is a valid state.
#[derive(Clone, Debug, Default)]
#[repr(C)]
pub struct Pace {
    last: Switches,
    preempted: u64,
}

impl Pace {
    /// Notes a multicast that is about to go, given its thread's switches.
    #[inline(always)]
    pub fn is_flood(&mut self, now: Switches) -> bool {
        let last = core::mem::replace(&mut self.last, now);
        let goes_on = now.preemptions != last.preemptions || self.preempted >= PREEMPTED;
        self.preempted = if goes_on && now.sleeps == last.sleeps { self.preempted + 1 } else { 0 };
        self.preempted >= PREEMPTED
    }
}

/// Held by the one multicast that is under way.
#[derive(Debug, Default)]
#[repr(transparent)]
pub struct Token<W = Word>(W);

impl<W: Atomic> Token<W> {
    pub fn is_taken(&self) -> bool {
        self.0.load() != 0
    }
}

/// What the router needs of the kernel to deal with lanes that it learns of as it runs.
pub trait Reach<'a, W: 'a>: Source {
    fn cell(self, lane: LaneId) -> Option<&'a Cell<W>>;

    /// The bytes in a lane's socket, if it can be redirected to.
    fn unread(self, lane: LaneId) -> Option<u64>;

    fn wake_daemon(self);
}

/// The router's progress with a message's recipients. All zeros is a valid state.
#[derive(Clone, Debug, Default)]
#[repr(C)]
pub struct Fanout {
    /// The position of the recipient in hand.
    at: usize,
    /// A bit for each recipient that had nothing to read.
    pub idle: u64,
    behind: usize,
    obstacle: Option<Decline>,
}

impl Fanout {
    /// Calls `visit` with each recipient, until it fails.
    #[inline(always)]
    pub fn each<'a, W: 'a, R: Reach<'a, W>>(
        &mut self,
        recipients: &Recipients,
        reach: R,
        visit: impl Fn(&mut Self, R, LaneId, &'a Cell<W>) -> Result<(), Decline>,
    ) -> Result<(), Decline> {
        // BTF gives a captured function the size of a pointer though it has none, and the kernel refuses that.
        let visit = &visit;
        (self.at, self.obstacle) = (0, None);
        reach.repeat(self, move |fanout| {
            let Some(lane) = recipients.get(fanout.at) else { return false };
            let cell = reach.cell(lane).ok_or(Decline::Destination);
            fanout.obstacle = cell.and_then(|cell| visit(fanout, reach, lane, cell)).err();
            fanout.at += 1;
            fanout.obstacle.is_none()
        });
        self.at = 0;
        self.obstacle.map_or(Ok(()), Err)
    }

    /// Takes the token, makes all recipients due, and checks that the message may go. After `Ok`, it must be where
    /// the daemon can find it before this run ends.
    #[inline(always)]
    pub fn depart<'a, W: Atomic + 'a>(
        &mut self,
        (ticket, sender): (Ticket, &Cell<W>),
        recipients: &Recipients,
        (token, tables): (&Token<W>, &Generation<W>),
        reach: impl Reach<'a, W>,
    ) -> Result<(), Decline> {
        // Not needed for order, but a mark on a held recipient would delay the daemon and then wake it.
        self.each(recipients, reach, |_, _, _, cell| Decline::Held.unless(!cell.is_held()))?;
        Decline::Multicast.unless(token.0.replace(0, 1))?;
        let flight = ticket.begin(sender, Duty::None, LaneId::SEVERAL).inspect_err(|_| token.0.store(0))?;
        let _ = self.each(recipients, reach, |_, _, _, cell| {
            cell.marks.add(DUE);
            Ok(())
        });

        (self.idle, self.behind) = (0, 0);
        let cleared = self
            .each(recipients, reach, |fanout, reach, lane, cell| fanout.clear(cell, || reach.unread(lane)))
            .and_then(|()| Decline::Flood.unless(2 * self.behind <= recipients.len()))
            .and_then(|()| ticket.confirm(sender, tables));
        if cleared.is_err() {
            let _ = self.each(recipients, reach, |_, reach, _, cell| {
                if cell.unmark(DUE) {
                    reach.wake_daemon();
                }
                Ok(())
            });
            flight.end_multicast(sender, token);
        }
        cleared
    }

    /// The checks that count only once all are due.
    #[inline(always)]
    fn clear<W: Atomic>(
        &mut self,
        recipient: &Cell<W>,
        unread: impl FnOnce() -> Option<u64>,
    ) -> Result<(), Decline> {
        Decline::Held.unless(!recipient.is_held())?;
        Decline::Window.unless(recipient.has_room(1, DUE, || {
            unread().inspect(|&bytes| self.idle |= u64::from(bytes == 0) << (self.at % 64))
        }))?;
        self.behind += usize::from(recipient.window().0 >= FLOOD);
        Ok(())
    }

    /// The recipient to serve, and how many come after it.
    #[inline(always)]
    pub fn next(&self, recipients: &Recipients) -> Option<(LaneId, usize)> {
        Some((recipients.get(self.at)?, recipients.len().saturating_sub(self.at + 1)))
    }

    /// Records that the recipient of [`Self::next`] has the message.
    #[inline(always)]
    pub fn served<'a, W: Atomic + 'a>(&mut self, recipients: &Recipients, reach: impl Reach<'a, W>) {
        if recipients.get(self.at).and_then(|lane| reach.cell(lane)).is_some_and(|cell| cell.unmark(DUE)) {
            reach.wake_daemon();
        }
        self.at += 1;
    }
}

impl Flight {
    #[inline(always)]
    pub fn is_multicast(self) -> bool {
        self.recipient() == LaneId::SEVERAL
    }

    /// Ends a multicast for which nobody is due any more.
    #[inline(always)]
    pub fn end_multicast<W: Atomic>(self, sender: &Cell<W>, token: &Token<W>) {
        token.0.store(0);
        self.land(sender);
    }
}

impl<W: Atomic> Cell<W> {
    /// Whether the multicast that is under way has yet to reach this peer.
    pub fn is_due(&self) -> bool {
        self.marks.load() >= DUE
    }

    /// Takes over what a failed multicast owes this peer. The daemon must write that before all else that it has for it.
    pub fn take_over(&self) {
        self.hold();
        self.discount_bytes();
        self.unmark(DUE);
    }
}
