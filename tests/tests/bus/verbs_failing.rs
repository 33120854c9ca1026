//! busdctl's everyday verbs, given bad words or a service that misbehaves: a clear, bounded result, and status 2.

use busway_tests::*;

use crate::programs::service;
use crate::verbs::{ECHO, NAME, busdctl, serve};

pub fn register(suite: &mut Suite) {
    add!(
        suite,
        Target::DAEMON,
        [
            bad_words_are_named_and_nothing_is_sent,
            a_services_text_does_not_act_on_the_terminal,
            an_error_reply_is_shown_with_its_name,
            a_silent_service_times_out,
            a_reply_of_the_wrong_type_is_refused,
            a_bad_description_is_refused_with_the_reason,
            an_endless_tree_is_cut_off,
            a_broken_object_does_not_hide_the_others,
            unreadable_properties_do_not_hide_the_members,
            a_reply_is_printed_at_any_legal_depth,
        ]
    );
}

#[track_caller]
fn assert_fails(output: &Output, cause: &str) {
    assert!(output.status.code() == Some(2) && output.stderr.contains(cause), "{cause}: {output:?}");
}

fn bad_words_are_named_and_nothing_is_sent(bus: &Bus) {
    let mut service = service(bus);
    let (deep, long) = (format!("{}s x", "v ".repeat(10_000)), format!("g {}", "s".repeat(256)));
    for (line, cause) in [
        ("ss one", "too few arguments"),
        ("s one two", "too many arguments"),
        ("as 4000000000 one", "too few arguments"),
        ("as one", "begins with its length"),
        ("y 256", "\"256\" is out of range"),
        ("u -1", "\"-1\" is out of range"),
        ("i 08", "\"08\" is not an integer in base 8"),
        ("d 1,5", "not a number"),
        ("d 1e999", "out of range"),
        ("b maybe", "neither true nor false"),
        ("o a/b", "not an object path"),
        ("h 0", "file descriptor"),
        ("v ss a b", "not one type"),
        ("a", "not a signature"),
        ("()", "not a signature"),
        ("a{vs} 0", "not a signature"),
        ("g a{(s)s}", "not a signature"),
        (&deep, "nested more than 64 deep"),
        (&long, "at most 255"),
        ("--timeout=soon", "give seconds"),
    ] {
        assert_fails(&run(busdctl(bus, &[&ECHO]).args(line.split(' '))), cause);
    }
    assert_fails(&run(&mut busdctl(bus, &[&["call", NAME, PATH, INTERFACE, "a.b"]])), "without dots");
    assert_fails(&run(&mut busdctl(bus, &[&["tree", "nodots"]])), "give a bus name");
    for place in [["/org/freedesktop/DBus/Local", INTERFACE], [PATH, "org.freedesktop.DBus.Local"]] {
        assert_fails(&run(&mut busdctl(bus, &[&["emit"], &place, &["Disconnected"]])), "reserved");
    }
    assert!(service.drain().is_empty());
}

fn a_services_text_does_not_act_on_the_terminal(bus: &Bus) {
    const ACTIVE: &str = "\x1b[2J\u{9b}\r\x07\u{202e}";
    // XML cannot hold the lowest controls.
    const IN_XML: &str = "\u{9b}2J\x7f\u{202e}&#13;";
    let answer = |call: &Message| match (call.member(), call.text(field::PATH)) {
        ("Echo", PATH) => call.reply().arg(Value::properties([(ACTIVE, ACTIVE.into())])),
        ("Get", _) => call.reply().arg(Value::variant(ACTIVE)),
        ("GetAll", _) => call.reply().arg(Value::properties([("P", ACTIVE.into())])),
        ("Introspect", "/") => call.reply().arg(&*format!(
            r#"<node><interface name="{IN_XML}"><method name="{IN_XML}"><arg type="{IN_XML}"/></method>
               <property name="P" type="{IN_XML}"/></interface><node name="{IN_XML}"/></node>"#
        )),
        ("Introspect", PATH) => call.reply().arg(ACTIVE),
        _ => call.error("com.example.Error").arg(ACTIVE),
    };
    let mut service = service(bus);
    for args in [
        &ECHO[..],
        &["call", NAME, "/failing", INTERFACE, "Echo"],
        &["get-property", NAME, PATH, INTERFACE, "P"],
        &["introspect", NAME, "/"],
        &["introspect", NAME, PATH],
        &["introspect", "--xml-interface", NAME, PATH],
        &["tree", NAME],
    ] {
        for form in ["--json=off", "--verbose", "--json=pretty"] {
            let (output, _) = serve(&mut service, &mut busdctl(bus, &[&[form], args]), answer);
            let text = output.stdout + &output.stderr;
            let is_plain = |character| matches!(character, ' '..='~' | '\n' | '\t');
            assert!(!text.is_empty() && text.chars().all(is_plain), "{args:?} {form}: {text:?}");
        }
    }
}

fn an_error_reply_is_shown_with_its_name(bus: &Bus) {
    assert_fails(&run(&mut busdctl(bus, &[&ECHO])), "org.freedesktop.DBus.Error.ServiceUnknown");
    let refuse = |call: &Message| call.error("com.example.Busy").arg("try later");
    let args = ["set-property", NAME, PATH, INTERFACE, "Size", "u", "1"];
    let (output, _) = serve(&mut service(bus), &mut busdctl(bus, &[&args]), refuse);
    assert_fails(&output, "cannot set the property Size of com.example.Test: try later (com.example.Busy)");
}

fn a_silent_service_times_out(bus: &Bus) {
    let _service = service(bus);
    for args in [&ECHO[..], &["tree", NAME], &["introspect", NAME, PATH]] {
        assert_fails(&run(&mut busdctl(bus, &[&["--timeout=50ms"], args])), "timed out after 50ms");
    }
}

fn a_reply_of_the_wrong_type_is_refused(bus: &Bus) {
    let mut service = service(bus);
    for args in [&["get-property", NAME, PATH, INTERFACE, "P"][..], &["introspect", NAME, PATH]] {
        let (output, _) = serve(&mut service, &mut busdctl(bus, &[args]), |call| call.reply().arg(1));
        assert_fails(&output, "the reply has the signature \"u\"");
    }
}

fn a_bad_description_is_refused_with_the_reason(bus: &Bus) {
    let mut service = service(bus);
    let interface = |inside: &str| format!(r#"<node><interface name="a.b">{inside}</interface></node>"#);
    let attributes: String = (0..1000).map(|index| format!(" a{index}=''")).collect();
    for (verb, xml, cause) in [
        ("introspect", "<node><interface></node>".into(), "malformed XML"),
        ("introspect", "<html/>".into(), "not a <node>"),
        ("introspect", r#"<!DOCTYPE node [<!ENTITY a "b">]><node/>"#.into(), "defines an entity"),
        ("introspect", " ".repeat(5 << 20), "longer than 4 MiB"),
        ("introspect", format!("<node{attributes}/>"), "too many attributes"),
        ("introspect", "<node xmlns:a='b'>".repeat(1000), "too many namespaces"),
        ("introspect", interface("<method/>"), "<method> has no name"),
        ("introspect", interface(&format!("<signal name='{}'/>", "n".repeat(70_000))), "longer than 255"),
        ("introspect", interface(&"<signal name='a'/>".repeat(10_001)), "more than 10000 members"),
        ("tree", "<node name='/'>".repeat(20_000) + &"</node>".repeat(20_000), "nested more than 64 deep"),
        ("tree", "<node><node name='..'/></node>".into(), "not an object path"),
    ] {
        let mut command = busdctl(bus, &[&[verb, NAME]]);
        command.args((verb == "introspect").then_some(PATH));
        assert_fails(&serve(&mut service, &mut command, |call| call.reply().arg(&*xml)).0, cause);
    }
}

fn an_endless_tree_is_cut_off(bus: &Bus) {
    let mut service = service(bus);
    let mut list = |children: &str| {
        let xml = format!("<node>{children}</node>");
        let mut command = busdctl(bus, &[&["tree", "--list", "--timeout=infinity", NAME]]);
        serve(&mut service, &mut command, |call| call.reply().arg(&*xml)).0
    };
    assert_eq!(list("<node name='/'/><node name='/again'/>").success(), "/\n/again\n");
    let deep = list("<node name='down'/>");
    assert_fails(&deep, "more than 64 deep");
    assert_eq!(deep.stdout.lines().count(), 65);
    let wide = list(&(0..5000).map(|index| format!("<node name='n{index}'/>")).collect::<String>());
    assert_fails(&wide, "more than 50000 objects");
    assert!(wide.stdout.starts_with("/\n/n0\n"), "{wide:?}");
}

fn a_broken_object_does_not_hide_the_others(bus: &Bus) {
    let bad: String = (0..100).map(|index| format!("<node name='bad{index}'/>")).collect();
    let answer = |call: &Message| match call.text(field::PATH) {
        "/" => call.reply().arg(&*format!("<node>{bad}<node name='good'/></node>")),
        "/good" => call.reply().arg("<node/>"),
        _ => call.error("com.example.Denied"),
    };
    let (output, _) = serve(&mut service(bus), &mut busdctl(bus, &[&["tree", NAME]]), answer);
    assert_fails(&output, "cannot introspect /bad0 of com.example.Echo: com.example.Denied");
    assert_eq!((&*output.stdout, output.stderr.lines().count()), ("└─/good\n", 21));
}

fn unreadable_properties_do_not_hide_the_members(bus: &Bus) {
    let answer = |call: &Message| match call.member() {
        "Introspect" => {
            call.reply().arg("<node><interface name='a.b'><property name='P' type='s'/></interface></node>")
        }
        _ => call.error("com.example.Denied"),
    };
    let (output, _) = serve(&mut service(bus), &mut busdctl(bus, &[&["introspect", NAME, PATH]]), answer);
    assert_fails(&output, "cannot get the properties of a.b");
    assert!(output.stdout.contains(".P "), "{output:?}");
}

fn a_reply_is_printed_at_any_legal_depth(bus: &Bus) {
    let nest = |depth, wrap: fn(Value) -> Value| (0..depth).fold(Value::from(7), |inner, _| wrap(inner));
    let values =
        [nest(32, |inner| Value::Struct(vec![inner])), nest(64, Value::variant), Value::pattern(100_000)];
    let answer = |call: &Message| call.reply().args(values.clone());
    let text = serve(&mut service(bus), &mut busdctl(bus, &[&ECHO]), answer).0.success();
    assert!(text.contains(&format!(" 7 {}u 7 100000 0 1 2 ", "v ".repeat(63))));
    assert_eq!(text.split(' ').count(), 1 + 1 + 65 + 100_001);
}
