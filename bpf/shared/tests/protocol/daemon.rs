//! The daemon of the model. It makes the calls of busd's `server` and `lane` modules in their order, but for one
//! [`Shortcut`]. No deadline passes, other than that of a [`Wait`].
//!
//! It never blocks: where busd would wait, it looks once more, and then lets the clients finish. Loom moves that
//! second look to every point of their runs.

use crate::bus::{B, Bus, C, Item, NOBODY, SERIAL, SUBSCRIBERS, id};
use crate::explore::{Violation, Word};
use busway_shared::lane::{Atomic, Cell, Flight};
use loom::thread::JoinHandle;
use std::rc::Rc;

/// A step that the daemon leaves out, or takes too early.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shortcut {
    None,
    NoHold,
    NoWaitForMarks,
    /// It holds only once it has seen no marks.
    WaitBeforeHold,
    ReleaseBeforeWriting,
    NoGeneration,
    EndChangeBeforeHold,
    TurnBeforeHold,
    NoSettling,
    AbortWithoutQuiet,
    AbortWithoutSecondLook,
    NoWaitForIdle,
    NoEviction,
    /// A departure's two passes over the reply slots treat a caller with a flight to the callee alike.
    SkipInBothPasses,
    SkipInNeitherPass,
    /// A broadcast is written to one recipient before the next is held.
    HoldOneByOne,
    /// What a failed multicast owes is dropped, or queued last.
    NoRepair,
    RepairLast,
    /// The message that its sender sends again is delivered too.
    KeepRepeat,
    /// The sender of a repaired multicast may offer it to the router again.
    TurnAfterRepair,
}

/// How a departure's wait for the flights ends, before the names are released.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    Idle,
    Overdue,
}

pub struct Daemon {
    pub bus: Rc<Bus>,
    shortcut: Shortcut,
    clients: Vec<JoinHandle<()>>,
    queues: [Vec<Item>; 3],
    consumed: [usize; 3],
    leaving: [bool; 3],
    /// Each lane's multicast that the daemon finished, until its next message.
    repeats: [Option<Item>; 3],
    /// The caller and the callee of a call that the daemon carried.
    pending: Option<(usize, usize)>,
    /// It has had to wait for the doorbell.
    pub waited: bool,
}

impl Daemon {
    pub fn new(window: u16, shortcut: Shortcut) -> Self {
        Self {
            bus: Rc::new(Bus::new(window)),
            shortcut,
            clients: Vec::new(),
            queues: Default::default(),
            consumed: [0; 3],
            leaving: [false; 3],
            repeats: [None; 3],
            pending: None,
            waited: false,
        }
    }

    /// Runs `events` beside the clients, and waits for them.
    pub fn serve(
        &mut self,
        events: impl FnOnce(&mut Self) -> Result<(), Violation>,
    ) -> Result<(), Violation> {
        let outcome = events(self);
        self.join_clients();
        outcome
    }

    pub fn start_client(&mut self, client: impl FnOnce(&Bus) + 'static) {
        let bus = self.bus.clone();
        self.clients.push(loom::thread::spawn(move || client(&bus)));
    }

    pub fn join_clients(&mut self) {
        self.clients.drain(..).for_each(|client| client.join().unwrap());
    }

    pub fn queue(&mut self, lane: usize, item: Item) {
        if self.queues[lane].is_empty()
            && ![Shortcut::NoHold, Shortcut::WaitBeforeHold].contains(&self.shortcut)
        {
            self.cell(lane).hold();
        }
        self.queues[lane].push(item);
    }

    /// Writes every queue, each once its peer's marks are gone.
    pub fn flush(&mut self) -> Result<(), Violation> {
        for lane in 0..self.queues.len() {
            if self.queues[lane].is_empty() {
                continue;
            }
            while self.shortcut != Shortcut::NoWaitForMarks && self.cell(lane).is_marked() {
                self.waited = true;
                self.until(|daemon| daemon.bus.doorbell.replace(1, 0)).map_err(|_| Violation::NeverWoken)?;
            }
            match self.shortcut {
                Shortcut::WaitBeforeHold => self.cell(lane).hold(),
                Shortcut::ReleaseBeforeWriting => self.cell(lane).release(),
                _ => {}
            }
            self.queues[lane].drain(..).for_each(|item| self.bus.lanes[lane].socket.push(item));
            if !self.leaving[lane] {
                self.cell(lane).release();
            }
        }
        Ok(())
    }

    /// Gives a name to another lane, or to nobody, and queues the news.
    pub fn change_owner(&mut self, name: usize, owner: u64, news: &[(usize, Item)]) {
        if self.shortcut != Shortcut::NoGeneration {
            self.bus.generation.begin_change();
        }
        self.bus.owners[name].store(owner);
        if self.shortcut == Shortcut::EndChangeBeforeHold {
            self.bus.generation.end_change();
        }
        news.iter().for_each(|&(lane, item)| self.queue(lane, item));
        if ![Shortcut::NoGeneration, Shortcut::EndChangeBeforeHold].contains(&self.shortcut) {
            self.bus.generation.end_change();
        }
    }

    /// Deals with what a peer has written to its unix socket so far. The caller flushes.
    pub fn receive(&mut self, lane: usize) -> Result<(), Violation> {
        let written = self.bus.lanes[lane].unix.items();
        if written.len() == self.consumed[lane] {
            return Ok(());
        }
        if self.shortcut != Shortcut::NoSettling {
            self.until(|daemon| daemon.settle(lane))?;
        }
        if self.shortcut == Shortcut::TurnBeforeHold {
            self.cell(lane).set_turn(written.len() as u64);
        }
        for &(name, item) in &written[self.consumed[lane]..] {
            if self.repeats[lane].take() == Some(item) && self.shortcut != Shortcut::KeepRepeat {
                continue;
            }
            if name == SUBSCRIBERS {
                self.broadcast(item)?;
            } else {
                self.dispatch(lane, name, item);
            }
        }
        self.consumed[lane] = written.len();
        self.cell(lane).set_turn(written.len() as u64);
        Ok(())
    }

    /// The caller flushes.
    pub fn broadcast(&mut self, item: Item) -> Result<(), Violation> {
        self.queue(B, item);
        if self.shortcut == Shortcut::HoldOneByOne {
            self.flush()?;
        }
        self.queue(C, item);
        Ok(())
    }

    fn dispatch(&mut self, from: usize, name: usize, item: Item) {
        match (item, self.bus.owner(name)) {
            (Item::Call, Some(to)) if !self.cell(from).awaits(SERIAL, id(to)) => {
                self.pending = Some((from, to));
                self.cell(from).set_floor(SERIAL);
                self.queue(to, item);
            }
            (Item::Call, _) => self.queue(from, Item::Error),
            (Item::Reply, Some(to)) if !self.take_call(to, from) => {}
            (_, Some(to)) => self.queue(to, item),
            (_, None) => {}
        }
    }

    fn take_call(&mut self, caller: usize, callee: usize) -> bool {
        self.pending.take_if(|call| *call == (caller, callee)).is_some()
            || self.cell(caller).take(SERIAL, (id(callee), self.cell(callee)))
    }

    /// Undoes a sender's flight if it has failed. Returns false if it may still be under way.
    pub fn settle(&mut self, lane: usize) -> bool {
        let sender = self.cell(lane);
        let Some(flight) = sender.flight() else { return true };
        let quiet = self.shortcut == Shortcut::AbortWithoutQuiet || self.bus.lanes[lane].inside.load() == 0;
        if self.shortcut != Shortcut::AbortWithoutSecondLook && sender.flight() != Some(flight) {
            return true;
        }
        if quiet && flight.is_multicast() {
            self.finish_multicast(lane, flight);
        } else if quiet {
            flight.abort((id(lane), sender), self.cell(flight.recipient().0 as usize));
        }
        quiet
    }

    fn finish_multicast(&mut self, sender: usize, flight: Flight) {
        let item = *self.bus.kept.items().last().unwrap();
        for lane in 0..self.queues.len() {
            if self.cell(lane).is_due() {
                self.cell(lane).take_over();
                match self.shortcut {
                    Shortcut::NoRepair => {}
                    Shortcut::RepairLast => self.queues[lane].push(item),
                    _ => self.queues[lane].insert(0, item),
                }
            }
        }
        if self.shortcut != Shortcut::TurnAfterRepair {
            self.cell(sender).close();
        }
        flight.end_multicast(self.cell(sender), &self.bus.token);
        self.repeats[sender] = Some(item);
    }

    fn aims_at(&self, sender: usize, lane: usize) -> bool {
        self.cell(sender).flight().is_some_and(|flight| flight.aims_at((id(lane), self.cell(lane))))
    }

    /// Settles the flights from and to a closed lane. One that has yet to set its mark does not count.
    fn is_idle(&mut self, lane: usize) -> bool {
        if self.shortcut == Shortcut::NoWaitForIdle {
            return true;
        }
        for sender in 0..self.queues.len() {
            if self.aims_at(sender, lane) {
                self.settle(sender);
            }
        }
        self.settle(lane) && self.cell(lane).is_idle()
    }

    /// Closes a lane, releases its name, evicts it, and fails the calls that wait for it. The caller flushes.
    pub fn disconnect(&mut self, lane: usize, wait: Wait) -> Result<(), Violation> {
        self.leaving[lane] = true;
        self.cell(lane).close();
        self.cell(lane).hold();
        self.until(|daemon| daemon.is_idle(lane) || wait == Wait::Overdue)?;
        self.change_owner(lane, NOBODY, &[]);
        if let Some((caller, _)) = self.pending.take_if(|(_, callee)| *callee == lane) {
            self.queue(caller, Item::Error);
        }
        self.fail_inline_calls(lane, self.shortcut == Shortcut::SkipInNeitherPass);
        self.evict(lane)?;
        self.fail_inline_calls(lane, self.shortcut != Shortcut::SkipInBothPasses);
        Ok(())
    }

    fn evict(&mut self, lane: usize) -> Result<(), Violation> {
        match self.shortcut {
            Shortcut::NoEviction => {}
            Shortcut::NoWaitForIdle => _ = self.cell(lane).evict(),
            _ => self.until(|daemon| daemon.is_idle(lane) && daemon.cell(lane).evict())?,
        }
        let cell = self.cell(lane);
        for (serial, callee) in cell.pending() {
            cell.take(serial, (callee, self.cell(callee.0 as usize)));
        }
        Ok(())
    }

    /// One pass over the reply slots. Until the callee is `evicted`, it skips the callers with a flight to it.
    fn fail_inline_calls(&mut self, callee: usize, evicted: bool) {
        for caller in 0..self.queues.len() {
            if !self.cell(callee).owes_replies() {
                break;
            }
            if (evicted || !self.aims_at(caller, callee))
                && self.cell(caller).take(SERIAL, (id(callee), self.cell(callee)))
            {
                self.queue(caller, Item::Error);
            }
        }
    }

    /// Gives a disconnected peer's lane to a new one, which says Hello.
    pub fn replace_tenant(&mut self, lane: usize) {
        let cell = self.cell(lane);
        self.bus.lanes[lane].socket.push(Item::NextTenant);
        cell.admit(8);
        cell.set_turn(0);
        cell.release();
        self.leaving[lane] = false;
    }

    /// Checks that the finished clients have left nothing behind.
    pub fn check_rest(&self) -> Result<(), Violation> {
        let clean = |cell: &Cell<Word>| cell.is_idle() && !cell.owes_replies();
        Violation::Leftover
            .unless(self.bus.lanes.iter().all(|lane| clean(&lane.cell)) && !self.bus.token.is_taken())
    }

    pub fn received(&self, lane: usize) -> Vec<Item> {
        self.bus.lanes[lane].socket.items()
    }

    pub fn cell(&self, lane: usize) -> &Cell<Word> {
        &self.bus.lanes[lane].cell
    }

    pub fn until(&mut self, done: impl Fn(&mut Self) -> bool) -> Result<(), Violation> {
        if done(self) || done(self) {
            return Ok(());
        }
        self.join_clients();
        Violation::Stuck.unless(done(self))
    }
}
