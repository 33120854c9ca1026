//! Plays the calls to the bus itself, and follows what it said in the capture.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use busway_capture::{BUS, Delivery, Header};
use busway_shared::validate::Syntax;

use super::Player;
use crate::outcome::Skip;
use crate::stage::Origin;
use crate::{TIMEOUT, is_unique, rule, wire};

impl Player {
    pub(super) fn call_bus(&mut self, sender: &str, call: &Header) -> Result<()> {
        let member = call.member.unwrap_or_default();
        if member == "BecomeMonitor" || call.interface == Some("org.busway.Tap1") {
            return self.skip(Skip::Monitor);
        }
        if member == "Hello" && self.cast.find(&self.stage, sender).is_none() {
            return self.cast.connect(&mut self.stage, sender, Origin::Recorded).map(drop);
        }
        let id = self.cast.enter(&mut self.stage, sender)?.id;
        let is_rule = matches!(member, "AddMatch" | "RemoveMatch");
        // Each of the bus's methods that takes a unique name or a rule takes nothing else.
        let mut rename = |name: &str| self.cast.rename(&mut self.stage, name);
        let text = call.strings().next().filter(|_| call.signature == Some("s"));
        let text = text.map(|text| if is_rule { rule::translate(text, rename) } else { rename(text) });
        let body = text.transpose()?.map(|text| wire::Writer::new(call.big_endian).string(&text).bytes);
        let call = Header { body: body.as_deref().unwrap_or(call.body), ..*call };

        self.stage.await_due(id)?;
        let serial = match is_rule || matches!(member, "RequestName" | "ReleaseName") {
            true => self.stage.change(id, &call, Origin::Recorded),
            false => self.stage.send(id, &call, Origin::Recorded),
        }?;
        self.note_sent(id, &call, serial)?;
        self.release_owned()
    }

    pub(super) fn expect_from_bus(&mut self, message: &Header, delivery: Option<Delivery>) -> Result<()> {
        self.stage.messages().expected_from_bus += 1;
        match self.answered(message)? {
            Some((caller, call)) if call.is_to_bus && call.expects_reply => {
                self.stage.make_due(caller, call.serial)
            }
            // This bus may deliver what the recorded one refused. Then no answer will come.
            Some((caller, call)) => self.stage.forget(caller, call.serial),
            None => {}
        }
        if message.member != Some("NameOwnerChanged") {
            return Ok(());
        }
        let is_name = |text: &&str| text.is_empty() || Syntax::BusName.accepts(text.as_bytes());
        let [name, _, new] = message.strings().take(3).filter(is_name).collect::<Vec<_>>()[..] else {
            return Ok(());
        };
        self.gather(BUS, message, delivery)?;
        match (is_unique(name), is_unique(new)) {
            (true, false) => self.leave(name),
            (false, true) => self.hand_over(name, new),
            _ => Ok(()),
        }
    }

    fn leave(&mut self, peer: &str) -> Result<()> {
        self.release(|_, call| call.sender == peer)?;
        let owner = self.cast.find(&self.stage, peer).filter(|role| self.stage.has_owned_names(role.id));
        let owner = owner.and_then(|role| self.stage.name(role.id)).map(str::to_owned);
        self.cast.leave(&mut self.stage, peer)?;
        // Its names must be free before anybody asks for them.
        let start = Instant::now();
        while let Some(name) = &owner
            && self.probe.has_owner(name)?
        {
            ensure!(start.elapsed() < TIMEOUT, "the bus does not notice that {name} has left");
            self.stage.pump(Duration::from_millis(1))?;
        }
        Ok(())
    }

    /// The replayed calls have usually done this. They have not if the capture lacks the new owner's request, or
    /// the old owner's consent to being replaced.
    fn hand_over(&mut self, name: &str, new: &str) -> Result<()> {
        let new = self.cast.enter(&mut self.stage, new)?.id;
        let old = self.stage.owner(name);
        if old != Some(new) {
            self.stage.arrange(new, "RequestName", name, Some(0))?;
            if let Some(old) = old {
                self.stage.arrange(old, "ReleaseName", name, None)?;
                self.stage.catch_up(Some(new))?;
            }
        }
        self.release_owned()
    }

    fn release_owned(&mut self) -> Result<()> {
        self.release(|stage, call| stage.owner(&call.name).is_some())
    }
}
