//! The kernel of the model: the shared words, the sockets, and a write under the router.
//!
//! [`Bus::offer`] and [`Bus::broadcast`] make the calls of `bpf/programs/src/router.rs`, in their order.

use crate::explore::Word;
use busway_shared::lane::{
    Atomic, Cell, Decline, Departure, Duty, Fanout, Generation, LaneId, Reach, Recipients, Ticket, Token,
};
use busway_shared::source::{Source, Words};
use std::cell::RefCell;

/// The lanes. At first each owns the name of the same number.
pub const A: usize = 0;
pub const B: usize = 1;
pub const C: usize = 2;

/// As the name that a message is for: it is a broadcast, which B and C want.
pub const SUBSCRIBERS: usize = 3;

pub const NOBODY: u64 = u64::MAX;
pub const SERIAL: u32 = 7;
pub const MESSAGE_LEN: u32 = 100;

pub fn id(lane: usize) -> LaneId {
    LaneId(lane.try_into().unwrap())
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Item {
    Signal(u8),
    Call,
    Reply,
    Error,
    /// The two pieces of a long message.
    Head,
    Tail,
    NameReleased,
    NameAcquired,
    /// What follows is in the socket of the lane's next tenant.
    NextTenant,
}

/// What becomes of a redirect that the router has allowed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Redirect {
    Lands,
    /// The message and its trailer are freed.
    Fails,
}

/// All that was ever written to a socket.
pub struct Stream<T> {
    /// Tells loom that accesses conflict.
    lock: Word,
    items: RefCell<Vec<T>>,
}

impl<T> Default for Stream<T> {
    fn default() -> Self {
        Self { lock: Word::default(), items: RefCell::default() }
    }
}

impl<T: Clone> Stream<T> {
    pub fn push(&self, item: T) {
        self.lock.load();
        self.items.borrow_mut().push(item);
    }

    pub fn items(&self) -> Vec<T> {
        self.lock.load();
        self.items.borrow().clone()
    }
}

#[derive(Default)]
pub struct Lane {
    pub cell: Cell<Word>,
    pub socket: Stream<Item>,
    /// The client's messages to the daemon, each with the name that it is for.
    pub unix: Stream<(usize, Item)>,
    /// The system calls that are inside the lane socket.
    pub inside: Word,
    /// The client's own count of what it wrote to `unix`.
    written: std::cell::Cell<u64>,
}

#[derive(Default)]
pub struct Bus {
    pub lanes: [Lane; 3],
    pub owners: [Word; 3],
    pub generation: Generation<Word>,
    pub doorbell: Word,
    pub token: Token<Word>,
    /// The messages that multicasts have left in the map.
    pub kept: Stream<Item>,
}

impl Words for &Bus {
    fn word(self, _: usize) -> u64 {
        unreachable!("the model's messages have no bytes")
    }
}

impl Source for &Bus {
    fn repeat<T>(self, state: &mut T, step: impl Fn(&mut T) -> bool) {
        while step(state) {}
    }
}

impl<'a> Reach<'a, Word> for &'a Bus {
    fn cell(self, lane: LaneId) -> Option<&'a Cell<Word>> {
        Some(&self.lanes.get(lane.0 as usize)?.cell)
    }

    fn unread(self, lane: LaneId) -> Option<u64> {
        Some(self.lanes[lane.0 as usize].socket.items().len() as u64 * u64::from(MESSAGE_LEN))
    }

    fn wake_daemon(self) {
        self.doorbell.store(1);
    }
}

impl Bus {
    /// Three peers that have said Hello, in their lanes' first epoch.
    pub fn new(window: u16) -> Self {
        let bus = Self::default();
        for (number, (lane, owner)) in (0..).zip(bus.lanes.iter().zip(&bus.owners)) {
            assert_eq!(lane.cell.admit(window), 0);
            lane.cell.set_turn(0);
            lane.cell.release();
            owner.store(number);
        }
        bus
    }

    /// Sends as the library does. Returns whether the router carried the message.
    pub fn send(&self, from: usize, name: usize, item: Item, redirect: Redirect) -> bool {
        let carried = self.offer(from, name, item, redirect).is_ok();
        if !carried {
            self.write_to_daemon(from, name, item);
        }
        carried
    }

    pub fn write_to_daemon(&self, from: usize, name: usize, item: Item) {
        self.lanes[from].written.update(|count| count + 1);
        self.lanes[from].unix.push((name, item));
    }

    /// One write to the socket of a lane's first tenant.
    pub fn offer(&self, from: usize, name: usize, item: Item, redirect: Redirect) -> Result<(), Decline> {
        self.lanes[from].inside.add(1);
        let outcome = self.route(from, name, item, redirect);
        self.lanes[from].inside.decrement();
        outcome
    }

    fn route(&self, from: usize, name: usize, item: Item, redirect: Redirect) -> Result<(), Decline> {
        let sender = &self.lanes[from].cell;
        let ticket = Ticket::take(sender, 0, self.lanes[from].written.get(), &self.generation)?;
        let to = self.owner(name).ok_or(Decline::Destination)?;
        let Lane { cell: recipient, socket, .. } = &self.lanes[to];
        let duty = match item {
            Item::Call => Duty::Call,
            Item::Reply => Duty::Reply,
            _ => Duty::None,
        };
        let departure = Departure {
            ticket,
            sender: (id(from), sender),
            recipient: (id(to), recipient),
            duty,
            serial: SERIAL,
            len: MESSAGE_LEN,
        };
        departure.depart(&self.generation, || self.unread(id(to)), || self.wake_daemon())?;

        Decline::Memory.unless(redirect == Redirect::Lands)?;
        socket.push(item);
        // The run on the trailer. Whatever it finds, the sender is told that the message went.
        if sender.flight().is_some_and(|flight| flight.arrive(sender, recipient)) {
            self.doorbell.store(1);
        }
        Ok(())
    }

    /// One write of a signal that these lanes want. Only so many of its redirects succeed.
    pub fn broadcast(
        &self,
        (from, token): (usize, &Token<Word>),
        to: &[usize],
        item: Item,
        landing: usize,
    ) -> Result<(), Decline> {
        let Lane { cell: sender, written, inside, .. } = &self.lanes[from];
        let (mut fanout, mut recipients) = (Fanout::default(), Recipients::default());
        assert!(to.iter().all(|&lane| recipients.insert(id(lane))));
        let mut route = || {
            let ticket = Ticket::take(sender, 0, written.get(), &self.generation)?;
            fanout.depart((ticket, sender), &recipients, (token, &self.generation), self)?;
            self.kept.push(item);
            for served in 0..to.len() {
                let recipient = &self.lanes[fanout.next(&recipients).unwrap().0.0 as usize];
                recipient.cell.charge(1, MESSAGE_LEN);
                Decline::Memory.unless(served < landing)?;
                recipient.socket.push(item);
                fanout.served(&recipients, self);
            }
            sender.flight().unwrap().end_multicast(sender, token);
            Ok(())
        };
        inside.add(1);
        let outcome = route();
        inside.decrement();
        outcome
    }

    pub fn owner(&self, name: usize) -> Option<usize> {
        Some(self.owners[name].load()).filter(|&owner| owner != NOBODY)?.try_into().ok()
    }
}
