//! Valid messages at the edges of the specification arrive unchanged, and the kernel carries them.

use busway_tests::*;

use crate::delivery::pass;
use crate::faults::{in_array, in_struct, nested};

pub fn register(suite: &mut Suite) {
    for &(name, oddity) in ODDITIES {
        suite.add(Target::ALL, &format!("{}::{name}_arrives_unchanged", module_path!()), move |bus: &Bus| {
            let [mut sender, mut recipient] = bus.clients();
            for big_endian in [false, true] {
                let message = oddity(Message::signal("Odd")).big_endian(big_endian);
                bus.expect_carried(1, || pass(&mut sender, message.clone(), &mut recipient));
            }
        });
    }
    add!(
        suite,
        Target::ALL,
        [a_body_beyond_the_routers_budget_arrives_all_the_same, random_bodies_arrive_unchanged]
    );
}

type Oddity = fn(Message) -> Message;

#[rustfmt::skip]
const ODDITIES: &[(&str, Oddity)] = &[
    ("a_message_without_a_body", |m| m),
    ("an_empty_signature_field", |m| m.with(field::SIGNATURE, Value::Signature(String::new()))),
    ("a_header_in_reverse_order", |m| { let mut m = m.arg("text"); m.fields.reverse(); m }),
    ("the_highest_serial", |m| m.serial(u32::MAX)),
    ("an_unknown_flag", |m| m.flags(0xf7)),
    ("a_call_without_an_interface", |m| {
        Message { kind: kind::CALL, ..m }.without(field::INTERFACE).flags(flag::NO_REPLY_EXPECTED)
    }),
    ("the_root_path", |m| m.path("/").arg(Value::path("/"))),
    ("a_path_of_digits_and_underscores", |m| m.path("/0/_/9_a")),
    ("a_path_of_2000_bytes", |m| m.path(&"/abc".repeat(500))),
    ("an_interface_of_255_bytes", |m| m.interface(&format!("_._{}", "9".repeat(252)))),
    ("a_member_of_255_bytes", |m| m.with(field::MEMBER, &*"m".repeat(255))),
    ("each_basic_type", |m| m.args(basics())),
    ("each_basic_type_after_a_byte", |m| m.args(basics().into_iter().flat_map(|v| [Value::Byte(1), v]))),
    ("each_basic_type_in_a_variant", |m| m.args(basics().map(Value::variant))),
    ("each_basic_type_in_an_array", |m| m.args(basics().map(|v| repeated(&v, 3)))),
    ("an_empty_array_of_each_basic_type", |m| m.args(basics().map(|v| repeated(&v, 0)))),
    ("each_basic_type_as_a_key", |m| m.args(basics().map(|key| in_array(Value::entry(key, "value"))))),
    ("an_empty_array_of_containers", |m| {
        m.args(["(ty)", "{sv}", "at", "v", "a{s(a{sv}ay)}"].map(|element| Value::array(element, []))).arg(7)
    }),
    ("an_array_of_empty_arrays", |m| m.arg(repeated(&Value::array("t", []), 5))),
    ("an_array_of_structs_with_padding_between", |m| m.arg(repeated(&in_struct(Value::Byte(1)), 5))),
    ("a_dictionary_with_a_repeated_key", |m| m.arg(repeated(&Value::entry("key", 1), 2))),
    ("an_empty_string", |m| m.args(["".into(), Value::Signature(String::new())])),
    ("a_string_of_each_length_up_to_17", |m| m.args((0..=17).map(|len| Value::Str("x".repeat(len))))),
    ("text_in_several_scripts", |m| m.arg("Größe, размер, 大小, حجم, 🚌")),
    ("a_character_at_each_edge_of_utf8", |m| {
        m.arg("\u{1}\u{7f}\u{80}\u{7ff}\u{800}\u{d7ff}\u{e000}\u{fdd0}\u{fffe}\u{ffff}\u{10000}\u{10ffff}")
    }),
    ("a_character_at_each_offset", |m| m.args((0..9).map(|len| Value::Str("x".repeat(len) + "🚌€é")))),
    ("a_string_of_4_kb", |m| m.arg(&*"text".repeat(1024))),
    ("an_array_of_2000_numbers", |m| m.arg(repeated(&Value::U64(u64::MAX), 2000))),
    ("a_signature_of_255_bytes", |m| m.args(vec![Value::Byte(1); 255])),
    ("a_signature_value_of_255_bytes", |m| m.arg(Value::Signature("a{sv}".repeat(51)))),
    ("a_nest_of_32_arrays", |m| m.arg(nested(32, 1.into(), in_array))),
    ("a_nest_of_32_structs", |m| m.arg(nested(32, 1.into(), in_struct))),
    ("a_nest_of_32_arrays_and_32_structs", |m| m.arg(nested(32, 1.into(), |v| in_array(in_struct(v))))),
    ("a_nest_of_64_variants", |m| m.arg(nested(64, 1.into(), Value::variant))),
    ("a_nest_of_dictionaries", |m| m.arg(nested(10, 1.into(), |inner| Value::properties([("k", inner)])))),
    ("a_change_of_20_properties", |m| {
        m.arg(INTERFACE).arg(properties(20)).arg(Value::array("s", ["Stale".into()]))
    }),
    ("a_list_of_managed_objects", |m| {
        let interfaces = repeated(&Value::entry(INTERFACE, properties(4)), 2);
        m.arg(repeated(&Value::entry(Value::path(PATH), interfaces), 3))
    }),
];

fn basics() -> [Value; 12] {
    [
        Value::Byte(0xff),
        Value::Bool(true),
        Value::I16(i16::MIN),
        Value::U16(0x0102),
        Value::I32(-2),
        Value::U32(0x0102_0304),
        Value::I64(i64::MIN),
        Value::U64(0x0102_0304_0506_0708),
        Value::Double(-0.1),
        "text".into(),
        Value::path("/a/b"),
        Value::Signature("a{sv}".into()),
    ]
}

fn repeated(value: &Value, count: usize) -> Value {
    match value {
        Value::Byte(byte) => Value::Bytes(vec![*byte; count]),
        _ => Value::array(&value.signature(), vec![value.clone(); count]),
    }
}

fn properties(count: usize) -> Value {
    let containers = [repeated(&"item".into(), 3), Value::Struct(vec![1.into(), Value::path("/job")])];
    let values = containers.into_iter().chain(basics()).cycle();
    Value::properties(values.take(count).map(|value| ("SomeProperty", value)))
}

fn a_body_beyond_the_routers_budget_arrives_all_the_same(bus: &Bus) {
    let [mut sender, mut recipient] = bus.clients();
    let signal = Message::signal("Costly").arg(repeated(&nested(3, Value::Byte(1), Value::variant), 3000));
    bus.expect_declined("budget", || pass(&mut sender, signal.clone(), &mut recipient));
}

fn random_value(rng: &mut fastrand::Rng, depth: u8) -> Value {
    let basic = rng.choice(basics()).unwrap();
    if depth == 0 {
        return basic;
    }
    let inner = random_value(rng, depth - 1);
    match rng.u8(..6) {
        0 => Value::variant(inner),
        1 => repeated(&inner, rng.usize(..3)),
        2 => repeated(&Value::entry(basic, inner), rng.usize(..3)),
        3 => Value::Struct(vec![basic, inner]),
        4 => Value::Struct(vec![inner, random_value(rng, depth - 1)]),
        _ => Value::Str((0..rng.u8(..20)).map(|_| rng.char('\u{1}'..'\u{900}')).collect()),
    }
}

fn random_bodies_arrive_unchanged(bus: &Bus) {
    let [mut sender, mut recipient] = bus.clients();
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..scaled(500, 50) {
        let args = [random_value(&mut rng, 4), random_value(&mut rng, 2)];
        let signal = Message::signal("Random").args(args).big_endian(rng.bool());
        bus.expect_carried(1, || pass(&mut sender, signal.clone(), &mut recipient));
    }
}
