//! What `busdctl` makes of a service's introspection data: sorted members, or a complaint of bounded length.

use crate::{Target, document};

pub const TARGET: Target = Target { name: "description", check, seeds };

fn check(input: &[u8]) -> bool {
    let Ok(text) = str::from_utf8(input) else { return false };
    let is_sorted = document::parse(text).and_then(|parsed| Ok(document::members(&parsed)?.is_sorted()));
    match is_sorted {
        Ok(is_sorted) => assert!(is_sorted),
        Err(ref complaint) => assert!(complaint.to_string().chars().count() < 1000, "{complaint}"),
    }
    is_sorted.is_ok()
}

fn seeds() -> Vec<Vec<u8>> {
    crate::texts(&[
        &busway_core::introspect(),
        r#"<node><interface name="a.b"><property name="C" type="s" access="readwrite">
<annotation name="org.freedesktop.DBus.Deprecated" value="true"/></property></interface><node name="d"/></node>"#,
    ])
}
