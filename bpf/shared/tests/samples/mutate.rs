//! Small damage to a message. The result is usually invalid, and nearly valid.

use super::generate::{any_value, nested, pick};
use super::message::Message;
use fastrand::Rng;

/// Bytes on the edge of some rule.
const TELLING: &[u8] =
    b"\0\0\x01\x02\x04\x08\x09\x0a\x7f\x80\xbf\xc0\xc2\xe0\xed\xf0\xf4\xff./:-_09@[`{}()avsogbyr";

pub fn mutated(rng: &mut Rng, message: &Message) -> Vec<u8> {
    if rng.u8(..5) == 0 {
        return restructured(rng, message.clone()).bytes();
    }
    let mut bytes = message.bytes();
    for _ in 0..pick(rng, &[1, 1, 1, 2, 3]) {
        let (at, other) = (rng.usize(..bytes.len()), rng.usize(..bytes.len()));
        match rng.u8(..10) {
            0..4 => bytes[at] = pick(rng, TELLING),
            4 | 5 => bytes[at] ^= 1 << rng.u8(..8),
            6 | 7 => bytes[at] = bytes[at].wrapping_add_signed(pick(rng, &[-8, -4, -1, 1, 4, 8])),
            8 => bytes.swap(at, other),
            _ => resize(rng, &mut bytes, message.big_endian),
        }
    }
    bytes
}

/// Changes the length, and usually makes the fixed header agree.
fn resize(rng: &mut Rng, bytes: &mut Vec<u8>, big_endian: bool) {
    let change = pick(rng, &[-8, -4, -1, 1, 4, 8]);
    bytes.resize(bytes.len().saturating_add_signed(change.into()).max(8), 0);
    if rng.u8(..4) != 0 {
        let lowest = &mut bytes[if big_endian { 7 } else { 4 }];
        *lowest = lowest.wrapping_add_signed(change);
    }
}

fn restructured(rng: &mut Rng, mut message: Message) -> Message {
    let some_field = rng.choice(0..message.fields.len());
    match (rng.u8(..7), some_field) {
        (0, Some(at)) => drop(message.fields.remove(at)),
        (1, Some(at)) => message.fields.push(message.fields[at].clone()),
        (2, Some(at)) => message.fields[at].0 = rng.u8(..12),
        (3, Some(at)) => message.fields[at].1 = any_value(rng, 1),
        (4, _) => message.body = vec![any_value(rng, 2)],
        (5, _) => {
            // A field's value is in a variant, a struct and an array.
            let depth = rng.usize(60..64);
            message.fields.push((10, nested(rng, depth)));
        }
        _ => {
            let depth = rng.usize(63..67);
            message = message.with_body(vec![nested(rng, depth)]);
        }
    }
    message
}
