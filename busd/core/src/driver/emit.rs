//! The messages that the driver sends.
//!
//! A full queue drops them, as it drops everybody's, with one exception: an answer that a caller waits for is
//! always sent. Such answers are counted as the peer's overdraft, which the bus bounds.

use busway_shared::frame::{field, flag, kind};

use super::{NAME, PATH};
use crate::error::Error;
use crate::marshal::{Value, Writer, wire_len};
use crate::message::{Asker, Message};
use crate::{Bus, DRIVER_SENDER, Host, Outgoing, PeerId};

/// dbus-daemon's DESTINATION for a peer that has not said Hello.
const NAMELESS: &str = ":not.active.yet";

type Field<'a> = Option<(u8, Value<'a>)>;

impl Bus {
    pub(super) fn send_return(&mut self, to: Asker, signature: &str, body: Writer, host: &mut dyn Host) {
        self.send_answer(to, None, signature, body, host);
    }

    pub(crate) fn send_error(&mut self, to: Asker, error: &Error, host: &mut dyn Host) {
        self.send_answer(to, Some(error.name()), "s", Writer::of(Value::Str(&error.to_string())), host);
    }

    /// Sends NameLost or NameAcquired.
    pub(super) fn send_signal(&mut self, to: PeerId, member: &str, name: &str, host: &mut dyn Host) {
        let destination = self.peers.name(to).cloned();
        let body = Writer::of(Value::Str(name));
        let header = self.signal_header(destination.as_deref(), member, "s", &body);
        self.deliver(
            to,
            &Outgoing { header: header.finish(), body: body.finish(), descriptors: None },
            false,
            host,
        );
    }

    /// Takes the name, its old owner and its new owner.
    pub(super) fn broadcast_owner_changed(&mut self, arguments: [&str; 3], host: &mut dyn Host) {
        let mut body = Writer::default();
        arguments.iter().for_each(|argument| body.string(argument));
        let mut whole = self.signal_header(None, "NameOwnerChanged", "sss", &body);
        let header_len = whole.len();
        whole.raw(&body.finish());
        let mut whole = whole.finish();

        // The index and the matcher work from a summary, which only validation gives.
        let summarised = Message::validate(&whole, &mut self.validator);
        debug_assert!(summarised.is_ok(), "the driver made an invalid signal");
        let subscribers =
            summarised.map(|signal| self.matches.subscribers(DRIVER_SENDER, &signal)).unwrap_or_default();
        let signal = Outgoing { header: whole.split_to(header_len), body: whole, descriptors: None };
        for subscriber in subscribers {
            self.deliver(subscriber, &signal, false, host);
        }
    }

    fn send_answer(
        &mut self,
        to: Asker,
        error: Option<&str>,
        signature: &str,
        body: Writer,
        host: &mut dyn Host,
    ) {
        let destination = self.peers.name(to.peer).cloned();
        let fields = [
            to.addressed
                .then_some((field::DESTINATION, Value::Str(destination.as_deref().unwrap_or(NAMELESS)))),
            error.map(|name| (field::ERROR_NAME, Value::Str(name))),
            Some((field::REPLY_SERIAL, Value::U32(to.serial))),
            (!signature.is_empty()).then_some((field::SIGNATURE, Value::Signature(signature))),
            to.addressed.then_some((field::SENDER, Value::Str(NAME))),
        ];
        let header = self.header(if error.is_some() { kind::ERROR } else { kind::RETURN }, &fields, &body);
        let answer = Outgoing { header: header.finish(), body: body.finish(), descriptors: None };
        self.deliver(to.peer, &answer, to.waits, host);
    }

    fn signal_header(
        &mut self,
        destination: Option<&str>,
        member: &str,
        signature: &str,
        body: &Writer,
    ) -> Writer {
        let fields = [
            Some((field::PATH, Value::Path(PATH))),
            Some((field::INTERFACE, Value::Str(NAME))),
            Some((field::MEMBER, Value::Str(member))),
            destination.map(|name| (field::DESTINATION, Value::Str(name))),
            Some((field::SIGNATURE, Value::Signature(signature))),
            Some((field::SENDER, Value::Str(NAME))),
        ];
        self.header(kind::SIGNAL, &fields, body)
    }

    fn header(&mut self, kind: u8, fields: &[Field<'_>], body: &Writer) -> Writer {
        self.driver_serial = self.driver_serial.checked_add(1).unwrap_or(1);
        let mut header = Writer::default();
        header.raw(&[b'l', kind, flag::NO_REPLY_EXPECTED, 1]);
        header.u32(wire_len(body.len()));
        header.u32(self.driver_serial);
        header.array(8, fields.iter().flatten(), |header, &(code, value)| {
            header.raw(&[code]);
            header.variant(value);
        });
        header.align(8);
        header
    }

    fn deliver(&mut self, to: PeerId, message: &Outgoing, awaited: bool, host: &mut dyn Host) {
        let Some(peer) = self.peers.get_mut(to).filter(|peer| !peer.leaving) else { return };
        if let Err(full) = peer.check_room(host.backlog(to), &self.settings.limits) {
            if !awaited {
                return host.refused(
                    to,
                    None,
                    &format_args!("A message from the bus to it was dropped. {full}"),
                );
            }
            peer.overdraft = peer.overdraft.saturating_add(message.header.len() + message.body.len());
        }
        host.send(to, message);
    }
}
