//! The activation methods of `org.freedesktop.DBus`, on a bus that has no service files.

use super::{Call, NAME, PATH};
use crate::Bus;
use crate::error::Error;
use crate::marshal::{Value, Writer};

pub(super) fn list(_: &mut Bus, _: &mut Call<'_>) -> Result<Writer, Error> {
    Ok(Writer::of(Value::Strs(&[NAME])))
}

/// dbus-daemon looks for the service file first, so this fails even for a name that has an owner.
pub(super) fn start(_: &mut Bus, call: &mut Call<'_>) -> Result<Writer, Error> {
    Err(Error::NotActivatable(call.arguments.string().into()))
}

/// The variables are not kept: the bus starts no program that could see them.
pub(super) fn update_environment(bus: &mut Bus, call: &mut Call<'_>) -> Result<Writer, Error> {
    const METHOD: &str = "UpdateActivationEnvironment";
    if !bus.is_privileged(call.from) {
        return Err(Error::Unprivileged(METHOD));
    }
    if call.path != PATH {
        return Err(Error::WrongPath(METHOD));
    }
    Ok(Writer::default())
}
