//! The driver: the peer called `org.freedesktop.DBus`, which is the bus itself.
//!
//! Each interface is a table, and dispatch, introspection and the properties all read those tables. A handler
//! runs only after its call's signature was checked, and changes nothing if it fails.

mod activation;
mod bounce;
mod connection;
mod credentials;
mod dbus;
mod emit;
mod feeds;
mod inspect;
mod introspectable;
mod monitoring;
mod names;
mod peer;
mod properties;
mod rules;
mod stats;
mod status;
mod taps;

use std::os::fd::OwnedFd;

use busway_shared::frame::field;

pub use self::introspectable::introspect;
pub(crate) use self::stats::{Peaks, Statistics};
use crate::access::Target;
use crate::error::Error;
use crate::marshal::{Reader, Writer};
use crate::message::{Asker, Message};
use crate::route::Letter;
use crate::rule::Rule;
use crate::{Bus, Host, PeerId, Settings};

/// The driver's bus name, which is also the name of its main interface.
pub(crate) const NAME: &str = "org.freedesktop.DBus";

/// What dbus-daemon calls a peer that has not said Hello.
pub(crate) const NAMELESS: &str = ":not.active.yet";

const PATH: &str = "/org/freedesktop/DBus";

/// In the order in which a call without INTERFACE searches them.
const INTERFACES: [&Interface; 10] = [
    &dbus::INTERFACE,
    &properties::INTERFACE,
    &introspectable::INTERFACE,
    &monitoring::INTERFACE,
    &stats::INTERFACE,
    &status::INTERFACE,
    &feeds::INTERFACE,
    &inspect::INTERFACE,
    &taps::INTERFACE,
    &peer::INTERFACE,
];

struct Interface {
    name: &'static str,
    /// Whether it answers at every object path, or at [`PATH`] alone.
    any_path: bool,
    /// Whether a client has to learn of it from the `Interfaces` property.
    optional: bool,
    methods: &'static [Method],
    /// Names, and the types of their arguments.
    signals: &'static [(&'static str, &'static [&'static str])],
    properties: &'static [Property],
}

/// Makes the body of a method's reply.
type Handler = fn(&mut Bus, &mut Call<'_>) -> Result<Writer, Error>;

struct Method {
    name: &'static str,
    inputs: &'static [&'static str],
    /// One type, or none.
    output: &'static str,
    handler: Handler,
    /// Whether only root and the bus's own user may call it, and only at [`PATH`].
    privileged: bool,
}

impl Method {
    const fn privileged(self) -> Self {
        Self { privileged: true, ..self }
    }
}

const fn method(
    name: &'static str,
    inputs: &'static [&str],
    output: &'static str,
    handler: Handler,
) -> Method {
    Method { name, inputs, output, handler, privileged: false }
}

/// A constant of type `as`, as all the driver's properties are.
struct Property {
    name: &'static str,
    value: fn(&Settings) -> Vec<&'static str>,
}

/// What a handler knows of its call.
struct Call<'a> {
    from: PeerId,
    path: &'a str,
    arguments: Reader<'a>,
    asker: Asker,
    host: &'a mut dyn Host,
    /// A handler sets this if there is more to do than to send what it returns.
    sequel: Sequel,
}

enum Sequel {
    Answer,
    /// The body refers to this descriptor.
    AnswerWith(OwnedFd),
    /// The handler has put the asker where it will be answered from.
    AnswerLater,
    /// After the answer, the caller owns its unique name. Clients take the first message for that answer.
    Welcome,
    /// After the answer, the caller is a monitor with these rules.
    Monitor(Vec<Rule>),
}

/// What a handler has made of a call.
struct Handled {
    signature: &'static str,
    body: Writer,
    sequel: Sequel,
}

fn interfaces_at(path: &str) -> impl Iterator<Item = &'static Interface> {
    INTERFACES.into_iter().filter(move |interface| interface.any_path || path == PATH)
}

fn find_method(message: &Message<'_>, path: &str) -> Result<&'static Method, Error> {
    let wanted = message.text(field::INTERFACE);
    let member = message.text(field::MEMBER).unwrap_or_default();
    let mut interfaces =
        interfaces_at(path).filter(|interface| wanted.is_none_or(|name| name == interface.name)).peekable();
    if interfaces.peek().is_none() {
        return Err(Error::UnknownInterface(member.into()));
    }
    let method = interfaces.flat_map(|interface| interface.methods).find(|method| method.name == member);
    method.ok_or_else(|| Error::UnknownMethod(member.into()))
}

impl Bus {
    /// Handles a message whose DESTINATION is the driver.
    pub(crate) fn call_driver(
        &mut self,
        from: PeerId,
        letter: &Letter<'_>,
        host: &mut dyn Host,
    ) -> Result<(), Error> {
        let message = letter.message;
        // dbus-daemon's monitors see a Hello under the name that it gave, and ActivationFailure after its errors.
        let capture_after = self.peers.name(from).is_none() || activation::is_failure(message);
        if !capture_after {
            self.capture(letter, None, host);
        }
        let handled = self.dispatch(from, message, host);
        let name = self.peers.name(from).cloned();
        let sender = name.as_deref().unwrap_or(NAMELESS);
        let letter = &Letter { sender, descriptors: letter.descriptors.clone(), ..*letter };
        if capture_after {
            self.capture(letter, None, host);
        }
        if let Some(handled) = handled? {
            self.conclude(message.asker(from), handled, host);
        }
        self.eavesdrop(letter, None, host);
        Ok(())
    }

    /// Gives `None` for a message that is no call.
    fn dispatch(
        &mut self,
        from: PeerId,
        message: &Message<'_>,
        host: &mut dyn Host,
    ) -> Result<Option<Handled>, Error> {
        message.check_kind()?;
        if self.peers.name(from).is_some() {
            self.check_passage(Some(from), Target::Driver, &message.header(), host)?;
        } else if !message.is_call_to(NAME, "Hello") {
            return Err(Error::NoHello);
        }
        if activation::is_failure(message) {
            activation::failure(self, from, message, host)?;
        }
        if !message.is_call() {
            return Ok(None);
        }

        let path = message.text(field::PATH).unwrap_or_default();
        let method = find_method(message, path)?;
        if method.privileged {
            self.check_privileged(from, method.name, host)?;
            if path != PATH {
                return Err(Error::WrongPath(method.name));
            }
        }
        let signature = message.text(field::SIGNATURE).unwrap_or_default();
        if !signature.bytes().eq(method.inputs.iter().flat_map(|input| input.bytes())) {
            let (found, expected) = (signature.into(), method.inputs.concat());
            return Err(Error::WrongSignature { method: method.name, found, expected });
        }

        let (arguments, asker) = (message.arguments(), message.asker(from));
        let mut call = Call { from, path, arguments, asker, host, sequel: Sequel::Answer };
        let body = (method.handler)(self, &mut call)?;
        if body.is_too_long() {
            return Err(Error::ReplyTooLong);
        }
        Ok(Some(Handled { signature: method.output, body, sequel: call.sequel }))
    }

    fn conclude(&mut self, asker: Asker, Handled { signature, body, sequel }: Handled, host: &mut dyn Host) {
        let answer = |descriptor| {
            // NO_REPLY_EXPECTED makes dbus-daemon leave out only the replies that would be empty.
            if asker.waits || !signature.is_empty() {
                self.send_return(asker, signature, body, descriptor, host);
            }
        };
        match sequel {
            Sequel::Answer => answer(None),
            Sequel::AnswerWith(descriptor) => answer(Some(descriptor)),
            Sequel::AnswerLater => {}
            Sequel::Welcome => {
                answer(None);
                self.own_unique_name(asker.peer, host);
            }
            Sequel::Monitor(rules) => {
                answer(None);
                self.become_monitor(asker.peer, rules, host);
            }
        }
    }
}
