//! Messages without a DESTINATION that are no broadcasts.
//!
//! They are meant for the connection's other end, not for the bus. dbus-daemon leaves them to libdbus, which
//! answers even before Hello, checks no signature, and names neither a sender nor a destination.

use busway_shared::frame::{field, kind};

use super::{introspectable, peer};
use crate::error::Error;
use crate::marshal::{Value, Writer};
use crate::message::Message;
use crate::{Bus, Host, PeerId};

impl Bus {
    /// Handles a message without a DESTINATION, unless it is a broadcast. Says whether it did.
    pub(crate) fn answer_unaddressed(
        &mut self,
        from: PeerId,
        message: &Message<'_>,
        host: &mut dyn Host,
    ) -> bool {
        let interface = message.text(field::INTERFACE);
        let answer = if interface == Some(peer::INTERFACE.name) {
            match message.text(field::MEMBER).filter(|_| message.is_call()) {
                Some("Ping") => Ok(("", Writer::default())),
                Some("GetMachineId") => peer::machine_id(self).map(|body| ("s", body)),
                _ => Err(Error::UnknownPeerMethod),
            }
        } else if message.is_call_to(introspectable::INTERFACE.name, "Introspect") {
            Ok(("s", Writer::of(Value::Str(&introspectable::node("")))))
        } else if message.is_call() {
            Err(Error::UnaddressedCall {
                member: message.text(field::MEMBER).unwrap_or_default().into(),
                signature: message.text(field::SIGNATURE).unwrap_or_default().into(),
                interface: interface.unwrap_or("(null)").into(),
            })
        } else {
            return message.summary.kind != kind::SIGNAL;
        };
        match answer {
            Ok((signature, body)) => self.send_return(message.asker(from), signature, body, None, host),
            Err(error) => self.send_error(message.asker(from), &error, host),
        }
        true
    }
}
