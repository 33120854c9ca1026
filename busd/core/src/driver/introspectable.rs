//! `org.freedesktop.DBus.Introspectable`: the driver's tables as XML. No text of a client's goes into it.

use std::fmt::{self, Display, Formatter};

use super::{Interface, PATH, interfaces_at, method};
use crate::marshal::{Value, Writer};

pub(super) const INTERFACE: Interface = Interface {
    name: "org.freedesktop.DBus.Introspectable",
    any_path: true,
    optional: false,
    methods: &[method("Introspect", &[], "s", |_, call| Ok(Writer::of(Value::Str(&describe(call.path)))))],
    signals: &[],
    properties: &[],
};

const DOCTYPE: &str = r#"<!DOCTYPE node PUBLIC "-//freedesktop//DTD D-BUS Object Introspection 1.0//EN"
"http://www.freedesktop.org/standards/dbus/1.0/introspect.dtd">"#;

const CONSTANT: &str =
    r#"<annotation name="org.freedesktop.DBus.Property.EmitsChangedSignal" value="const"/>"#;

/// The introspection XML of the driver's object, `/org/freedesktop/DBus`.
pub fn introspect() -> String {
    describe(PATH)
}

fn describe(path: &str) -> String {
    let mut content: String = interfaces_at(path).map(Interface::to_string).collect();
    // The objects above the driver's own lead to it.
    if let Some(child) = PATH.strip_prefix(path.trim_end_matches('/')).and_then(|rest| rest.strip_prefix('/'))
    {
        content += &format!("  <node name=\"{child}\"/>\n");
    }
    node(&content)
}

/// A whole document.
pub(super) fn node(content: &str) -> String {
    format!("{DOCTYPE}\n<node>\n{content}</node>\n")
}

impl Display for Interface {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, r#"  <interface name="{}">"#, self.name)?;
        for method in self.methods {
            writeln!(f, r#"    <method name="{}">"#, method.name)?;
            for input in method.inputs {
                writeln!(f, r#"      <arg direction="in" type="{input}"/>"#)?;
            }
            if !method.output.is_empty() {
                writeln!(f, r#"      <arg direction="out" type="{}"/>"#, method.output)?;
            }
            writeln!(f, "    </method>")?;
        }
        for property in self.properties {
            writeln!(f, r#"    <property name="{}" type="as" access="read">"#, property.name)?;
            writeln!(f, "      {CONSTANT}\n    </property>")?;
        }
        for (name, arguments) in self.signals {
            writeln!(f, r#"    <signal name="{name}">"#)?;
            for argument in *arguments {
                writeln!(f, r#"      <arg type="{argument}"/>"#)?;
            }
            writeln!(f, "    </signal>")?;
        }
        writeln!(f, "  </interface>")
    }
}
