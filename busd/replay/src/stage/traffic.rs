//! What is under way between the stand-ins, as far as their own sending and receiving shows. It does no I/O.

use std::collections::{BTreeMap, HashMap};

use busway_capture::{BUS, Header, Kind};

use super::Id;
use crate::is_unique;
use crate::outcome::Messages;

/// Where a message that a stand-in sends comes from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    Recorded,
    Added,
}

/// Where a call is that has no answer yet.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Call {
    Sent(Origin),
    With(Id),
}

/// A stand-in's last message, until it is known that the bus has routed it, and so all before it.
pub struct Unrouted {
    serial: u32,
    /// Its routing may leave no trace, as with a signal that nobody wants.
    pub is_silent: bool,
}

#[derive(Default)]
struct StandIn {
    name: Option<String>,
    serial: u32,
    calls: HashMap<u32, Call>,
    /// The calls whose answers it had, in the capture, before it sent its next message.
    due: Vec<u32>,
    has_owned_names: bool,
}

#[derive(Default)]
pub struct Traffic {
    stand_ins: HashMap<Id, StandIn>,
    /// Both unique and well-known names.
    owners: HashMap<String, Id>,
    pub unrouted: BTreeMap<Id, Unrouted>,
    pub messages: Messages,
}

impl Traffic {
    pub fn add(&mut self, id: Id) {
        self.stand_ins.insert(id, StandIn::default());
    }

    pub fn remove(&mut self, id: Id) {
        self.unrouted.remove(&id);
        match self.stand_ins.remove(&id) {
            Some(StandIn { has_owned_names: true, .. }) => self.owners.retain(|_, owner| *owner != id),
            Some(StandIn { name: Some(name), .. }) => _ = self.owners.remove(&name),
            _ => {}
        }
    }

    pub fn name(&self, id: Id) -> Option<&str> {
        self.stand_ins.get(&id)?.name.as_deref()
    }

    pub fn owner(&self, name: &str) -> Option<Id> {
        self.owners.get(name).copied()
    }

    pub fn has_owned_names(&self, id: Id) -> bool {
        self.stand_ins.get(&id).is_some_and(|stand_in| stand_in.has_owned_names)
    }

    /// Nothing once the call has been answered or forgotten.
    pub fn call(&self, caller: Id, serial: u32) -> Option<Call> {
        self.stand_ins.get(&caller)?.calls.get(&serial).copied()
    }

    pub fn forget(&mut self, caller: Id, serial: u32) {
        self.stand_ins.get_mut(&caller).map(|stand_in| stand_in.calls.remove(&serial));
    }

    pub fn make_due(&mut self, caller: Id, serial: u32) {
        if let Some(stand_in) = self.stand_ins.get_mut(&caller) {
            stand_in.due.push(serial);
        }
    }

    pub fn take_due(&mut self, caller: Id) -> Option<u32> {
        self.stand_ins.get_mut(&caller)?.due.pop()
    }

    /// Notes a message that is about to be sent, and gives its serial.
    pub fn number(&mut self, id: Id, message: &Header, origin: Origin) -> Option<u32> {
        let stand_in = self.stand_ins.get_mut(&id)?;
        let serial = stand_in.serial.checked_add(1).unwrap_or(1);
        stand_in.serial = serial;
        if message.kind == Kind::Call {
            stand_in.calls.insert(serial, Call::Sent(origin));
        }
        let answered = message.destination.and_then(|caller| self.owner(caller)).zip(message.reply_serial);
        let is_awaited = answered.is_some_and(|(caller, serial)| self.call(caller, serial).is_some());
        let is_silent = !message.expects_reply() && !is_awaited;
        self.unrouted.insert(id, Unrouted { serial, is_silent });
        Some(serial)
    }

    pub fn arrive(&mut self, id: Id, message: &Header) {
        let sender = message.sender.unwrap_or(BUS);
        // An eavesdropper also gets what is meant for others.
        let is_addressee =
            self.name(id).is_none() || message.destination.and_then(|to| self.owner(to)) == Some(id);
        let answered = message.reply_serial.filter(|_| is_addressee && message.kind.is_reply());
        let call = answered.and_then(|serial| {
            self.confirm(id, serial);
            self.stand_ins.get_mut(&id)?.calls.remove(&serial)
        });
        if sender == BUS {
            self.hear_bus(id, message);
            if call != Some(Call::Sent(Origin::Added)) {
                self.messages.received_from_bus += 1;
                self.messages.refused += u64::from(message.kind == Kind::Error);
            }
            return;
        }
        self.messages.received += 1;
        let Some(sender) = self.owner(sender) else { return };
        self.confirm(sender, message.serial);
        if is_addressee
            && let Some(call) =
                self.stand_ins.get_mut(&sender).and_then(|it| it.calls.get_mut(&message.serial))
        {
            *call = Call::With(id);
        }
    }

    fn confirm(&mut self, sender: Id, serial: u32) {
        if self.unrouted.get(&sender).is_some_and(|last| last.serial == serial) {
            self.unrouted.remove(&sender);
        }
    }

    /// Follows the names that the bus gives and takes.
    fn hear_bus(&mut self, id: Id, message: &Header) {
        let Some((stand_in, name)) = self.stand_ins.get_mut(&id).zip(message.strings().next()) else {
            return;
        };
        let is_addressee = message.destination == stand_in.name.as_deref();
        match (message.kind, message.member) {
            (Kind::Return, _) if stand_in.name.is_none() => {
                stand_in.name = Some(name.into());
                self.owners.insert(name.into(), id);
            }
            (Kind::Signal, Some("NameAcquired")) if is_addressee && !is_unique(name) => {
                stand_in.has_owned_names = true;
                self.owners.insert(name.into(), id);
            }
            (Kind::Signal, Some("NameLost")) if is_addressee && self.owners.get(name) == Some(&id) => {
                self.owners.remove(name);
            }
            _ => {}
        }
    }
}
