//! Plays the messages from one peer to others.

use std::collections::BTreeSet;

use anyhow::Result;
use busway_capture::{BUS, Delivery, Header, Kind, unique_name};
use busway_shared::frame::flag;

use super::held::HeldCall;
use super::{Pending, Player};
use crate::is_unique;
use crate::outcome::Skip;
use crate::stage::{Id, Origin, Stage};

impl Player {
    /// Plays a call or a signal.
    pub(super) fn address_peers(
        &mut self,
        sender: &str,
        message: &Header,
        delivery: Option<Delivery>,
    ) -> Result<()> {
        let may_start = message.kind == Kind::Call && message.flags & flag::NO_AUTO_START == 0;
        match message.destination {
            Some(name) if may_start && !is_unique(name) && self.stage.owner(name).is_none() => {
                self.held.hold(sender, name, message);
                return self.release(|_, _| false);
            }
            Some(name) => {
                if let Some(member) = self.other_member(name, message, delivery) {
                    return self.send(sender, &Header { destination: Some(&member), ..*message });
                }
            }
            None => self.gather(sender, message, delivery)?,
        }
        self.send(sender, message)
    }

    /// The recorded recipient of a call to a pool, if that is not the name's owner here. The replay's bus has no pools.
    fn other_member(&mut self, name: &str, call: &Header, delivery: Option<Delivery>) -> Option<String> {
        let ([recipient], Kind::Call, false) = (delivery?.recipients, call.kind, is_unique(name)) else {
            return None;
        };
        let (owner, member) = (self.stage.owner(name)?, unique_name(recipient.peer));
        self.cast.find(&self.stage, &member).is_none_or(|role| role.id != owner).then_some(member)
    }

    fn send(&mut self, sender: &str, message: &Header) -> Result<()> {
        let id = self.cast.enter(&mut self.stage, sender)?.id;
        let destination =
            message.destination.map(|name| self.cast.rename(&mut self.stage, name)).transpose()?;
        self.send_as(id, &Header { destination: destination.as_deref(), ..*message })
    }

    fn send_as(&mut self, id: Id, message: &Header) -> Result<()> {
        self.stage.await_due(id)?;
        let serial = self.stage.send(id, message, Origin::Recorded)?;
        self.note_sent(id, message, serial)
    }

    /// Sends the held calls that are wanted, and those for which there is no more room.
    pub(super) fn release(&mut self, wanted: impl Fn(&Stage, &HeldCall) -> bool) -> Result<()> {
        while let Some(call) = self.held.take(|call| wanted(&self.stage, call)) {
            match call.message() {
                Some(message) => self.send(&call.sender, &message),
                None => self.skip(Skip::Invalid),
            }?;
        }
        Ok(())
    }

    pub(super) fn reply(&mut self, sender: &str, reply: &Header) -> Result<()> {
        let Some((caller, Pending { serial, expects_reply, .. })) = self.answered(reply)? else {
            return self.skip(Skip::NoCall);
        };
        let callee = self.cast.enter(&mut self.stage, sender)?.id;
        let has_arrived = self.stage.await_call(caller, serial, callee)?;
        if !has_arrived || !expects_reply {
            self.stage.forget(caller, serial);
        }
        if !has_arrived {
            return self.skip(Skip::Undelivered);
        }
        let destination = self.stage.name(caller).map(str::to_owned);
        self.send_as(
            callee,
            &Header { destination: destination.as_deref(), reply_serial: Some(serial), ..*reply },
        )?;
        if expects_reply {
            self.stage.make_due(caller, serial);
        }
        Ok(())
    }

    /// Takes the call that a recorded answer belongs to.
    pub(super) fn answered(&mut self, answer: &Header) -> Result<Option<(Id, Pending)>> {
        let Some((caller, serial)) = answer.destination.zip(answer.reply_serial) else { return Ok(None) };
        self.release(|_, call| call.serial == serial && call.sender == caller)?;
        let caller = self.cast.find(&self.stage, caller).map(|role| role.id);
        Ok(caller.and_then(|id| {
            Some((id, self.pending.pop(&(id, serial)).or_else(|| self.unasked.pop(&(id, serial)))?))
        }))
    }

    /// Sees to it that a broadcast reaches its recorded recipients, where the capture has them.
    pub(super) fn gather(&mut self, sender: &str, signal: &Header, delivery: Option<Delivery>) -> Result<()> {
        let Some(delivery) = delivery else { return Ok(()) };
        let mut older = BTreeSet::new();
        for recipient in delivery.recipients {
            let role = self.cast.enter(&mut self.stage, &unique_name(recipient.peer))?;
            older.extend(role.is_older.then_some(role.id));
        }
        let mut argument = signal.strings().next().map(str::to_owned);
        if let (BUS, Some(name)) = (sender, &mut argument)
            && let Some(renamed) = self.cast.find(&self.stage, name).and_then(|role| self.stage.name(role.id))
        {
            *name = renamed.into();
        }
        let id = if sender == BUS { None } else { Some(self.cast.enter(&mut self.stage, sender)?.id) };
        let sender = id.map_or(Some(BUS), |id| self.stage.name(id)).map(str::to_owned);
        self.audience.gather(&mut self.stage, signal, (sender.as_deref(), argument.as_deref()), &older)
    }
}
