//! Turns a match rule back into text, with its keys in dbus-daemon's order.
//!
//! Rules are many and their texts are seldom wanted, so the text is recovered from the encoded conditions.

use std::fmt;

use busway_shared::rule::Condition;

use super::{Rule, kind_name};

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (mut pairs, mut arguments) = (Vec::new(), Vec::new());
        pairs.extend(self.kind.map(|kind| ("type".to_owned(), kind_name(kind))));
        let mut encoded = &*self.conditions;
        while let Some((condition, rest)) = decode(encoded) {
            encoded = rest;
            match condition {
                Condition::Interface(text) => pairs.push(("interface".into(), text)),
                Condition::Member(text) => pairs.push(("member".into(), text)),
                Condition::Path(text) => pairs.push(("path".into(), text)),
                Condition::PathNamespace(text) => pairs.push(("path_namespace".into(), text)),
                Condition::Argument(number, text) => arguments.push((format!("arg{number}"), text)),
                Condition::ArgumentPath(number, text) => arguments.push((format!("arg{number}path"), text)),
                Condition::Namespace(text) => arguments.push(("arg0namespace".into(), text)),
            }
        }
        pairs.extend(self.sender.as_deref().map(|name| ("sender".into(), name)));
        pairs.extend(self.destination.as_deref().map(|name| ("destination".into(), name)));
        pairs.extend(self.eavesdrop.then(|| ("eavesdrop".into(), "true")));
        for (position, (key, value)) in pairs.into_iter().chain(arguments).enumerate() {
            let comma = if position > 0 { "," } else { "" };
            write!(f, "{comma}{key}='{}'", value.replace('\'', r"'\''"))?;
        }
        Ok(())
    }
}

/// Finds the condition whose encoding comes first, and gives what follows it.
fn decode(encoded: &[u8]) -> Option<(Condition<'_>, &[u8])> {
    let (&[_, subject, _, _, len @ ..], rest) = encoded.split_first_chunk::<8>()?;
    let text = str::from_utf8(rest.get(..u32::from_le_bytes(len) as usize)?).ok()?;
    let candidates = [
        Condition::Interface(text),
        Condition::Member(text),
        Condition::Path(text),
        Condition::PathNamespace("/"),
        Condition::PathNamespace(text),
        Condition::Argument(subject, text),
        Condition::ArgumentPath(subject, text),
        Condition::Namespace(text),
    ];
    candidates.into_iter().find_map(|candidate| {
        let mut bytes = Vec::new();
        candidate.encode(&mut bytes);
        Some((candidate, encoded.strip_prefix(bytes.as_slice())?))
    })
}
