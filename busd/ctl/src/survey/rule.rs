//! The keys of a match rule, as a bus lists it.

use std::borrow::Cow;
use std::fmt;

#[derive(Clone, PartialEq)]
pub struct Keys<'a>(Vec<(Cow<'a, str>, String)>);

/// A message, as far as a rule can ask about it.
pub struct Subject<'a> {
    pub kind: &'a str,
    /// All names of the sender, and of the peer that it is addressed to.
    pub senders: &'a [String],
    pub destinations: &'a [String],
    pub path: Option<&'a str>,
    pub interface: Option<&'a str>,
    pub member: Option<&'a str>,
    /// Each argument's type, `s` or `o`, and its text.
    pub arguments: &'a [(char, String)],
}

impl<'a> Keys<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        Some(Self(
            busway_core::split_rule(text)?.into_iter().map(|(key, value)| (key.into(), value)).collect(),
        ))
    }

    /// The form in which two rules are equal if RemoveMatch takes one for the other.
    pub fn canonical(&self) -> Keys<'static> {
        let telling = self.iter().filter(|&pair| pair != ("eavesdrop", "false"));
        let mut pairs: Vec<_> = telling.map(|(key, value)| (key.to_owned().into(), value.into())).collect();
        pairs.sort_unstable();
        Keys(pairs)
    }

    /// About how many bytes of memory it takes.
    pub fn weight(&self) -> usize {
        size_of::<Self>()
            + self.0.iter().map(|pair| size_of_val(pair) + pair.0.len() + pair.1.len()).sum::<usize>()
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.iter().find_map(|(name, value)| (name == key).then_some(value))
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(key, value)| (&**key, value.as_str()))
    }

    pub fn with(self, key: &'a str, value: &str) -> Self {
        let mut keys = self.without(key);
        keys.0.push((key.into(), value.into()));
        keys
    }

    pub fn without(mut self, key: &str) -> Self {
        self.0.retain(|(name, _)| *name != key);
        self
    }

    pub fn eavesdrops(&self) -> bool {
        self.get("eavesdrop") == Some("true")
    }

    /// For buses that cannot be asked what matches.
    pub fn matches(&self, message: &Subject) -> bool {
        let is_met = |(key, value): (&str, &str)| match key {
            "eavesdrop" => true,
            "type" => message.kind == value,
            "sender" => message.senders.iter().any(|name| name == value),
            "destination" => message.destinations.iter().any(|name| name == value),
            "interface" => message.interface == Some(value),
            "member" => message.member == Some(value),
            "path" => message.path == Some(value),
            "path_namespace" => message.path.is_some_and(|path| value == "/" || is_under(path, value, '/')),
            _ => meets_argument(key, value, message.arguments).unwrap_or(false),
        };
        (message.destinations.is_empty() || self.eavesdrops()) && self.iter().all(is_met)
    }
}

fn meets_argument(key: &str, value: &str, arguments: &[(char, String)]) -> Option<bool> {
    let key = key.strip_prefix("arg")?;
    let (number, test) = key.split_at(key.find(char::is_alphabetic).unwrap_or(key.len()));
    let (kind, text) = arguments.get(number.parse::<usize>().ok()?)?;
    let is_above = |upper: &str, lower: &str| upper.ends_with('/') && lower.starts_with(upper);
    Some(match test {
        "path" => text == value || is_above(text, value) || is_above(value, text),
        "namespace" => *kind == 's' && is_under(text, value, '.'),
        _ => *kind == 's' && text == value,
    })
}

fn is_under(text: &str, namespace: &str, separator: char) -> bool {
    text.strip_prefix(namespace).is_some_and(|rest| rest.is_empty() || rest.starts_with(separator))
}

impl fmt::Display for Keys<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&busway_core::join_rule(self.iter()))
    }
}
