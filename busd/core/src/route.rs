//! Carries a message to peers.
//!
//! A call is recorded only once nothing can stop its delivery, and a reply that ends a call either reaches
//! the caller or is replaced by an error. So a caller gets exactly one answer.

use std::sync::Arc;

use busway_shared::feed::Topics;
use busway_shared::frame::field;
use busway_shared::index::Bucket;

use crate::access::Target;
use crate::error::Error;
use crate::feed::FEEDS;
use crate::index::Subscription;
use crate::message::{Asker, Message};
use crate::reply::Pending;
use crate::{Bus, CallNote, Cause, DRIVER_SENDER, Descriptor, Host, Outgoing, PeerId};

/// A message on its way.
pub(crate) struct Letter<'a> {
    /// `None` is the driver.
    pub from: Option<PeerId>,
    /// Its true SENDER.
    pub sender: &'a str,
    pub message: &'a Message<'a>,
    pub descriptors: Option<Arc<[Descriptor]>>,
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
        let to = destination.and_then(|name| self.addressee(name, (letter.from, letter.message), host));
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
                    (Some(name), Some(to)) => self
                        .unicast(letter, to, host)
                        .inspect(|()| self.count_dispatch(name, letter.message, to)),
                    (Some(name), None) => Err(Error::NoDestination(name.into())),
                    (None, _) => self.broadcast(letter, host),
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
            host.refused(from, to, &error.for_log());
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
        let cause = Cause::of_unicast(from, requested);
        let call = self.check_delivery(letter, to, cause, message.size(), host)?;
        let outgoing = letter.stamp()?;
        self.peers.note_room(to, from.filter(|_| !requested).unwrap_or(to));
        if let Some(call) = call {
            let member =
                message.summary.field(field::MEMBER).and_then(|span| message.bytes.get(span.range()));
            let note = CallNote::new(host.now(), member.unwrap_or_default());
            let timer = self.settings.limits.reply_timeout.map(|after| (self.tokens.next(), after));
            self.replies.insert(call, note, timer, || self.peers.uid(call.caller), host);
        }
        host.send_charged(to, &outgoing, cause);
        self.eavesdrop(letter, Some(to), host);
        Ok(())
    }

    pub(crate) fn broadcast(&mut self, letter: &Letter<'_>, host: &mut dyn Host) -> Result<(), Error> {
        let sender = letter.from.map_or(DRIVER_SENDER, |peer| peer.0.get());
        let mut selected = self.matches.select(sender, letter.message);
        let mut topics = Topics::default();
        for (_, id) in selected.drain(selected.partition_point(|&(peer, _)| peer != FEEDS)..) {
            if let Some(Subscription { rule, .. }) = self.matches.get(id) {
                topics
                    .add(Bucket { hash: rule.hash, sender: if rule.sender.is_some() { sender } else { 0 } });
            }
        }
        if topics != Topics::default() {
            self.feed(letter, sender, topics, host);
        }
        self.distribute(letter, &selected, host)
    }
}
