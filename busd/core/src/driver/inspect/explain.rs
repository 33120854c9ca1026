//! Explain: follows a described message the way that `route` would take it, with the same look-ups and checks, and
//! stops short of every effect.

use std::sync::Arc;

use busway_shared::frame::field;

use super::description::Description;
use super::invalid;
use crate::access::Target;
use crate::delivery::by_peer;
use crate::driver::{Call, NAME, find_method, peer};
use crate::error::{DISCONNECTED, Error};
use crate::feed::FEEDS;
use crate::marshal::{Value, Writer, wire_len};
use crate::message::Message;
use crate::policy::Origin;
use crate::reply::Pending;
use crate::route::Letter;
use crate::rule::Rule;
use crate::{Backlog, Bus, DRIVER_SENDER, Ground, Host, Passage, PeerId, Prospect, Reason};

const MAX_RECIPIENTS: usize = 1024;
const MAX_RULES: usize = 8;

/// Whether the policy allows it, and the rule that decides.
type Ruling = Option<(bool, Option<Origin>)>;

struct Recipient {
    name: String,
    role: &'static str,
    rules: Vec<String>,
    /// Why it would not get the message.
    refusal: Option<String>,
    /// The send rules', and the receive rules'.
    rulings: [Ruling; 2],
}

/// A message that is not sent.
struct Rehearsal<'a> {
    bus: &'a mut Bus,
    host: &'a mut dyn Host,
    letter: &'a Letter<'a>,
    size: Backlog,
    assumes_call: bool,
    recipients: Vec<Recipient>,
    omitted: usize,
    /// The peers that the policy was asked about, and its answers.
    passages: Vec<Passage>,
}

pub(super) fn explain(bus: &mut Bus, call: &mut Call<'_>) -> Result<Writer, Error> {
    bus.check_oversight(call.from, "who would get a message")?;
    call.host.make_way();
    let description = Description::read(&mut call.arguments)?;
    let from = match description.sender {
        None => Some(call.from),
        Some(NAME) => None,
        Some(name) => Some(bus.names.owner(name).ok_or_else(|| Error::NoOwner("owner", name.into()))?),
    };
    let sender = from.and_then(|peer| bus.peers.name(peer)).cloned();
    let sender = sender.as_deref().unwrap_or(NAME);
    let (bytes, len) = description.compose(sender);
    let message = &Message::validate(&bytes, &mut bus.validator)
        .map_err(|fault| invalid(&format!("Such a message is invalid: {fault}")))?;
    let destination = message.text(field::DESTINATION);
    if from.is_none() && destination.is_some() {
        return Err(invalid(
            "Of the bus's own messages only broadcasts can be explained; leave out Destination",
        ));
    }

    let size = Backlog { bytes: len, descriptors: message.summary.unix_fds as usize };
    let letter =
        &Letter { from, sender, message, descriptors: (size.descriptors > 0).then(|| Arc::from([])) };
    let (host, assumes_call) = (&mut *call.host, description.assumes_call);
    let mut rehearsal = Rehearsal {
        bus,
        host,
        letter,
        size,
        assumes_call,
        recipients: Vec::new(),
        omitted: 0,
        passages: Vec::new(),
    };
    let error = rehearsal.run().err();
    let obstacles = rehearsal.obstacles();

    let text = error.as_ref().map(Error::to_string);
    let recipients = |body: &mut Writer| body.array(4, &rehearsal.recipients, write_recipient);
    let write_obstacles = |body: &mut Writer| {
        body.array(8, &obstacles, |body, (code, why)| {
            body.string(code);
            body.string(why);
        });
    };
    Ok(Writer::dictionary([
        ("Sender", Some(Value::Str(sender))),
        ("Recipients", Some(Value::Other("aa{sv}", &recipients))),
        ("Omitted", Some(Value::U32(wire_len(rehearsal.omitted)))),
        ("Error", error.as_ref().map(|error| Value::Str(error.name()))),
        ("ErrorText", text.as_deref().map(Value::Str)),
        ("Lane", Some(Value::Str(if obstacles.is_empty() { "inline" } else { "daemon" }))),
        ("Obstacles", Some(Value::Other("a(ss)", &write_obstacles))),
    ]))
}

impl Rehearsal<'_> {
    /// Lists the recipients. An error is what the sender would get.
    fn run(&mut self) -> Result<(), Error> {
        let (letter, message) = (self.letter, self.letter.message);
        self.check_size()?;
        let destination = message.text(field::DESTINATION);
        if destination.is_none() && message.text(field::INTERFACE) == Some(peer::INTERFACE.name) {
            return Err(Error::UnknownPeerMethod);
        }
        let to = destination.and_then(|name| self.bus.addressee(name, (letter.from, message), self.host));
        let outcome = match (destination, to) {
            (Some(NAME), _) => self.call_driver().map(|()| self.eavesdrop(None)),
            (_, Some(to)) => self.unicast(to).map(|()| self.eavesdrop(Some(to))),
            (Some(name), None) if message.auto_starts() => self.activate(name),
            (Some(name), None) => Err(Error::NoDestination(name.into())),
            (None, None) => {
                self.broadcast();
                Ok(())
            }
        };
        for (monitor, positions) in by_peer(&self.bus.monitoring(letter, to)) {
            let rules = self.bus.watchers.monitors.get(&monitor);
            let rules = texts(positions.filter_map(|at| Some(&rules?.get(at)?.0)));
            let outcome = self.bus.check_offer(letter.from, monitor, self.size, self.host);
            self.list(self.name(monitor), "monitor", rules, [None, None], &outcome);
        }
        outcome
    }

    fn check_size(&self) -> Result<(), Error> {
        let Some(sender) = self.letter.from.and_then(|peer| self.bus.peers.get(peer)) else { return Ok(()) };
        let most = self.host.max_message();
        let offence = if self.size.bytes > most.bytes {
            format!("the message is longer than max_message_size={}", most.bytes)
        } else if self.size.descriptors > most.descriptors {
            format!("the message has more descriptors than max_message_unix_fds={}", most.descriptors)
        } else if self.size.descriptors > 0 && !sender.accepts_descriptors {
            "it has not negotiated descriptors".into()
        } else {
            return Ok(());
        };
        let text = format!("The bus would disconnect the sender: {offence}");
        Err(Error::foreign(DISCONNECTED, &text))
    }

    fn call_driver(&mut self) -> Result<(), Error> {
        let Letter { from, message, .. } = *self.letter;
        let (rulings, outcome) = self.judge(Target::Driver);
        self.list(NAME.into(), "driver", Vec::new(), rulings, &outcome);
        outcome?;
        if message.is_call() {
            let method = find_method(message, message.text(field::PATH).unwrap_or_default())?;
            if let Some(from) = from.filter(|&from| method.privileged && !self.bus.is_privileged(from)) {
                return Err(self.bus.unprivileged(from, method.name));
            }
        }
        Ok(())
    }

    fn unicast(&mut self, to: PeerId) -> Result<(), Error> {
        let Letter { from, message, .. } = *self.letter;
        let call =
            from.zip(message.reply_serial()).map(|(callee, serial)| Pending { caller: to, callee, serial });
        let awaited = |call| self.assumes_call || self.bus.replies.has(call, self.host);
        let requested = message.is_reply() && call.is_some_and(awaited);
        let (rulings, outcome) = self.judge(Target::Addressee { peer: to, requested });
        let cause = crate::Cause::of_unicast(from, requested);
        let outcome = outcome
            .and_then(|()| self.bus.check_delivery(self.letter, to, cause, self.size, self.host).map(drop));
        self.list(self.name(to), "destination", Vec::new(), rulings, &outcome);
        outcome
    }

    fn activate(&mut self, name: &str) -> Result<(), Error> {
        let service = self.bus.find_service(name, self.host)?;
        let (rulings, outcome) =
            if service.is_some() { self.judge(Target::Absent(name)) } else { ([None, None], Ok(())) };
        let outcome =
            outcome.and_then(|()| self.bus.check_start(self.letter, name, service.as_ref(), self.size));
        self.list(name.into(), "activation", Vec::new(), rulings, &outcome);
        outcome
    }

    fn broadcast(&mut self) {
        let sender = self.letter.from.map_or(DRIVER_SENDER, |peer| peer.0.get());
        let mut selected = self.bus.matches.select(sender, self.letter.message);
        selected.retain(|&(peer, _)| peer != FEEDS);
        self.distribute("subscriber", &selected);
        let feeds = self.bus.feeds_wanting(sender, self.letter.message).into_iter();
        for (peer, rules) in feeds.map(|(peer, rules)| (peer, texts(rules.into_iter()))).collect::<Vec<_>>() {
            let (rulings, outcome) = self.judge(Target::Subscriber(peer));
            let outcome = outcome.and_then(|()| self.check_datagram());
            self.list(self.name(peer), "feed", rules, rulings, &outcome);
        }
    }

    fn check_datagram(&self) -> Result<(), Error> {
        use busway_shared::feed::{HEADER_LEN, MAX_DATAGRAM};
        let fits = self.size.descriptors == 0 && HEADER_LEN + self.size.bytes <= MAX_DATAGRAM;
        fits.then_some(()).ok_or_else(|| Error::Rejected("No feed can carry it: it counts as lost".into()))
    }

    fn eavesdrop(&mut self, to: Option<PeerId>) {
        self.distribute("eavesdropper", &self.bus.eavesdropping(self.letter, to));
    }

    fn distribute(&mut self, role: &'static str, selected: &[(PeerId, usize)]) {
        for (to, ids) in by_peer(selected) {
            if self.recipients.len() == MAX_RECIPIENTS {
                self.omitted += 1;
                continue;
            }
            let rules = texts(ids.filter_map(|id| Some(&self.bus.matches.get(id)?.rule)));
            let (rulings, outcome) = self.judge(Target::Subscriber(to));
            let outcome =
                outcome.and_then(|()| self.bus.check_offer(self.letter.from, to, self.size, self.host));
            self.list(self.name(to), role, rules, rulings, &outcome);
        }
    }

    fn judge(&mut self, target: Target<'_>) -> ([Ruling; 2], Result<(), Error>) {
        let (from, header) = (self.letter.from, self.letter.message.header());
        let outcome = self.bus.judge_passage(from, target, &header, &mut |_| {});
        let (allowed, decision) = (outcome.is_ok(), outcome.as_ref().ok().copied().flatten());
        self.passages.extend(target.peer().map(|to| Passage { to, allowed, decision }));
        let rulings = self.bus.verdicts(from, target, &header).map(|verdict| {
            let origin = |ground| if let Ground::Rule(origin) = ground { Some(origin.clone()) } else { None };
            verdict.map(|verdict| (verdict.allow, origin(verdict.ground)))
        });
        (rulings, outcome.map(drop))
    }

    fn list(
        &mut self,
        name: String,
        role: &'static str,
        rules: Vec<String>,
        rulings: [Ruling; 2],
        outcome: &Result<(), Error>,
    ) {
        if self.recipients.len() == MAX_RECIPIENTS {
            self.omitted += 1;
        } else {
            let refusal = outcome.as_ref().err().map(Error::to_string);
            self.recipients.push(Recipient { name, role, rules, refusal, rulings });
        }
    }

    fn name(&self, peer: PeerId) -> String {
        self.bus.unique_name(peer).unwrap_or_default().into()
    }

    fn obstacles(&self) -> Vec<Reason> {
        let Letter { from, message, .. } = *self.letter;
        let Some(from) = from.filter(|_| message.text(field::DESTINATION) != Some(NAME)) else {
            return vec![("driver", "The daemon itself is one end of it".into())];
        };
        self.host.obstacles(Prospect {
            from,
            message: message.bytes,
            len: self.size.bytes,
            passages: &self.passages,
            assumes_call: self.assumes_call,
        })
    }
}

fn texts<'a>(rules: impl Iterator<Item = &'a Rule>) -> Vec<String> {
    rules.take(MAX_RULES).map(Rule::to_string).collect()
}

fn write_recipient(body: &mut Writer, recipient: &Recipient) {
    let rules: Vec<_> = recipient.rules.iter().map(String::as_str).collect();
    let [send, receive] = recipient.rulings.each_ref().map(|ruling| {
        ruling.as_ref().map(|(allow, origin)| {
            move |body: &mut Writer| {
                body.align(8);
                body.u32((*allow).into());
                body.string(&origin.as_ref().map(|it| it.file.to_string_lossy()).unwrap_or_default());
                body.u32(origin.as_ref().map_or(0, |it| it.line));
            }
        })
    });
    body.entries([
        ("Name", Some(Value::Str(&recipient.name))),
        ("Role", Some(Value::Str(recipient.role))),
        ("Rules", Some(Value::Strs(&rules))),
        ("Receives", Some(Value::Bool(recipient.refusal.is_none()))),
        ("Why", recipient.refusal.as_deref().map(Value::Str)),
        ("Send", send.as_ref().map(|write| Value::Other("(bsu)", write))),
        ("Receive", receive.as_ref().map(|write| Value::Other("(bsu)", write))),
    ]);
}
