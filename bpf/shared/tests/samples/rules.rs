//! Random match rules and signals, from so few texts that many match and more nearly do, and the
//! specification's meaning of a rule.

use super::generate::pick;
use super::message::{Message, Value};
use busway_shared::frame::field;
use busway_shared::rule::Condition;
use fastrand::Rng;

const INTERFACES: &[&str] = &["a.b", "org.abcd", "org.abcd.efghijk", "org.abcd.efghijl"];
const MEMBERS: &[&str] = &["C", "Changed", "ChangedA", "ChangedAB"];
const PATHS: &[&str] =
    &["/", "/a", "/a/b", "/ab", "/abcdef", "/abcdef/g", "/abcdefg", "/abcdefg/h", "/abcdefg/hijklmn/o/p"];
const NAMES: &[&str] = &["a", "a.b", "a.b.c", "ab", "abcdefg", "abcdefg.h", "abcdefgh", "abcdefgh.ijklmno.p"];
const OTHERS: &[&str] = &["", ".", "a.", "/a/", "/abcdef/", "/abcdefg/", "//", "é", "a.é"];
const NUMBERS: &[u8] = &[0, 0, 0, 1, 2, 63];

fn any_text(rng: &mut Rng) -> &'static str {
    let texts = pick(rng, &[PATHS, NAMES, OTHERS]);
    pick(rng, texts)
}

/// The conditions of a rule, with at most one for each field and argument.
pub fn rule(rng: &mut Rng) -> Vec<Condition<'static>> {
    let (number, later) = (pick(rng, NUMBERS), pick(rng, &[3, 62]));
    let paths = [Condition::Path(pick(rng, PATHS)), Condition::PathNamespace(pick(rng, PATHS))];
    let arguments = [
        Condition::Argument(number, any_text(rng)),
        Condition::ArgumentPath(number, any_text(rng)),
        Condition::Namespace(pick(rng, NAMES)),
    ];
    let mut conditions = vec![
        Condition::Interface(pick(rng, INTERFACES)),
        Condition::Member(pick(rng, MEMBERS)),
        pick(rng, &paths),
        pick(rng, &arguments),
        Condition::Argument(later, any_text(rng)),
    ];
    rng.shuffle(&mut conditions);
    conditions.truncate(pick(rng, &[1, 1, 1, 2, 2, 3, 5]));
    conditions
}

pub fn signal(rng: &mut Rng) -> Message {
    let count = pick(rng, &[0, 1, 1, 2, 4, 4, 63, 64, 66]);
    let argument = |_| match rng.u8(..10) {
        0 | 1 => Value::text(b'o', pick(rng, PATHS)),
        2 => Value::Variant(Value::text(b's', any_text(rng)).into()),
        3 => Value::Struct(vec![Value::text(b's', any_text(rng))]),
        4 => Value::text(b'g', ""),
        _ => Value::text(b's', any_text(rng)),
    };
    let body = (0..count).map(argument).collect();
    Message { big_endian: rng.bool(), ..Message::signal() }
        .with_text(field::PATH, pick(rng, PATHS))
        .with_text(field::INTERFACE, pick(rng, INTERFACES))
        .with_text(field::MEMBER, pick(rng, MEMBERS))
        .with_body(body)
}

pub fn encode(rule: &[Condition<'_>]) -> Vec<u8> {
    let mut encoded = Vec::new();
    rule.iter().for_each(|condition| condition.encode(&mut encoded));
    encoded
}

pub fn matches(rule: &[Condition<'_>], message: &Message) -> bool {
    let header =
        |code| text(message.fields.iter().find(|field| field.0 == code).map(|field| &field.1), b"so");
    let argument = |number: u8, types| text(message.body.get(usize::from(number)), types);
    let within = |text: &str, namespace, separator| {
        text.strip_prefix(namespace).is_some_and(|rest| rest.is_empty() || rest.starts_with(separator))
    };
    let above = |directory: &str, path: &str| directory.ends_with('/') && path.starts_with(directory);
    rule.iter().all(|&condition| match condition {
        Condition::Interface(wanted) => header(field::INTERFACE) == Some(wanted),
        Condition::Member(wanted) => header(field::MEMBER) == Some(wanted),
        Condition::Path(wanted) => header(field::PATH) == Some(wanted),
        Condition::PathNamespace(wanted) => {
            header(field::PATH).is_some_and(|path| wanted == "/" || within(path, wanted, '/'))
        }
        Condition::Argument(number, wanted) => argument(number, b"s") == Some(wanted),
        Condition::ArgumentPath(number, wanted) => argument(number, b"so")
            .is_some_and(|path| path == wanted || above(path, wanted) || above(wanted, path)),
        Condition::Namespace(wanted) => argument(0, b"s").is_some_and(|name| within(name, wanted, '.')),
    })
}

fn text<'a>(value: Option<&'a Value>, types: &[u8]) -> Option<&'a str> {
    match value? {
        Value::Text(code, text) if types.contains(code) => str::from_utf8(text).ok(),
        _ => None,
    }
}
