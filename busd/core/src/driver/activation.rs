//! The activation methods of `org.freedesktop.DBus`, and the driver's conversation with systemd.

use busway_shared::frame::{field, kind};

use super::{Call, NAME, PATH, Sequel};
use crate::activation::SYSTEMD;
use crate::error::Error;
use crate::marshal::{Value, Writer};
use crate::message::{Header, Message};
use crate::{Bus, Denial, Ground, Host, PeerId};

const ACTIVATOR: &str = "org.freedesktop.systemd1.Activator";

/// By default, Linux runs no program whose environment is larger.
const MAX_ENVIRONMENT: usize = 2 << 20;

pub(super) fn list(bus: &mut Bus, _: &mut Call<'_>) -> Result<Writer, Error> {
    let mut body = Writer::default();
    body.array(4, [NAME].into_iter().chain(bus.settings.services.keys().map(String::as_str)), Writer::string);
    Ok(body)
}

pub(super) fn start(bus: &mut Bus, call: &mut Call<'_>) -> Result<Writer, Error> {
    let Some(answer) = bus.activate(call.asker, call.arguments.string(), call.host)? else {
        call.sequel = Sequel::AnswerLater;
        return Ok(Writer::default());
    };
    Ok(Writer::of(Value::U32(answer as u32)))
}

pub(super) fn update_environment(bus: &mut Bus, call: &mut Call<'_>) -> Result<Writer, Error> {
    if bus.settings.service_helper {
        return Err(Error::FixedEnvironment);
    }
    let too_large = || Error::EnvironmentTooLarge(MAX_ENVIRONMENT);
    let pairs = call.arguments.array(8, MAX_ENVIRONMENT / 8, |pair| (pair.string(), pair.string()));
    let pairs = pairs.ok_or_else(too_large)?;
    let mut environment = bus.activation.environment.clone();
    environment.extend(pairs.iter().map(|&(key, value)| (key.into(), value.into())));
    if environment.iter().map(|(key, value)| key.len() + value.len() + 2).sum::<usize>() > MAX_ENVIRONMENT {
        return Err(too_large());
    }

    if bus.settings.systemd_activation {
        let mut body = Writer::default();
        body.array(4, pairs, |body, (key, value)| body.string(&format!("{key}={value}")));
        // Here dbus-daemon addresses systemd by its unique name, if it has one yet.
        let owner = bus.names.owner(SYSTEMD).and_then(|peer| bus.peers.name(peer)).cloned();
        let header = Header {
            kind: kind::CALL,
            path: Some("/org/freedesktop/systemd1"),
            interface: Some("org.freedesktop.systemd1.Manager"),
            member: Some("SetEnvironment"),
            destination: Some(owner.as_deref().unwrap_or(SYSTEMD)),
            ..Header::default()
        };
        bus.tell_systemd(&header, "as", body, call.host)?;
    }
    bus.activation.environment = environment;
    Ok(Writer::default())
}

pub(super) fn is_failure(message: &Message<'_>) -> bool {
    message.summary.kind == kind::SIGNAL
        && message.text(field::INTERFACE) == Some(ACTIVATOR)
        && message.text(field::MEMBER) == Some("ActivationFailure")
}

pub(super) fn failure(
    bus: &mut Bus,
    from: PeerId,
    message: &Message<'_>,
    host: &mut dyn Host,
) -> Result<(), Error> {
    bus.check_privileged(from, "ActivationFailure", host)?;
    if bus.names.owner(SYSTEMD) != Some(from) {
        let what = &"Ignoring forged ActivationFailure message";
        host.denied(Denial { peer: from, what, ground: Ground::BuiltIn });
    } else if message.text(field::SIGNATURE).is_some_and(|signature| signature.starts_with("sss")) {
        let mut arguments = message.arguments();
        let [unit, name, text] = [(); 3].map(|()| arguments.string());
        bus.unit_failed(unit, &Error::foreign(name, text), host);
    }
    Ok(())
}

impl Bus {
    /// Asks systemd to start a unit.
    pub(crate) fn request_unit(&mut self, unit: &str, host: &mut dyn Host) -> Result<(), Error> {
        let header = Header {
            kind: kind::SIGNAL,
            path: Some(PATH),
            interface: Some(ACTIVATOR),
            member: Some("ActivationRequest"),
            destination: Some(SYSTEMD),
            ..Header::default()
        };
        self.tell_systemd(&header, "s", Writer::of(Value::Str(unit)), host)
    }

    /// Sends a message to systemd, or keeps it until systemd is there.
    fn tell_systemd(
        &mut self,
        header: &Header<'_>,
        signature: &str,
        body: Writer,
        host: &mut dyn Host,
    ) -> Result<(), Error> {
        let message = self.compose(header, Some(NAME), signature, body);
        self.with_letter(&message, |bus, letter| {
            let systemd = bus.names.owner(SYSTEMD);
            bus.capture(letter, systemd, host);
            match systemd {
                Some(systemd) => bus.unicast(letter, systemd, host),
                None => bus.activate_for(letter, SYSTEMD, host),
            }
        })?
    }
}
