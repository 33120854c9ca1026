//! Random valid messages, of every type and in both byte orders.

use super::message::{Message, Value};
use busway_shared::frame::{field, kind};
use fastrand::Rng;

const BASIC: &[u8] = b"ybnqiuxtdhsog";
const LETTERS: &[u8] = b"AZaz_mQ";

pub fn pick<T: Copy>(rng: &mut Rng, items: &[T]) -> T {
    items[rng.usize(..items.len())]
}

pub fn message(rng: &mut Rng) -> Message {
    use field::{ERROR_NAME, INTERFACE, MEMBER, PATH, REPLY_SERIAL};
    let (kind, required) = match rng.u8(..16) {
        0..5 => (kind::CALL, &[PATH, MEMBER][..]),
        5..8 => (kind::RETURN, &[REPLY_SERIAL][..]),
        8..10 => (kind::ERROR, &[REPLY_SERIAL, ERROR_NAME][..]),
        10..15 => (kind::SIGNAL, &[PATH, INTERFACE, MEMBER][..]),
        _ => (rng.u8(5..), &[][..]),
    };
    let (big_endian, flags, serial) = (rng.bool(), rng.u8(..), rng.u32(1..));
    let mut message = Message { big_endian, kind, flags, serial, fields: vec![], body: vec![] };
    for code in (PATH..=field::UNIX_FDS).filter(|&code| code != field::SIGNATURE) {
        if required.contains(&code) || rng.u8(..6) == 0 {
            message.fields.push((code, field_value(rng, code)));
        }
    }
    while rng.u8(..10) == 0 {
        message.fields.push((pick(rng, &[10, 11, 16, 17, 65, 255]), any_value(rng, 3)));
    }
    message = match rng.u8(..20) {
        0 => message,
        1 => message.with_body((0..rng.usize(60..70)).map(|_| any_value(rng, 0)).collect()),
        2 => {
            let depth = rng.usize(60..=64);
            message.with_body(vec![nested(rng, depth), any_value(rng, 0)])
        }
        _ => message.with_body((0..rng.usize(..4)).map(|_| any_value(rng, 3)).collect()),
    };
    rng.shuffle(&mut message.fields);
    message
}

fn field_value(rng: &mut Rng, code: u8) -> Value {
    match code {
        field::PATH => Value::Text(b'o', path(rng)),
        field::INTERFACE | field::ERROR_NAME => Value::Text(b's', elements(rng, 2, b'.', b"", b"09")),
        field::MEMBER => Value::Text(b's', element(rng, b"", b"09")),
        field::REPLY_SERIAL => Value::Fixed(b'u', rng.u32(1..).into()),
        field::UNIX_FDS => Value::Fixed(b'u', rng.u64(..2)),
        _ if rng.bool() => Value::Text(b's', elements(rng, 2, b'.', b"-", b"09")),
        _ => Value::Text(b's', [b":", &elements(rng, 2, b'.', b"-09", b"")[..]].concat()),
    }
}

/// Letters, with `anywhere` among them, and `later` after the first.
fn element(rng: &mut Rng, anywhere: &[u8], later: &[u8]) -> Vec<u8> {
    let (first, rest) = ([LETTERS, anywhere].concat(), [LETTERS, anywhere, later].concat());
    (0..rng.usize(1..12)).map(|at| pick(rng, if at == 0 { &first } else { &rest })).collect()
}

fn elements(rng: &mut Rng, least: usize, separator: u8, anywhere: &[u8], later: &[u8]) -> Vec<u8> {
    (0..rng.usize(least..5)).map(|_| element(rng, anywhere, later)).collect::<Vec<_>>().join(&separator)
}

fn path(rng: &mut Rng) -> Vec<u8> {
    [b"/", &elements(rng, 0, b'/', b"09", b"")[..]].concat()
}

fn string(rng: &mut Rng) -> String {
    const EDGES: [char; 10] = [
        '\x01',
        '\x7f',
        '\u{80}',
        '\u{7ff}',
        '\u{800}',
        '\u{d7ff}',
        '\u{e000}',
        '\u{ffff}',
        '\u{10000}',
        char::MAX,
    ];
    let (len, rarity) = (pick(rng, &[4, 20, 90]), pick(rng, &[2, 40]));
    (0..rng.usize(..len)).map(|_| if rng.u8(..rarity) == 0 { pick(rng, &EDGES) } else { 'x' }).collect()
}

/// A value of at most `depth` nested containers, not counting dictionary entries.
pub fn any_value(rng: &mut Rng, depth: usize) -> Value {
    let signature = complete_type(rng, depth);
    value(rng, &mut &signature[..], depth)
}

fn complete_type(rng: &mut Rng, depth: usize) -> Vec<u8> {
    match if depth == 0 { 0 } else { rng.u8(..8) } {
        0..3 => vec![pick(rng, BASIC)],
        3 => b"v".into(),
        4 | 5 => [b"a", &complete_type(rng, depth - 1)[..]].concat(),
        6 => [b"a{", &[pick(rng, BASIC)][..], &complete_type(rng, depth - 1), b"}"].concat(),
        _ => {
            let members: Vec<_> = (0..rng.usize(1..4)).flat_map(|_| complete_type(rng, depth - 1)).collect();
            [b"(", &members[..], b")"].concat()
        }
    }
}

/// A value of the first type in `signature`, which it passes over.
fn value(rng: &mut Rng, signature: &mut &[u8], depth: usize) -> Value {
    let code = *signature.split_off_first().unwrap();
    match code {
        b'b' => Value::Fixed(code, rng.u64(..2)),
        b's' => Value::text(code, string(rng)),
        b'o' => Value::Text(code, path(rng)),
        b'g' => Value::Text(code, (0..rng.usize(..3)).flat_map(|_| complete_type(rng, 3)).collect()),
        b'v' => Value::Variant(any_value(rng, depth - 1).into()),
        b'a' => {
            let element = value(rng, signature, depth - 1).signature();
            let items = (0..rng.usize(..4)).map(|_| value(rng, &mut &element[..], depth - 1)).collect();
            Value::Array(element, items)
        }
        b'(' | b'{' => {
            let mut members = Vec::new();
            while !b")}".contains(&signature[0]) {
                members.push(value(rng, signature, depth - usize::from(code == b'(')));
            }
            *signature = &signature[1..];
            if code == b'(' { Value::Struct(members) } else { Value::Entry(members) }
        }
        _ => Value::Fixed(code, rng.u64(..)),
    }
}

/// Exactly `depth` containers of all kinds in one another, with no signature near its own limits.
pub fn nested(rng: &mut Rng, depth: usize) -> Value {
    let (mut value, mut left) = (any_value(rng, 0), depth);
    if left > 0 && rng.u8(..4) == 0 {
        (value, left) = (Value::Array(value.signature(), vec![]), left - 1);
    }
    while left > 0 {
        let array = |item: Value| Value::Array(item.signature(), vec![item]);
        (value, left) = match if value.signature().len() > 24 { 0 } else { rng.u8(..4) } {
            0 => (Value::Variant(value.into()), left - 1),
            1 => (Value::Struct(vec![value]), left - 1),
            2 if left > 1 => (array(Value::Entry(vec![Value::Fixed(b'y', 1), value])), left - 2),
            _ => (array(value), left - 1),
        };
    }
    value
}
