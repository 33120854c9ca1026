//! Calls to the bus itself.

use std::fmt::Display;

use zbus::export::serde::Serialize;
use zbus::{Connection, DynamicType, Message};

pub async fn call(
    connection: &Connection,
    (interface, method): (&str, &str),
    arguments: &(impl Serialize + DynamicType),
) -> zbus::Result<Message> {
    let bus = Some("org.freedesktop.DBus");
    connection.call_method(bus, "/org/freedesktop/DBus", Some(interface), method, arguments).await
}

/// Match rules as the bus takes them.
pub fn texts(rules: impl IntoIterator<Item: Display>) -> Vec<String> {
    rules.into_iter().map(|rule| rule.to_string()).collect()
}
