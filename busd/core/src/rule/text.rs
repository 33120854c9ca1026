//! Turns a match rule back into text, with its keys in dbus-daemon's order.
//!
//! Rules are many and their texts are seldom wanted, so the text is recovered from the encoded conditions.

use std::fmt;

use busway_shared::rule::Condition;

use super::{Rule, kind_name};

/// The reverse of [`split_rule`](super::split_rule).
pub fn join_rule<'a>(pairs: impl IntoIterator<Item = (&'a str, &'a str)>) -> String {
    pairs.into_iter().map(|(key, value)| Pair(key, value).to_string()).collect::<Vec<_>>().join(",")
}

/// A key and its value.
struct Pair<'a>(&'a str, &'a str);

impl fmt::Display for Pair<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self(key, value) = self;
        if value.contains('\'') {
            return write!(f, "{key}='{}'", value.replace('\'', r"'\''"));
        }
        write!(f, "{key}='{value}'")
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut separator = "";
        let mut pair = |key: &str, value: &str| {
            f.write_str(std::mem::replace(&mut separator, ","))?;
            Pair(key, value).fmt(f)
        };
        if let Some(kind) = self.kind {
            pair("type", kind_name(kind))?;
        }
        // The arguments are encoded last, and written after the keys that are not encoded.
        let (mut encoded, mut arguments) = (&*self.conditions, Vec::new());
        while let Some((condition, rest)) = Condition::decode(encoded) {
            encoded = rest;
            match condition {
                Condition::Interface(text) => pair("interface", text)?,
                Condition::Member(text) => pair("member", text)?,
                Condition::Path(text) => pair("path", text)?,
                Condition::PathNamespace(text) => pair("path_namespace", text)?,
                Condition::Argument(number, text) => arguments.push((format!("arg{number}"), text)),
                Condition::ArgumentPath(number, text) => arguments.push((format!("arg{number}path"), text)),
                Condition::Namespace(text) => arguments.push(("arg0namespace".into(), text)),
            }
        }
        let eavesdrop = self.eavesdrop.then_some("true");
        let rest = [
            ("sender", self.sender.as_deref()),
            ("destination", self.destination.as_deref()),
            ("eavesdrop", eavesdrop),
        ];
        for (key, value) in rest {
            value.map_or(Ok(()), |value| pair(key, value))?;
        }
        arguments.iter().try_for_each(|(key, value)| pair(key, value))
    }
}
