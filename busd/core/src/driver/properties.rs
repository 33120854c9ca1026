//! `org.freedesktop.DBus.Properties`. Every property is constant.

use super::{Call, Interface, Property, interfaces_at, method};
use crate::Bus;
use crate::error::Error;
use crate::marshal::{Value, Writer};

pub(super) const INTERFACE: Interface = Interface {
    name: "org.freedesktop.DBus.Properties",
    any_path: false,
    optional: false,
    methods: &[
        method("Get", &["s", "s"], "v", get),
        method("GetAll", &["s"], "a{sv}", get_all),
        method("Set", &["s", "s", "v"], "", set),
    ],
    signals: &[("PropertiesChanged", &["s", "a{sv}", "as"])],
    properties: &[],
};

fn get(bus: &mut Bus, call: &mut Call<'_>) -> Result<Writer, Error> {
    let property = read_property(read_interface(call)?, call)?;
    let mut body = Writer::default();
    body.variant(Value::Strs(&(property.value)(&bus.settings)));
    Ok(body)
}

fn get_all(bus: &mut Bus, call: &mut Call<'_>) -> Result<Writer, Error> {
    let properties = read_interface(call)?.properties;
    let values: Vec<_> =
        properties.iter().map(|property| (property.name, (property.value)(&bus.settings))).collect();
    Ok(Writer::dictionary(values.iter().map(|(name, value)| (*name, Some(Value::Strs(value))))))
}

fn set(_: &mut Bus, call: &mut Call<'_>) -> Result<Writer, Error> {
    let interface = read_interface(call)?;
    Err(Error::ReadOnlyProperty(interface.name, read_property(interface, call)?.name))
}

fn read_interface(call: &mut Call<'_>) -> Result<&'static Interface, Error> {
    let name = call.arguments.string();
    let interface = interfaces_at(call.path).find(|interface| interface.name == name);
    interface.ok_or_else(|| Error::NoSuchInterface(name.into()))
}

fn read_property(interface: &Interface, call: &mut Call<'_>) -> Result<&'static Property, Error> {
    let name = call.arguments.string();
    let property = interface.properties.iter().find(|property| property.name == name);
    property.ok_or_else(|| Error::NoSuchProperty(interface.name, name.into()))
}
