//! The messages that the driver sends.
//!
//! Receive rules and monitors apply to them as to everybody's. A full queue drops them too, with one exception:
//! an answer that a caller waits for is always sent. Such answers are counted as the peer's overdraft, which
//! the bus bounds.

use std::os::fd::OwnedFd;
use std::sync::Arc;

use busway_shared::frame::{flag, kind};
use bytes::Bytes;

use super::{NAME, NAMELESS, PATH};
use crate::access::Target;
use crate::error::Error;
use crate::marshal::{Value, Writer};
use crate::message::{Asker, Header, Message};
use crate::route::Letter;
use crate::{Bus, Cause, Host, Outgoing, PeerId};

fn signal<'a>(member: &'a str, destination: Option<&'a str>) -> Header<'a> {
    let (path, interface, member) = (Some(PATH), Some(NAME), Some(member));
    Header { kind: kind::SIGNAL, path, interface, member, destination, ..Header::default() }
}

fn answer<'a>(serial: u32, error: Option<&'a str>, destination: Option<&'a str>) -> Header<'a> {
    let kind = if error.is_some() { kind::ERROR } else { kind::RETURN };
    Header { kind, error, destination, reply_serial: Some(serial), ..Header::default() }
}

fn explanation(error: &Error) -> Writer {
    Writer::of(Value::Str(&error.to_string()))
}

impl Bus {
    pub(crate) fn send_return(
        &mut self,
        to: Asker,
        signature: &str,
        body: Writer,
        descriptor: Option<OwnedFd>,
        host: &mut dyn Host,
    ) {
        self.send_answer(to, None, signature, body, descriptor, host);
    }

    pub(crate) fn send_error(&mut self, to: Asker, error: &Error, host: &mut dyn Host) {
        self.send_answer(to, Some(error.name()), "s", explanation(error), None, host);
    }

    /// Sends NameLost or NameAcquired.
    pub(crate) fn send_signal(&mut self, to: PeerId, member: &str, name: &str, host: &mut dyn Host) {
        let destination = self.peers.name(to).cloned();
        let header = signal(member, destination.as_deref());
        let message = self.compose(&header, Some(NAME), "s", Writer::of(Value::Str(name)));
        self.deliver(to, &header, &message, false, host);
    }

    pub(crate) fn broadcast_signal(&mut self, member: &str, arguments: &[&str], host: &mut dyn Host) {
        let mut body = Writer::default();
        arguments.iter().for_each(|argument| body.string(argument));
        let message = self.compose(&signal(member, None), Some(NAME), &"s".repeat(arguments.len()), body);
        let sent = self.with_letter(&message, |bus, letter| {
            bus.capture(letter, None, host);
            bus.broadcast(letter, host)
        });
        debug_assert!(sent.flatten().is_ok(), "the driver made an invalid signal");
    }

    /// Shows the monitors an error that the sender of the failed message, a peer or the driver, does not get.
    pub(crate) fn capture_error(
        &mut self,
        sender: Option<PeerId>,
        serial: u32,
        error: &Error,
        host: &mut dyn Host,
    ) {
        if !self.watchers.monitors.is_empty() {
            let name = sender.and_then(|peer| self.peers.name(peer)).cloned();
            let header = answer(serial, Some(error.name()), Some(name.as_deref().unwrap_or(NAME)));
            let message = self.compose(&header, Some(NAME), "s", explanation(error));
            let shown = self.with_letter(&message, |bus, letter| bus.monitor(letter, sender, host));
            debug_assert!(shown.is_ok(), "the driver made an invalid error");
        }
    }

    fn send_answer(
        &mut self,
        to: Asker,
        error: Option<&str>,
        signature: &str,
        body: Writer,
        descriptor: Option<OwnedFd>,
        host: &mut dyn Host,
    ) {
        let name = self.peers.name(to.peer).cloned();
        let destination = to.addressed.then_some(name.as_deref().unwrap_or(NAMELESS));
        let header =
            Header { descriptors: descriptor.is_some().into(), ..answer(to.serial, error, destination) };
        let mut message = self.compose(&header, to.addressed.then_some(NAME), signature, body);
        message.descriptors = descriptor.map(|descriptor| Arc::from([descriptor.into()]));
        self.deliver(to.peer, &header, &message, to.waits, host);
    }

    pub(super) fn compose(
        &mut self,
        header: &Header<'_>,
        sender: Option<&str>,
        signature: &str,
        body: Writer,
    ) -> Outgoing {
        self.driver_serial = self.driver_serial.checked_add(1).unwrap_or(1);
        let head =
            Writer::header(header, flag::NO_REPLY_EXPECTED, self.driver_serial, sender, (signature, &body));
        Outgoing { header: head.finish(), body: body.finish(), descriptors: None }
    }

    /// Lends the driver's own message to what routes clients' messages. Matching works from a summary, which
    /// only validation gives.
    pub(super) fn with_letter<T>(
        &mut self,
        message: &Outgoing,
        route: impl FnOnce(&mut Self, &Letter<'_>) -> T,
    ) -> Result<T, Error> {
        let (whole, descriptors) =
            (Bytes::from([&*message.header, &*message.body].concat()), message.descriptors.clone());
        let message = &Message::validate(&whole, &mut self.validator).map_err(|_| Error::MessageTooLong)?;
        Ok(route(self, &Letter { from: None, sender: NAME, message, descriptors }))
    }

    fn capture_own(&mut self, message: &Outgoing, to: Option<PeerId>, host: &mut dyn Host) {
        if !(self.watchers.monitors.is_empty() && self.taps.is_empty()) {
            let captured = self.with_letter(message, |bus, letter| bus.capture(letter, to, host));
            debug_assert!(captured.is_ok(), "the driver made an invalid message");
        }
    }

    /// Sends the message that was composed last.
    fn deliver(
        &mut self,
        to: PeerId,
        header: &Header<'_>,
        message: &Outgoing,
        awaited: bool,
        host: &mut dyn Host,
    ) {
        let serial = self.driver_serial;
        // An answer without a DESTINATION comes from the connection's other end, and never passes the bus.
        let on_bus = header.destination.is_some();
        let Some(peer) = self.peers.get(to).filter(|peer| !peer.monitors) else { return };
        let leaving = peer.leaving;
        if on_bus {
            self.capture_own(message, Some(to), host);
        }
        if leaving {
            return;
        }
        let target = Target::Addressee { peer: to, requested: header.reply_serial.is_some() };
        let allowed = if on_bus { self.check_passage(None, target, header, host) } else { Ok(()) };
        let outcome = allowed.and_then(|()| {
            if !awaited {
                return self.offer(None, to, message, host);
            }
            let (cause, size) = (Cause::Asked(None), message.size());
            let fits = self.check_queue(to, cause, size, host).is_ok();
            if let Some(peer) = self.peers.get_mut(to) {
                peer.overdraft = if fits { 0 } else { peer.overdraft.saturating_add(size.bytes) };
            }
            host.send_charged(to, message, cause);
            Ok(())
        });
        if let Err(error) = outcome {
            self.capture_error(None, serial, &error, host);
        }
    }
}
