//! The driver: the peer called `org.freedesktop.DBus`, which is the bus itself.
//!
//! Each interface is a table, and dispatch, introspection and the properties all read those tables. A handler
//! runs only after its call's signature was checked, and changes nothing if it fails.

mod activation;
mod connection;
mod credentials;
mod dbus;
mod emit;
mod introspectable;
mod names;
mod peer;
mod properties;
mod rules;
mod status;

use busway_shared::frame::{MAX_ARRAY, field};

use crate::error::Error;
use crate::marshal::{Reader, Writer};
use crate::message::Message;
use crate::{Bus, Host, PeerId};

/// The driver's bus name, which is also the name of its main interface.
pub(crate) const NAME: &str = "org.freedesktop.DBus";

const PATH: &str = "/org/freedesktop/DBus";

/// In the order in which a call without INTERFACE searches them.
const INTERFACES: [&Interface; 5] = [
    &dbus::INTERFACE,
    &properties::INTERFACE,
    &introspectable::INTERFACE,
    &status::INTERFACE,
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
}

const fn method(
    name: &'static str,
    inputs: &'static [&str],
    output: &'static str,
    handler: Handler,
) -> Method {
    Method { name, inputs, output, handler }
}

/// A constant of type `as`, as all the driver's properties are.
struct Property {
    name: &'static str,
    value: fn() -> Vec<&'static str>,
}

/// What a handler knows of its call.
struct Call<'a> {
    from: PeerId,
    path: &'a str,
    arguments: Reader<'a>,
    host: &'a mut dyn Host,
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
    let method = method.ok_or_else(|| Error::UnknownMethod(member.into()))?;

    let signature = message.text(field::SIGNATURE).unwrap_or_default();
    if !signature.bytes().eq(method.inputs.iter().flat_map(|input| input.bytes())) {
        let (found, expected) = (signature.into(), method.inputs.concat());
        return Err(Error::WrongSignature { method: method.name, found, expected });
    }
    Ok(method)
}

impl Bus {
    /// Handles a message whose DESTINATION is the driver.
    pub(crate) fn call_driver(
        &mut self,
        from: PeerId,
        message: &Message<'_>,
        host: &mut dyn Host,
    ) -> Result<(), Error> {
        message.check_kind()?;
        let newcomer = self.peers.name(from).is_none();
        if newcomer && !message.is_call_to(NAME, "Hello") {
            return Err(Error::NoHello);
        }
        if !message.is_call() {
            return Ok(());
        }

        let path = message.text(field::PATH).unwrap_or_default();
        let method = find_method(message, path)?;
        let body = (method.handler)(self, &mut Call { from, path, arguments: message.arguments(), host })?;
        if body.len() as u64 > MAX_ARRAY {
            return Err(Error::ReplyTooLong);
        }
        // NO_REPLY_EXPECTED makes dbus-daemon leave out only the replies that would be empty.
        if message.expects_reply() || !method.output.is_empty() {
            self.send_return(message.asker(from), method.output, body, host);
        }
        // Clients take the first message for the reply to Hello, so its signals come after it.
        if newcomer {
            self.own_unique_name(from, host);
        }
        Ok(())
    }

    /// Whether a peer is root or the bus's own user.
    fn is_privileged(&self, peer: PeerId) -> bool {
        self.peers
            .get(peer)
            .is_some_and(|peer| [0, self.settings.credentials.uid].contains(&peer.credentials.uid))
    }
}
