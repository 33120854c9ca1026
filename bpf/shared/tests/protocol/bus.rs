//! The kernel of the model: the shared words, the sockets, and a write under the router.
//!
//! [`Bus::offer`] makes the calls of `bpf/programs/src/router.rs`, in their order.

use crate::explore::Word;
use busway_shared::lane::{Atomic, Cell, Decline, Departure, Duty, Generation, LaneId, Ticket};
use std::cell::RefCell;

/// The lanes. At first each owns the name of the same number.
pub const A: usize = 0;
pub const B: usize = 1;
pub const C: usize = 2;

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
        let unread = || Some(socket.items().len() as u64 * u64::from(MESSAGE_LEN));
        departure.depart(&self.generation, unread, || self.doorbell.store(1))?;

        Decline::Memory.unless(redirect == Redirect::Lands)?;
        socket.push(item);
        // The run on the trailer. Whatever it finds, the sender is told that the message went.
        if sender.flight().is_some_and(|flight| flight.arrive(sender, recipient)) {
            self.doorbell.store(1);
        }
        Ok(())
    }

    pub fn owner(&self, name: usize) -> Option<usize> {
        Some(self.owners[name].load()).filter(|&owner| owner != NOBODY)?.try_into().ok()
    }
}
