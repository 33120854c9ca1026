//! `org.freedesktop.DBus.Peer`.

use super::{Interface, method};
use crate::Bus;
use crate::error::Error;
use crate::marshal::{Value, Writer};

pub(super) const INTERFACE: Interface = Interface {
    name: "org.freedesktop.DBus.Peer",
    any_path: true,
    optional: false,
    methods: &[
        method("GetMachineId", &[], "s", |bus, _| machine_id(bus)),
        method("Ping", &[], "", |_, _| Ok(Writer::default())),
    ],
    signals: &[],
    properties: &[],
};

pub(super) fn machine_id(bus: &Bus) -> Result<Writer, Error> {
    Ok(Writer::of(Value::Str(bus.settings.machine_id.as_deref().ok_or(Error::NoMachineId)?)))
}
