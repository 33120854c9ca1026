//! Match rules: from the text that AddMatch takes to the form that is indexed.
//!
//! Texts that differ only in their quoting or in the order of their keys give equal rules.

mod text;
mod tokens;

use std::collections::BTreeMap;
use std::sync::Arc;

use busway_shared::frame::kind;
use busway_shared::index::{MAX_RULE, Shape};
use busway_shared::rule::Condition;
use busway_shared::validate::{ARGUMENTS, Syntax};

use crate::error::{Error, Quote};

pub use text::join_rule;

/// Why a text is no match rule.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Malformed {
    #[error("Match rule has a key with no subsequent '=' character")]
    NoEquals,
    #[error("Unbalanced quotation marks in match rule")]
    Unbalanced,
    #[error("Unknown key \"{0}\" in match rule")]
    UnknownKey(Quote),
    #[error("Key {0} specified twice in match rule\n")]
    KeyTwice(Quote),
    #[error("path or path_namespace specified twice in match rule\n")]
    PathTwice,
    #[error("Argument {0} matched more than once in match rule\n")]
    ArgumentTwice(Quote),
    #[error("Invalid message type ({0}) in match rule\n")]
    Type(Quote),
    #[error("{0} '{1}' is invalid\n")]
    Name(&'static str, Quote),
    #[error("eavesdrop='{0}' is invalid, it should be 'true' or 'false'\n")]
    Eavesdrop(Quote),
    #[error("arg0namespace='{0}' is not a valid prefix of a bus name")]
    Namespace(Quote),
    #[error(
        "Key '{0}' in match rule starts with 'arg' but is none of arg0 to arg63, arg0path to arg63path and arg0namespace"
    )]
    ArgumentKey(Quote),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Rule {
    pub kind: Option<u8>,
    pub eavesdrop: bool,
    pub sender: Option<Arc<str>>,
    pub destination: Option<Arc<str>>,
    /// The other keys, encoded for the matcher.
    pub conditions: Box<[u8]>,
    pub shape: Shape,
    /// The hash of its bucket.
    pub hash: u64,
}

impl Rule {
    pub fn parse(text: &str, seed: u64) -> Result<Self, Error> {
        if text.len() > MAX_RULE {
            return Err(Error::RuleTooLong(text.len(), MAX_RULE));
        }
        Self::parse_any_length(text, seed)
    }

    /// A rule's text as it is shown may be longer than the one that it came from.
    pub fn parse_any_length(text: &str, seed: u64) -> Result<Self, Error> {
        let pairs = tokens::split(text)?;
        let mut keys = Keys::default();
        for (key, value) in &pairs {
            keys.set(key, value)?;
        }

        let conditions = || {
            let fields =
                [keys.interface.map(Condition::Interface), keys.member.map(Condition::Member), keys.path];
            fields.into_iter().flatten().chain(keys.arguments.values().copied())
        };
        let mut encoded = Vec::new();
        conditions().for_each(|condition| condition.encode(&mut encoded));
        let (shape, hash) = Shape::of(seed, keys.sender.is_some(), conditions());
        Ok(Self {
            kind: keys.kind,
            eavesdrop: keys.eavesdrop,
            sender: keys.sender.map(Arc::from),
            destination: keys.destination.map(Arc::from),
            // A copy, since shrinking the vector in place would leave a hole behind every rule.
            conditions: encoded.as_slice().into(),
            shape,
            hash,
        })
    }

    /// Whether any broadcast signal could match.
    pub fn selects_broadcasts(&self) -> bool {
        self.kind.is_none_or(|kind| kind == kind::SIGNAL) && self.destination.is_none()
    }
}

/// A match rule's keys and unquoted values as the bus reads them, unless its quoting is malformed.
pub fn split_rule(text: &str) -> Option<Vec<(&str, String)>> {
    tokens::split(text).ok()
}

/// The keys seen so far.
#[derive(Default)]
struct Keys<'a> {
    kind: Option<u8>,
    eavesdrop: bool,
    sender: Option<&'a str>,
    destination: Option<&'a str>,
    interface: Option<&'a str>,
    member: Option<&'a str>,
    path: Option<Condition<'a>>,
    arguments: BTreeMap<u8, Condition<'a>>,
}

impl<'a> Keys<'a> {
    fn set(&mut self, key: &str, value: &'a str) -> Result<(), Malformed> {
        let checked = |syntax: Syntax, what| {
            syntax
                .accepts(value.as_bytes())
                .then_some(value)
                .ok_or_else(|| Malformed::Name(what, value.into()))
        };
        match key {
            "type" => set_once(&mut self.kind, key, parse_kind(value))?,
            "sender" => set_once(&mut self.sender, key, checked(Syntax::BusName, "Sender name"))?,
            "destination" => {
                set_once(&mut self.destination, key, checked(Syntax::BusName, "Destination name"))?
            }
            "interface" => set_once(&mut self.interface, key, checked(Syntax::Interface, "Interface name"))?,
            "member" => set_once(&mut self.member, key, checked(Syntax::Member, "Member name"))?,
            "path" | "path_namespace" if self.path.is_some() => return Err(Malformed::PathTwice),
            "path" => self.path = Some(Condition::Path(checked(Syntax::Path, "Path")?)),
            "path_namespace" => self.path = Some(Condition::PathNamespace(checked(Syntax::Path, "Path")?)),
            // It may be given again: dbus-monitor puts one in front of its user's rule.
            "eavesdrop" => self.eavesdrop = value.parse().map_err(|_| Malformed::Eavesdrop(value.into()))?,
            _ => {
                let (number, condition) = parse_argument(key, value)?;
                if self.arguments.insert(number, condition).is_some() {
                    return Err(Malformed::ArgumentTwice(key.into()));
                }
            }
        }
        Ok(())
    }
}

fn set_once<T>(slot: &mut Option<T>, key: &str, value: Result<T, Malformed>) -> Result<(), Malformed> {
    if slot.is_some() {
        return Err(Malformed::KeyTwice(key.into()));
    }
    *slot = Some(value?);
    Ok(())
}

/// What rules and complaints call a message type.
pub(crate) fn kind_name(kind: u8) -> &'static str {
    match kind {
        kind::CALL => "method_call",
        kind::RETURN => "method_return",
        kind::ERROR => "error",
        kind::SIGNAL => "signal",
        _ => "invalid",
    }
}

pub(crate) fn parse_kind(value: &str) -> Result<u8, Malformed> {
    (kind::CALL..=kind::SIGNAL)
        .find(|&kind| kind_name(kind) == value)
        .ok_or_else(|| Malformed::Type(value.into()))
}

fn parse_argument<'a>(key: &str, value: &'a str) -> Result<(u8, Condition<'a>), Malformed> {
    let rest = key.strip_prefix("arg").ok_or_else(|| Malformed::UnknownKey(key.into()))?;
    let number = |text| parse_number(text).ok_or_else(|| Malformed::ArgumentKey(key.into()));
    match (rest, rest.strip_suffix("path")) {
        ("0namespace", _) if Syntax::BusNamespace.accepts(value.as_bytes()) => {
            Ok((0, Condition::Namespace(value)))
        }
        ("0namespace", _) => Err(Malformed::Namespace(value.into())),
        (_, Some(digits)) => number(digits).map(|number| (number, Condition::ArgumentPath(number, value))),
        (digits, None) => number(digits).map(|number| (number, Condition::Argument(number, value))),
    }
}

/// Reads an argument's number as dbus-daemon does, in C's notation: `arg010` is `arg8`.
fn parse_number(text: &str) -> Option<u8> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (digits, radix) = match unsigned.split_at_checked(2) {
        Some(("0x" | "0X", digits)) => (digits, 16),
        _ if unsigned.starts_with('0') => (unsigned, 8),
        _ => (unsigned, 10),
    };
    let number = u8::from_str_radix(digits, radix).ok().filter(|_| !digits.starts_with('+'))?;
    (usize::from(number) < ARGUMENTS && (number == 0 || !text.starts_with('-'))).then_some(number)
}
