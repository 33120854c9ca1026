//! Messages that are lost because their descriptors cannot be carried.
//!
//! The sender is told, whoever waits for an answer gets exactly one, and nobody is disconnected.

use std::collections::VecDeque;

use busway_shared::frame::field;
use bytes::Bytes;

use crate::error::{Error, LIMITS_EXCEEDED, Violation};
use crate::message::{Asker, Message};
use crate::reply::Pending;
use crate::{Bus, Host, PeerId};

const NO_ROOM: &str =
    "Rejected: the bus had no room for the message's descriptors (raise its limit on open files)";

impl Bus {
    /// Like [`handle_message`](Self::handle_message), if the host could not keep whatever descriptors came along.
    ///
    /// # Errors
    ///
    /// The peer broke the protocol.
    pub fn handle_stripped(
        &mut self,
        from: PeerId,
        bytes: Bytes,
        host: &mut impl Host,
    ) -> Result<(), Violation> {
        match self.handle_message(from, bytes.clone(), &mut VecDeque::new(), host) {
            Err(Violation::MissingDescriptors { .. }) => {}
            outcome => return outcome,
        }
        let message = Message::validate(&bytes, &mut self.validator).map_err(Violation::Invalid)?;
        let error = Error::foreign(LIMITS_EXCEEDED, NO_ROOM);
        let to = (message.text(field::DESTINATION))
            .and_then(|name| self.addressee(name, (Some(from), &message), host));
        host.refused(from, to, &error);
        if let Some((caller, serial)) = to.zip(message.reply_serial()).filter(|_| message.is_reply())
            && self.replies.take(Pending { caller, callee: from, serial }, host)
        {
            self.send_error(Asker::waiting(caller, serial), &error, host);
        }
        self.tell_sender(from, &message, &error, host);
        Ok(())
    }

    /// Takes back a message that was sent to a peer, and of which the host will write nothing. A subscriber or a
    /// monitor just misses it.
    pub fn bounce(&mut self, to: PeerId, bytes: &Bytes, error_name: &str, text: &str, host: &mut impl Host) {
        let Ok(message) = Message::validate(bytes, &mut self.validator) else { return };
        let (from, error) = (self.owner_in(&message, field::SENDER), Error::foreign(error_name, text));
        if message.expects_reply() {
            let serial = message.summary.serial;
            if let Some(caller) = from
                && self.replies.take(Pending { caller, callee: to, serial }, host)
            {
                self.send_error(Asker::waiting(caller, serial), &error, host);
            }
        } else if message.text(field::DESTINATION).is_some_and(|name| self.names.is_owner(name, to)) {
            if let Some(serial) = message.reply_serial().filter(|_| message.is_reply()) {
                self.send_error(Asker::waiting(to, serial), &error, host);
            }
            if let Some(from) = from {
                self.tell_sender(from, &message, &error, host);
            }
        }
    }

    fn owner_in(&self, message: &Message<'_>, code: u8) -> Option<PeerId> {
        self.names.owner(message.text(code)?)
    }

    /// Nothing bounds how many messages a peer can lose, so a full queue is not told.
    fn tell_sender(&mut self, from: PeerId, message: &Message<'_>, error: &Error, host: &mut dyn Host) {
        self.send_error(Asker { waits: false, ..message.asker(from) }, error, host);
    }
}
