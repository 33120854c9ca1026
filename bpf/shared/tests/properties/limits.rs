//! The validator on both sides of each limit, which random messages would seldom meet.

use crate::samples::generate;
use crate::samples::message::{Message, Value};
use crate::validator::Judge;
use busway_shared::frame::field;
use busway_shared::validate::{Fault, Validator};
use fastrand::Rng;

#[test]
fn a_signature_nests_32_arrays_and_32_structs() {
    let mut judge = Judge::new();
    let mut accepts =
        |signature: String| judge.accepts(&Message::signal().with_body(vec![Value::text(b'g', signature)]));
    let nest =
        |open: &str, inner: &str, close: &str, count| open.repeat(count) + inner + &close.repeat(count);
    for (open, close) in [("a", ""), ("(", ")"), ("a(", ")"), ("a{s", "}"), ("a{s(", ")}"), ("(ay", ")")] {
        assert!(accepts(nest(open, "y", close, 32)), "{open}");
        assert!(!accepts(nest(open, "y", close, 33)), "{open}");
    }
    assert!(accepts(nest("a", &nest("(", "y", ")", 32), "", 32)));
    assert!(accepts(nest("a", "y", "", 32).repeat(7)) && accepts("(y)".repeat(85)));
}

#[test]
fn a_value_nests_64_containers_of_any_kind() {
    let (mut rng, mut judge) = (Rng::with_seed(4), Judge::new());
    for depth in (60..68).cycle().take(2000) {
        let value = generate::nested(&mut rng, depth);
        assert_eq!(
            judge.accepts(&Message::signal().with_body(vec![value.clone()])),
            depth <= 64,
            "{value:?}"
        );
        assert_eq!(judge.accepts(&Message::signal().with(10, value)), depth + 3 <= 64);
    }
}

#[test]
fn a_name_has_255_bytes_and_a_path_any_number() {
    let mut judge = Judge::new();
    let names =
        [field::INTERFACE, field::ERROR_NAME, field::DESTINATION, field::SENDER].map(|code| (code, "a."));
    for (code, start) in
        names.into_iter().chain([(field::MEMBER, ""), (field::SENDER, ":"), (field::PATH, "/")])
    {
        for len in [254, 255, 256, 70_000] {
            let message =
                Message::signal().with_text(code, start.to_owned() + &"x".repeat(len - start.len()));
            assert_eq!(
                judge.accepts(&message),
                len <= 255 || code == field::PATH,
                "field {code}, {len} bytes"
            );
        }
    }
}

#[test]
fn whatever_libdbus_takes_for_the_local_path_or_interface_is_refused() {
    let mut judge = Judge::new();
    for (code, local, deeper) in [
        (field::PATH, "/org/freedesktop/DBus/Local", "/x"),
        (field::INTERFACE, "org.freedesktop.DBus.Local", ".x"),
    ] {
        let mut verdict = |name: &str| judge.verdict(&Message::signal().with_text(code, name).bytes());
        for suffix in ["", "e", deeper] {
            assert_eq!(verdict(&format!("{local}{suffix}")), Err(Fault::Local));
        }
        assert_eq!(verdict(&local[..local.len() - 1]), Ok(()));
        for at in 1..local.len() {
            assert_eq!(verdict(&format!("{}X{}", &local[..at], &local[at + 1..])), Ok(()));
        }
    }
}

/// A signal with two arrays of bytes, of which the first ends at a multiple of four.
fn two_arrays(first: u32, second: u32) -> Vec<u8> {
    let mut bytes = Message::signal().with(field::SIGNATURE, Value::text(b'g', "ayay")).bytes();
    let (header, body) = (bytes.len(), 8 + first + second);
    bytes[4..8].copy_from_slice(&body.to_le_bytes());
    // Fresh zeros cost nothing until they are touched.
    let mut message = vec![0; header + body as usize];
    message[..header].copy_from_slice(&bytes);
    message[header..][..4].copy_from_slice(&first.to_le_bytes());
    message[header + 4 + first as usize..][..4].copy_from_slice(&second.to_le_bytes());
    message
}

#[test]
fn an_array_has_64_mib_and_a_message_128() {
    const ARRAY: u32 = 64 << 20;
    let mut validator = Validator::new(0);
    let mut fault = |first, second| validator.check(&two_arrays(first, second)).err();
    let overhead = u32::try_from(two_arrays(0, 0).len()).unwrap();
    assert_eq!([fault(0, ARRAY), fault(0, ARRAY + 1)], [None, Some(Fault::ArrayTooLong)]);
    assert_eq!(
        [fault(ARRAY, ARRAY - overhead), fault(ARRAY, ARRAY - overhead + 1)],
        [None, Some(Fault::TooLong)]
    );
}
