//! Carries a message to peers.
//!
//! A call is recorded only once nothing can stop its delivery, and a reply that ends a call either reaches
//! the caller or is replaced by an error. So a caller gets exactly one answer.

use std::os::fd::OwnedFd;
use std::sync::Arc;

use crate::access::Target;
use crate::error::Error;
use crate::message::{Asker, Message};
use crate::reply::Pending;
use crate::{Bus, DRIVER_SENDER, Host, Outgoing, PeerId};

/// A message on its way.
pub(crate) struct Letter<'a> {
    /// `None` is the driver.
    pub from: Option<PeerId>,
    /// Its true SENDER.
    pub sender: &'a str,
    pub message: &'a Message<'a>,
    pub descriptors: Option<Arc<[OwnedFd]>>,
}

impl Letter<'_> {
    pub fn stamp(&self) -> Result<Outgoing, Error> {
        self.message.stamp(self.sender, self.descriptors.clone())
    }
}

impl Bus {
    /// Carries a client's message that is not for the driver.
    pub(crate) fn relay(&mut self, letter: &Letter<'_>, destination: Option<&str>, host: &mut dyn Host) {
        self.relayed += 1;
        let to = destination.and_then(|name| self.names.owner(name));
        let outcome = match (destination, to) {
            (Some(name), None) if letter.message.auto_starts() => {
                // dbus-daemon's monitors see the request to systemd before the message that caused it.
                let outcome = self.activate_for(letter, name, host);
                self.capture(letter, None, host);
                outcome
            }
            _ => {
                self.capture(letter, to, host);
                match (destination, to) {
                    (_, Some(to)) => self.unicast(letter, to, host),
                    (Some(name), None) => Err(Error::NoDestination(name.into())),
                    (None, None) => self.broadcast(letter, host),
                }
            }
        };
        self.report(letter, to, outcome, host);
    }

    /// Tells a client that its message failed. Like dbus-daemon, it does so even if no reply is expected.
    pub(crate) fn report(
        &mut self,
        letter: &Letter<'_>,
        to: Option<PeerId>,
        outcome: Result<(), Error>,
        host: &mut dyn Host,
    ) {
        let (Err(error), Some(from)) = (outcome, letter.from) else { return };
        if error.is_limit() {
            host.refused(from, to, &error);
        }
        self.send_error(letter.message.asker(from), &error, host);
    }

    pub(crate) fn unicast(
        &mut self,
        letter: &Letter<'_>,
        to: PeerId,
        host: &mut dyn Host,
    ) -> Result<(), Error> {
        letter.message.check_kind()?;
        // A call or signal with the field answers nothing. To the policy it is a reply that nobody asked for,
        // since libdbus would take it for one.
        let answered = (letter.from.zip(letter.message.reply_serial()))
            .filter(|_| letter.message.is_reply())
            .map(|(callee, serial)| Pending { caller: to, callee, serial })
            .filter(|&call| self.replies.take(call, host));
        let outcome = self.forward(letter, to, answered.is_some(), host);
        if let (Some(call), Err(error)) = (answered, &outcome) {
            self.send_error(Asker::waiting(to, call.serial), error, host);
        }
        outcome
    }

    fn forward(
        &mut self,
        letter: &Letter<'_>,
        to: PeerId,
        requested: bool,
        host: &mut dyn Host,
    ) -> Result<(), Error> {
        let Letter { from, message, .. } = *letter;
        self.check_passage(from, Target::Addressee { peer: to, requested }, &message.header(), host)?;
        let limits = &self.settings.limits;
        let recipient = self.peers.get_mut(to).ok_or(Error::CalleeLeft)?;
        recipient.check_room(host.backlog(to), limits)?;
        let caller = from.filter(|_| message.expects_reply());
        let call = caller.map(|caller| Pending { caller, callee: to, serial: message.summary.serial });
        if let Some(call) = call {
            self.replies.check(call, limits.max_replies_per_connection, host)?;
        }
        if letter.descriptors.is_some() && !recipient.accepts_descriptors {
            return Err(Error::DescriptorsUnsupported);
        }
        let outgoing = letter.stamp()?;
        if let Some(call) = call {
            self.replies.insert(call, limits.reply_timeout.map(|after| (self.tokens.next(), after)), host);
        }
        host.send(to, &outgoing);
        self.eavesdrop(letter, Some(to), host);
        Ok(())
    }

    pub(crate) fn broadcast(&mut self, letter: &Letter<'_>, host: &mut dyn Host) -> Result<(), Error> {
        let sender = letter.from.map_or(DRIVER_SENDER, |peer| peer.0.get());
        self.distribute(letter, self.matches.subscribers(sender, letter.message), host)
    }

    /// Sends a message to peers whose rules match. One that cannot take it or may not have it misses it, and
    /// only monitors are told.
    pub(crate) fn distribute(
        &mut self,
        letter: &Letter<'_>,
        subscribers: Vec<PeerId>,
        host: &mut dyn Host,
    ) -> Result<(), Error> {
        if subscribers.is_empty() {
            return Ok(());
        }
        let (header, outgoing) = (letter.message.header(), letter.stamp()?);
        for to in subscribers {
            let outcome = (self.check_passage(letter.from, Target::Subscriber(to), &header, host))
                .and_then(|()| self.offer(letter.from, to, &outgoing, host));
            if let Err(error) = outcome {
                self.capture_error(letter.from, letter.message.summary.serial, &error, host);
            }
        }
        Ok(())
    }

    /// Sends a message that nobody waits for, if the peer can take it.
    pub(crate) fn offer(
        &mut self,
        from: Option<PeerId>,
        to: PeerId,
        message: &Outgoing,
        host: &mut dyn Host,
    ) -> Result<(), Error> {
        let Some(peer) = self.peers.get_mut(to).filter(|peer| !peer.leaving) else { return Ok(()) };
        peer.check_room(host.backlog(to), &self.settings.limits).inspect_err(|full| match from {
            Some(from) => host.refused(from, Some(to), full),
            None => host.refused(to, None, &format_args!("A message from the bus to it was dropped. {full}")),
        })?;
        if message.descriptors.is_some() && !peer.accepts_descriptors {
            return Err(Error::DescriptorsUnsupported);
        }
        host.send(to, message);
        Ok(())
    }
}
