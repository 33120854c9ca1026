//! Carries a peer's message to other peers.
//!
//! A call is recorded only once nothing can stop its delivery, and a reply that ends a call either reaches
//! the caller or is replaced by an error. So a caller gets exactly one answer.

use std::os::fd::OwnedFd;
use std::sync::Arc;

use crate::error::Error;
use crate::message::{Asker, Message};
use crate::reply::Pending;
use crate::{Bus, Host, PeerId};

/// A message on its way from a peer that has a name.
pub(crate) struct Letter<'a> {
    pub from: PeerId,
    /// That peer's unique name.
    pub sender: &'a str,
    pub message: &'a Message<'a>,
    pub descriptors: Option<Arc<[OwnedFd]>>,
}

impl Bus {
    pub(crate) fn unicast(
        &mut self,
        letter: Letter<'_>,
        to: PeerId,
        host: &mut dyn Host,
    ) -> Result<(), Error> {
        letter.message.check_kind()?;
        // The field makes a reply, whatever the type: libdbus would take even a signal for one.
        let Some(serial) = letter.message.reply_serial() else { return self.forward(letter, to, host) };
        let requested = self.replies.take(Pending { caller: to, callee: letter.from, serial }, host);
        if !requested && !self.settings.unrequested_replies {
            return Err(Error::UnrequestedReply(serial));
        }
        let outcome = self.forward(letter, to, host);
        if requested && let Err(error) = &outcome {
            self.send_error(Asker::waiting(to, serial), error, host);
        }
        outcome
    }

    fn forward(&mut self, letter: Letter<'_>, to: PeerId, host: &mut dyn Host) -> Result<(), Error> {
        let Letter { from, sender, message, descriptors } = letter;
        let limits = &self.settings.limits;
        let recipient = self.peers.get_mut(to).ok_or(Error::CalleeLeft)?;
        recipient.check_room(host.backlog(to), limits)?;
        let call = message.expects_reply().then_some(Pending {
            caller: from,
            callee: to,
            serial: message.summary.serial,
        });
        if let Some(call) = call {
            self.replies.check(call, limits.max_replies_per_connection, host)?;
        }
        if descriptors.is_some() && !recipient.accepts_descriptors {
            return Err(Error::DescriptorsUnsupported);
        }
        let outgoing = message.stamp(sender, descriptors)?;
        if let Some(call) = call {
            self.replies.insert(call, host);
        }
        host.send(to, &outgoing);
        Ok(())
    }

    /// Sends a signal to its subscribers. One that cannot take it misses it, and the sender is not told.
    pub(crate) fn broadcast(&mut self, letter: Letter<'_>, host: &mut dyn Host) -> Result<(), Error> {
        let Letter { from, sender, message, descriptors } = letter;
        if message.reply_serial().is_some() && !self.settings.unrequested_replies {
            return Ok(());
        }
        let subscribers = self.matches.subscribers(from.0.get(), message);
        if subscribers.is_empty() {
            return Ok(());
        }
        let outgoing = message.stamp(sender, descriptors)?;
        for to in subscribers {
            let Some(subscriber) = self.peers.get_mut(to) else { continue };
            match subscriber.check_room(host.backlog(to), &self.settings.limits) {
                Err(full) => host.refused(from, Some(to), &full),
                Ok(()) if outgoing.descriptors.is_some() && !subscriber.accepts_descriptors => {}
                Ok(()) => host.send(to, &outgoing),
            }
        }
        Ok(())
    }
}
