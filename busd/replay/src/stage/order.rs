//! The waits that keep the capture's order between connections.
//!
//! None of them guesses from a time-out that a message is lost. A bus deals with one connection's messages in order,
//! so once it has answered a ping from the sender and then one from the recipient, what has not come never will.

use std::time::Duration;

use anyhow::{Result, ensure};
use busway_capture::Header;

use super::traffic::{Call, Origin, Traffic};
use super::{Id, Stage};
use crate::{TIMEOUT, wire};

/// How long to wait for a message before asking whether it will come.
const PATIENCE: Duration = Duration::from_millis(100);

impl Stage {
    /// Waits until the bus has routed all that has been sent, but for the messages of `except`.
    pub fn settle(&mut self, except: Option<Id>) -> Result<()> {
        let is_settled = |traffic: &Traffic| traffic.unrouted.keys().all(|&id| Some(id) == except);
        if is_settled(&self.traffic) {
            return Ok(());
        }
        self.pump(Duration::ZERO)?;
        let unrouted = self.traffic.unrouted.iter();
        let silent = unrouted.filter(|&(&id, last)| last.is_silent && Some(id) != except).map(|(&id, _)| id);
        self.ping(silent.collect())?;
        self.wait(None, is_settled)
    }

    /// Waits until the bus has routed everything, and these stand-ins have read their share.
    pub fn catch_up(&mut self, only: Option<Id>) -> Result<()> {
        self.settle(only)?;
        self.ping(only.map_or_else(|| self.links.keys().copied().collect(), |id| vec![id]))
    }

    /// Makes a call that changes names or rules. It takes effect after all that was sent before it, and before
    /// anything that is sent later.
    pub fn change(&mut self, id: Id, call: &Header, origin: Origin) -> Result<Option<u32>> {
        self.settle(Some(id))?;
        let serial = self.send(id, call, origin)?;
        if call.expects_reply() { self.await_bus(id, serial) } else { self.ping(vec![id]) }?;
        Ok(serial)
    }

    /// A [`change`](Self::change) that the capture lacks, with a string and perhaps flags for its arguments.
    pub fn arrange(&mut self, id: Id, member: &str, text: &str, flags: Option<u32>) -> Result<()> {
        let body = flags.into_iter().fold(wire::Writer::new(false).string(text), wire::Writer::number).bytes;
        let call = wire::call_to_bus(member, if flags.is_some() { "su" } else { "s" }, &body);
        self.change(id, &call, Origin::Added).map(drop)
    }

    /// Waits until a call has arrived or failed. Says whether `callee` has it.
    pub fn await_call(&mut self, caller: Id, serial: u32, callee: Id) -> Result<bool> {
        self.wait(Some(callee), |traffic| !matches!(traffic.call(caller, serial), Some(Call::Sent(_))))?;
        Ok(self.traffic.call(caller, serial) == Some(Call::With(callee)))
    }

    /// Notes that the caller's next message came after the answer to this call.
    pub fn make_due(&mut self, caller: Id, serial: u32) {
        self.traffic.make_due(caller, serial);
    }

    /// Waits until a stand-in has the answers that are due.
    pub fn await_due(&mut self, id: Id) -> Result<()> {
        while let Some(serial) = self.traffic.take_due(id) {
            self.wait(Some(id), |traffic| traffic.call(id, serial).is_none())?;
            self.forget(id, serial);
        }
        Ok(())
    }

    /// Stops following a call.
    pub fn forget(&mut self, caller: Id, serial: u32) {
        self.traffic.forget(caller, serial);
    }

    /// Returns once `holds`, or once nothing more is on its way to `recipient`.
    fn wait(&mut self, recipient: Option<Id>, holds: impl Fn(&Traffic) -> bool) -> Result<()> {
        while !holds(&self.traffic) {
            if !self.pump(PATIENCE)? {
                self.ping(self.traffic.unrouted.keys().copied().collect())?;
                return self.ping(Vec::from_iter(recipient));
            }
        }
        Ok(())
    }

    fn ping(&mut self, ids: Vec<Id>) -> Result<()> {
        let ping =
            Header { interface: Some("org.freedesktop.DBus.Peer"), ..wire::call_to_bus("Ping", "", &[]) };
        let sent = ids.into_iter().map(|id| Ok((id, self.send(id, &ping, Origin::Added)?)));
        sent.collect::<Result<Vec<_>>>()?.into_iter().try_for_each(|(id, serial)| self.await_bus(id, serial))
    }

    /// Waits for the answer to a call to the bus, if it could be sent. An error serves as well as a reply.
    pub(super) fn await_bus(&mut self, id: Id, serial: Option<u32>) -> Result<()> {
        while serial.is_some_and(|serial| self.traffic.call(id, serial).is_some()) {
            ensure!(self.pump(TIMEOUT)?, "the bus has not answered for {} seconds", TIMEOUT.as_secs());
        }
        Ok(())
    }
}
