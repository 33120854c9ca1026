use busway_capture::{Header, Kind};
use busway_tests::{INTERFACE, Message, PATH, Value};

use crate::from;

#[test]
fn both_byte_orders_give_the_same_fields() {
    for big_endian in [false, true] {
        let call =
            Message::call("a.b", "Ask").arg("one").arg("two").arg(3).arg("four").big_endian(big_endian);
        let bytes = from(":1.5", 258, call);
        let header = Header::parse(&bytes).unwrap();
        assert_eq!((header.kind, header.serial, header.is_whole), (Kind::Call, 258, true));
        let names = [header.path, header.interface, header.member, header.destination, header.sender];
        assert_eq!(names, [PATH, INTERFACE, "Ask", "a.b", ":1.5"].map(Some));
        assert_eq!(header.strings().collect::<Vec<_>>(), ["one", "two"]);
    }
}

#[test]
fn a_cut_takes_fields_away_and_changes_none() {
    let bytes = from(":1.5", 1, Message::signal("Member").arg("text"));
    for len in 0..bytes.len() {
        let header = Header::parse(&bytes[..len]);
        assert_eq!(header.is_some(), len >= 16);
        let header = header.unwrap_or_default();
        let is_kept = |text: &str| String::from_utf8_lossy(&bytes[..len]).contains(&format!("{text}\0"));
        assert_eq!(header.member, Some("Member").filter(|text| is_kept(text)));
        assert_eq!(header.sender, Some(":1.5").filter(|text| is_kept(text)));
        assert!(header.sender.is_some() || !header.is_whole);
        assert_eq!(header.strings().count(), 0);
    }
}

#[test]
fn a_field_of_the_future_does_not_hide_those_behind_it() {
    let nested = Value::Struct(vec![Value::Byte(1), Value::properties([("key", 2.into())]), Value::U64(3)]);
    for value in [Value::path("/a"), Value::I16(1), Value::array("(tt)", []), Value::variant(nested)] {
        let bytes = from(":1.5", 1, Message::signal("Member").also(77, value));
        assert_eq!(Header::parse(&bytes).unwrap().sender, Some(":1.5"));
    }
}

#[test]
fn what_no_bus_would_pass_has_no_header() {
    let deep = (0..1000).fold(Value::Byte(0), |inner, _| Value::variant(inner));
    for message in
        [Message::signal("a b"), Message::signal(&"a".repeat(256)), Message::signal("A").also(77, deep)]
    {
        assert_eq!(Header::parse(&from(":1.5", 1, message)), None);
    }
}
