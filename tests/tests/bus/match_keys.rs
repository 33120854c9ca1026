//! Each key of a match rule, with signals that it must and must not select.
//!
//! On `inline` the counters show that the kernel applied the rule: it delivers to one listener, drops what
//! nobody wants, and declines for two.

use busway_tests::*;

pub fn register(suite: &mut Suite) {
    for case in cases() {
        let path = format!("{}::{}", module_path!(), case.name);
        suite.add(Target::ALL, &path, move |bus: &Bus| check(bus, &case));
    }
}

#[derive(Clone)]
struct Case {
    name: &'static str,
    rule: &'static str,
    hits: Vec<Message>,
    misses: Vec<Message>,
}

/// Whether a broadcast reaches the listener, and the kernel decides that alone.
#[track_caller]
pub fn hears(bus: &Bus, sender: &mut Client, signal: &Message, listener: &mut Client) -> bool {
    let mut heard = Vec::new();
    bus.expect_carried(2, || {
        let serial = sender.send(signal.clone());
        let arrived = listener.received_from(sender);
        assert!(arrived.len() <= 1 && arrived.iter().all(|message| message.serial == serial), "{arrived:?}");
        heard.push(!arrived.is_empty());
    });
    assert!(heard.iter().all(|&each| each == heard[0]), "the lanes disagree on {signal:?}");
    heard[0]
}

fn check(bus: &Bus, case: &Case) {
    let [mut sender, mut second, mut listener] = bus.clients();
    listener.add_match(case.rule);
    for (signals, expected) in [(&case.hits, true), (&case.misses, false)] {
        for (index, signal) in signals.iter().enumerate() {
            let signal = signal.clone().big_endian(index % 2 == 1);
            assert_eq!(hears(bus, &mut sender, &signal, &mut listener), expected, "{signal:?}");
        }
    }
    second.add_match(case.rule);
    if let Some(signal) = case.hits.first() {
        bus.expect_carried(1, || {
            let serial = sender.send(signal.clone());
            assert_eq!([listener.recv().serial, second.recv().serial], [serial; 2]);
        });
    }
}

fn signal() -> Message {
    Message::signal("Changed")
}

fn each(texts: &[&str], build: impl Fn(&str) -> Message) -> Vec<Message> {
    texts.iter().map(|text| build(text)).collect()
}

fn arg0(texts: &[&str]) -> Vec<Message> {
    each(texts, |text| signal().arg(text))
}

fn paths(texts: &[&str]) -> Vec<Message> {
    each(texts, |text| signal().path(text))
}

/// A signal whose argument number `index` is `last`.
fn at(index: usize, last: impl Into<Value>) -> Message {
    signal().args(vec![Value::Byte(0); index]).arg(last)
}

fn cases() -> Vec<Case> {
    let case = |name, rule, hits, misses| Case { name, rule, hits, misses };
    let containers = || [Value::properties([("k", "x".into())]), Value::Struct(vec!["x".into(), "x".into()])];
    vec![
        case("the_empty_rule_selects_every_broadcast", "", vec![signal(), signal().arg(1)], vec![]),
        case("type_signal_selects_broadcasts", "type='signal'", vec![signal()], vec![]),
        case("another_type_selects_no_broadcast", "type='method_call'", vec![], vec![signal()]),
        case("a_destination_selects_no_broadcast", "destination=':1.1'", vec![], vec![signal()]),
        case("eavesdrop_false_changes_nothing", "eavesdrop='false'", vec![signal()], vec![]),
        case(
            "interface_is_compared_whole",
            "interface='com.example.Test'",
            vec![signal()],
            each(&["com.example.Tes", "com.example.Test2", "com.example.Test.Sub"], |i| {
                signal().interface(i)
            }),
        ),
        case(
            "member_is_compared_whole",
            "member='Changed'",
            vec![signal(), signal().interface("a.b")],
            each(&["Change", "Changed2", "changed"], Message::signal),
        ),
        case(
            "path_is_compared_whole",
            "path='/a/b'",
            paths(&["/a/b"]),
            paths(&["/a", "/a/b/c", "/a/bc", "/"]),
        ),
        case(
            "path_namespace_selects_a_subtree",
            "path_namespace='/a/b'",
            paths(&["/a/b", "/a/b/c", "/a/b/c/d/e/f/g/h/i/j"]),
            paths(&["/a", "/a/bc", "/", "/x/a/b"]),
        ),
        case(
            "path_namespace_of_the_root_selects_all",
            "path_namespace='/'",
            paths(&["/", "/a", "/a/b"]),
            vec![],
        ),
        case(
            "arg0_is_compared_whole",
            "arg0='größe'",
            vec![signal().arg("größe"), signal().arg("größe").arg(1)],
            [arg0(&["größ", "größer", ""]), vec![signal(), at(1, "größe")]].concat(),
        ),
        case(
            "arg0_selects_only_strings",
            "arg0='/a'",
            arg0(&["/a"]),
            [
                Value::path("/a"),
                Value::variant("/a"),
                Value::array("s", ["/a".into()]),
                Value::Struct(vec!["/a".into()]),
            ]
            .map(|value| signal().arg(value))
            .into(),
        ),
        case(
            "an_empty_arg0_selects_the_empty_string",
            "arg0=''",
            arg0(&[""]),
            vec![signal(), at(0, "x"), at(0, 0)],
        ),
        case(
            "a_container_counts_as_one_argument",
            "arg2='x'",
            vec![signal().args(containers()).arg("x"), at(2, "x")],
            vec![signal().args(containers()), signal().args(containers()).arg("y"), at(1, "x"), at(3, "x")],
        ),
        case(
            "arg63_is_the_64th_argument",
            "arg63='x'",
            vec![at(63, "x")],
            vec![at(62, "x"), at(63, "y"), at(64, "x")],
        ),
        case(
            "several_arguments_must_all_agree",
            "arg0='a',arg1='b',arg3='d'",
            vec![signal().arg("a").arg("b").arg(1).arg("d")],
            vec![
                signal().arg("a").arg("b").arg(1).arg("x"),
                signal().arg("a").arg("x").arg(1).arg("d"),
                at(3, "d"),
            ],
        ),
        case(
            "arg0path_selects_ancestors_and_descendants",
            "arg0path='/aa/bb/'",
            [
                arg0(&["/", "/aa/", "/aa/bb/", "/aa/bb/cc/", "/aa/bb/cc"]),
                vec![at(0, Value::path("/aa/bb/cc"))],
            ]
            .concat(),
            [arg0(&["/aa/b", "/aa", "/aa/bb", "/aa/cc/"]), vec![signal(), at(0, 1)]].concat(),
        ),
        case(
            "an_argpath_without_a_slash_selects_no_descendants",
            "arg5path='/aa/bb'",
            vec![at(5, "/aa/bb"), at(5, "/aa/"), at(5, Value::path("/")), at(5, Value::path("/aa/bb"))],
            vec![at(5, "/aa/bb/cc"), at(5, "/aa/bb/"), at(5, "/aa"), at(4, "/aa/bb")],
        ),
        case(
            "arg0namespace_selects_a_name_and_those_below",
            "arg0namespace='com.example'",
            arg0(&["com.example", "com.example.Sub", "com.example.a.b"]),
            [arg0(&["com.examples", "com", "org.com.example", ""]), vec![signal(), at(1, "com.example")]]
                .concat(),
        ),
        case(
            "arg0namespace_may_be_one_element",
            "arg0namespace='com'",
            arg0(&["com", "com.a"]),
            arg0(&["comb.a"]),
        ),
        case(
            "all_keys_must_agree",
            "type='signal',interface='com.example.Test',member='Changed',path='/p',arg0='x'",
            vec![at(0, "x").path("/p")],
            vec![
                at(0, "x"),
                at(0, "y").path("/p"),
                at(0, "x").path("/p").interface("a.b"),
                Message::signal("Other").arg("x").path("/p"),
            ],
        ),
        case("quotes_are_optional", "member=Changed,arg0=a b", arg0(&["a b"]), arg0(&["a"])),
        case("a_comma_in_quotes_is_text", "arg0='a,member=b'", arg0(&["a,member=b"]), arg0(&["a"])),
        case(
            "an_apostrophe_is_escaped_outside_quotes",
            r"arg0='it'\''s'",
            arg0(&["it's"]),
            arg0(&["its", r"it\'s"]),
        ),
        case(
            "backslashes_in_quotes_are_text",
            r"arg0=''\''',arg1='\',arg2=',',arg3='\\'",
            vec![signal().arg("'").arg(r"\").arg(",").arg(r"\\")],
            vec![signal().arg("'").arg(r"\").arg(",").arg(r"\")],
        ),
        case(
            "backslashes_outside_quotes_escape_only_apostrophes",
            r"arg0=\',arg2=',',arg3=\\,arg1=\",
            vec![signal().arg("'").arg(r"\").arg(",").arg(r"\\")],
            vec![signal().arg("'").arg(r"\").arg(",").arg(r"\")],
        ),
        case("space_before_a_key_is_ignored", " member='Changed', arg0='x',", arg0(&["x"]), arg0(&["y"])),
    ]
}
