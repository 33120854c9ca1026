//! Ways to spoil a message. Each takes a valid, little-endian, unicast signal without a body.

use busway_tests::field::*;
use busway_tests::{Message, Value, kind};

pub type Fault = fn(Message) -> Vec<u8>;

pub fn all() -> impl Iterator<Item = (&'static str, Fault)> {
    [FIXED_HEADER, FIELDS, NAMES, TEXT, SIGNATURES, CONTAINERS].into_iter().flatten().copied()
}

fn patched(message: Message, at: usize, patch: &[u8]) -> Vec<u8> {
    let mut bytes = message.encode();
    bytes[at..at + patch.len()].copy_from_slice(patch);
    bytes
}

fn of_kind(kind: u8, message: Message) -> Message {
    Message { kind, ..message }
}

fn body(message: Message, signature: &str, bytes: &[u8]) -> Vec<u8> {
    message.arg(Value::raw(signature, bytes)).encode()
}

fn string(message: Message, text: &[u8]) -> Vec<u8> {
    let len = u32::try_from(text.len()).unwrap().to_le_bytes();
    body(message, "s", &[&len[..], text, &[0]].concat())
}

fn signature(message: Message, text: &str) -> Vec<u8> {
    message.arg(Value::Signature(text.into())).encode()
}

pub fn nested(depth: usize, innermost: Value, wrap: impl Fn(Value) -> Value) -> Value {
    (0..depth).fold(innermost, |inner, _| wrap(inner))
}

pub fn in_array(value: Value) -> Value {
    Value::array(&value.signature(), [value])
}

pub fn in_struct(value: Value) -> Value {
    Value::Struct(vec![value])
}

/// The fields' array ends on a one-byte signature, and so is followed by padding.
fn with_dirty_header_padding(message: Message) -> Vec<u8> {
    let mut bytes = message.arg(Value::Byte(0)).encode();
    let last_padding = bytes.len() - 2;
    bytes[last_padding] = 1;
    bytes
}

fn with_fields_cut_short(message: Message) -> Vec<u8> {
    let mut bytes = message.arg(Value::Byte(0)).encode();
    bytes[12] -= 1;
    bytes
}

#[rustfmt::skip]
const FIXED_HEADER: &[(&str, Fault)] = &[
    ("an_unknown_byte_order", |m| patched(m, 0, b"L")),
    ("the_descriptor_token_for_a_byte_order", |m| patched(m, 0, &[0xff])),
    ("message_type_zero", |m| patched(m, 1, &[0])),
    ("protocol_version_zero", |m| patched(m, 3, &[0])),
    ("protocol_version_two", |m| patched(m, 3, &[2])),
    ("serial_zero", |m| m.serial(0).encode()),
    ("a_message_above_128_mib", |m| patched(m, 4, &(128_u32 << 20).to_le_bytes())),
    ("a_body_length_that_wraps_around", |m| patched(m, 4, &[0xff; 4])),
    ("a_fields_length_that_wraps_around", |m| patched(m, 12, &[0xf8, 0xff, 0xff, 0xff])),
    ("a_fields_length_that_ends_inside_a_field", with_fields_cut_short),
    ("dirty_padding_after_the_header", with_dirty_header_padding),
];

#[rustfmt::skip]
const FIELDS: &[(&str, Fault)] = &[
    ("a_signal_without_a_path", |m| m.without(PATH).encode()),
    ("a_signal_without_an_interface", |m| m.without(INTERFACE).encode()),
    ("a_signal_without_a_member", |m| m.without(MEMBER).encode()),
    ("a_call_without_a_path", |m| of_kind(kind::CALL, m).without(PATH).encode()),
    ("a_call_without_a_member", |m| of_kind(kind::CALL, m).without(MEMBER).encode()),
    ("a_return_without_a_reply_serial", |m| of_kind(kind::RETURN, m).encode()),
    ("an_error_without_a_name", |m| of_kind(kind::ERROR, m).with(REPLY_SERIAL, 1).encode()),
    ("an_error_without_a_reply_serial", |m| of_kind(kind::ERROR, m).with(ERROR_NAME, "a.b").encode()),
    ("reply_serial_zero", |m| m.with(REPLY_SERIAL, 0).encode()),
    ("field_code_zero", |m| m.also(0, "text").encode()),
    ("a_second_member", |m| m.also(MEMBER, "Other").encode()),
    ("a_second_destination", |m| m.also(DESTINATION, "com.example.Other").encode()),
    ("a_second_sender", |m| m.also(SENDER, ":1.0").also(SENDER, ":1.0").encode()),
    ("a_path_typed_as_a_string", |m| m.with(PATH, "/a").encode()),
    ("a_member_typed_as_a_number", |m| m.with(MEMBER, 1).encode()),
    ("a_member_in_a_second_variant", |m| m.with(MEMBER, Value::variant("Inner")).encode()),
    ("a_signed_reply_serial", |m| m.with(REPLY_SERIAL, Value::I32(1)).encode()),
    ("a_signature_typed_as_a_string", |m| m.arg(1).with(SIGNATURE, "u").encode()),
    ("an_unknown_field_with_a_bad_value", |m| m.also(99, Value::raw("b", &[2, 0, 0, 0])).encode()),
    ("a_count_of_descriptors_that_never_came", |m| m.with(UNIX_FDS, 1).encode()),
    ("the_local_interface", |m| m.interface("org.freedesktop.DBus.Local").encode()),
    ("the_local_path", |m| m.path("/org/freedesktop/DBus/Local").encode()),
];

#[rustfmt::skip]
const NAMES: &[(&str, Fault)] = &[
    ("an_empty_path", |m| m.path("").encode()),
    ("a_relative_path", |m| m.path("a/b").encode()),
    ("a_path_with_a_trailing_slash", |m| m.path("/a/").encode()),
    ("a_path_with_an_empty_element", |m| m.path("/abcdef//g").encode()),
    ("a_path_with_a_hyphen", |m| m.path("/a-b").encode()),
    ("an_interface_of_one_element", |m| m.interface("example").encode()),
    ("an_interface_with_an_empty_element", |m| m.interface("example..Test").encode()),
    ("an_interface_with_a_trailing_dot", |m| m.interface("com.example.").encode()),
    ("an_interface_element_that_begins_with_a_digit", |m| m.interface("example.1st").encode()),
    ("an_interface_with_a_hyphen", |m| m.interface("com.ex-ample").encode()),
    ("an_interface_of_256_bytes", |m| m.interface(&format!("a.{}", "b".repeat(254))).encode()),
    ("an_empty_member", |m| m.with(MEMBER, "").encode()),
    ("a_member_with_a_dot", |m| m.with(MEMBER, "a.b").encode()),
    ("a_member_that_begins_with_a_digit", |m| m.with(MEMBER, "1st").encode()),
    ("a_member_that_is_not_ascii", |m| m.with(MEMBER, "Größe").encode()),
    ("a_member_of_256_bytes", |m| m.with(MEMBER, &*"m".repeat(256)).encode()),
    ("an_error_name_of_one_element", |m| m.with(ERROR_NAME, "Failed").encode()),
    ("an_empty_destination", |m| m.to("").encode()),
    ("a_destination_of_one_element", |m| m.to("example").encode()),
    ("a_destination_that_begins_with_a_digit", |m| m.to("1.5").encode()),
    ("a_destination_with_a_space", |m| m.to(":1. 5").encode()),
    ("a_sender_that_is_no_name", |m| m.with(SENDER, "not a name").encode()),
];

#[rustfmt::skip]
const TEXT: &[(&str, Fault)] = &[
    ("a_string_without_its_nul", |m| body(m, "s", b"\x02\0\0\0abc")),
    ("a_string_longer_than_the_body", |m| body(m, "s", b"\x40\0\0\0abc\0")),
    ("a_string_length_that_wraps_around", |m| body(m, "s", b"\xff\xff\xff\xffabc\0")),
    ("a_string_length_that_is_true_in_its_low_bits", |m| body(m, "s", b"\x03\0\x01\0abc\0")),
    ("a_nul_inside_a_string", |m| string(m, b"a\0b")),
    ("a_nul_deep_inside_a_string", |m| string(m, &[&[b'a'; 1001][..], b"\0", &[b'b'; 50]].concat())),
    ("a_stray_continuation_byte", |m| string(m, b"abcdefghijk\x80")),
    ("an_unfinished_character", |m| string(m, b"abc\xe2\x82")),
    ("a_character_cut_by_ascii", |m| string(m, b"abc\xe2defghijklmno\x82\xac")),
    ("an_overlong_character_of_two_bytes", |m| string(m, b"\xc1\xbf")),
    ("an_overlong_character_of_three_bytes", |m| string(m, b"\xe0\x9f\xbf")),
    ("an_overlong_character_of_four_bytes", |m| string(m, b"\xf0\x8f\xbf\xbf")),
    ("a_surrogate", |m| string(m, b"\xed\xa0\x80")),
    ("a_character_beyond_unicode", |m| string(m, b"\xf4\x90\x80\x80")),
    ("a_bad_path_in_the_body", |m| m.arg(Value::path("/a//b")).encode()),
];

#[rustfmt::skip]
const SIGNATURES: &[(&str, Fault)] = &[
    ("an_unknown_type_code", |m| body(m, "z", &[0; 4])),
    ("a_reserved_type_code", |m| signature(m, "r")),
    ("an_array_of_nothing", |m| signature(m, "ia")),
    ("an_empty_struct", |m| signature(m, "()")),
    ("an_unclosed_struct", |m| signature(m, "(ii")),
    ("an_unopened_struct", |m| signature(m, "ii)")),
    ("an_entry_outside_an_array", |m| signature(m, "{sv}")),
    ("an_entry_of_one_type", |m| signature(m, "a{s}")),
    ("an_entry_of_three_types", |m| signature(m, "a{sss}")),
    ("a_variant_for_a_key", |m| signature(m, "a{vs}")),
    ("a_struct_for_a_key", |m| signature(m, "a{(s)s}")),
    ("a_bad_type_in_an_empty_array", |m| body(m, "a{vs}", &[0; 8])),
    ("a_signature_without_its_nul", |m| body(m, "g", b"\x01ii")),
    ("a_signature_of_33_nested_arrays", |m| m.arg(nested(33, 1.into(), in_array)).encode()),
    ("a_signature_of_33_nested_structs", |m| m.arg(nested(33, 1.into(), in_struct)).encode()),
];

#[rustfmt::skip]
const CONTAINERS: &[(&str, Fault)] = &[
    ("a_body_without_a_signature", |m| m.arg(1).without(SIGNATURE).encode()),
    ("a_signature_without_a_body", |m| body(m, "u", &[])),
    ("a_body_that_ends_inside_a_number", |m| body(m, "t", &[0; 7])),
    ("a_byte_after_the_last_value", |m| body(m, "u", &[0; 5])),
    ("a_boolean_of_two", |m| body(m, "b", &[2, 0, 0, 0])),
    ("a_boolean_in_the_other_byte_order", |m| body(m.big_endian(true), "b", &[1, 0, 0, 0])),
    ("a_bad_boolean_in_an_array", |m| body(m, "ab", &[8, 0, 0, 0, 1, 0, 0, 0, 2, 0, 0, 0])),
    ("dirty_padding_before_a_number", |m| body(m, "yu", &[1, 0, 1, 0, 1, 0, 0, 0])),
    ("dirty_padding_before_a_struct", |m| body(m, "y(y)", &[1, 0, 0, 0, 0, 0, 0, 1, 1])),
    ("dirty_padding_in_an_empty_array", |m| body(m, "at", &[0, 0, 0, 0, 1, 0, 0, 0])),
    ("an_empty_array_without_its_padding", |m| body(m, "at", &[0; 4])),
    ("an_array_longer_than_the_body", |m| body(m, "ay", &[5, 0, 0, 0, 1, 2, 3, 4])),
    ("an_array_length_that_wraps_around", |m| body(m, "ay", &[0xfc, 0xff, 0xff, 0xff])),
    ("an_array_that_ends_inside_a_number", |m| body(m, "aqy", &[3, 0, 0, 0, 1, 1, 1, 1])),
    ("an_array_that_ends_inside_a_string", |m| body(m, "as", b"\x05\0\0\0\x02\0\0\0ab\0")),
    ("an_inner_array_longer_than_the_outer", |m| body(m, "aay", &[5, 0, 0, 0, 2, 0, 0, 0, 1, 2])),
    ("an_empty_variant", |m| body(m, "v", &[0, 0])),
    ("a_variant_of_two_types", |m| body(m, "v", b"\x02yy\0\x01\x02")),
    ("a_variant_of_an_incomplete_type", |m| body(m, "v", b"\x01a\0\0\0\0\0\0")),
    ("a_variant_without_its_value", |m| body(m, "v", b"\x01y\0")),
    ("a_bad_path_in_a_dictionary", |m| m.arg(Value::properties([("k", Value::path("x"))])).encode()),
    ("a_nest_of_65_variants", |m| m.arg(nested(65, 1.into(), Value::variant)).encode()),
    ("a_nest_of_65_mixed_containers", |m| {
        m.arg(Value::variant(nested(32, 1.into(), |inner| in_struct(Value::variant(inner))))).encode()
    }),
];
