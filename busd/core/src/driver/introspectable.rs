//! `org.freedesktop.DBus.Introspectable`: the driver's tables as XML. No text of a client's goes into it.

use std::fmt::{self, Display, Formatter};

use super::{Call, Interface, PATH, interfaces_at, method};
use crate::Bus;
use crate::error::Error;
use crate::marshal::{Value, Writer};

pub(super) const INTERFACE: Interface = Interface {
    name: "org.freedesktop.DBus.Introspectable",
    any_path: true,
    optional: false,
    methods: &[method("Introspect", &[], "s", introspect)],
    signals: &[],
    properties: &[],
};

const DOCTYPE: &str = r#"<!DOCTYPE node PUBLIC "-//freedesktop//DTD D-BUS Object Introspection 1.0//EN"
"http://www.freedesktop.org/standards/dbus/1.0/introspect.dtd">"#;

const CONSTANT: &str =
    r#"<annotation name="org.freedesktop.DBus.Property.EmitsChangedSignal" value="const"/>"#;

fn introspect(_: &mut Bus, call: &mut Call<'_>) -> Result<Writer, Error> {
    let mut content: String = interfaces_at(call.path).map(Interface::to_string).collect();
    // The objects above the driver's own lead to it.
    if let Some(child) =
        PATH.strip_prefix(call.path.trim_end_matches('/')).and_then(|rest| rest.strip_prefix('/'))
    {
        content += &format!("  <node name=\"{child}\"/>\n");
    }
    Ok(node(&content))
}

/// The body of a reply to Introspect.
pub(super) fn node(content: &str) -> Writer {
    Writer::of(Value::Str(&format!("{DOCTYPE}\n<node>\n{content}</node>\n")))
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
