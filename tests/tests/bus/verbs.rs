//! busdctl's everyday verbs. busctl is their reference: the same words must send and print the same.

use std::io::Write;
use std::process::Command;

use busway_tests::*;

use crate::programs::{echo, service};

pub fn register(suite: &mut Suite) {
    suite.full_only(|suite| {
        add!(
            suite,
            Target::BUSES,
            [
                call_sends_and_prints_every_type_as_busctl_does,
                the_bus_itself_looks_as_it_does_to_busctl,
                a_service_of_systemd_looks_as_it_does_to_busctl,
                emit_sends_what_busctl_sends,
            ]
        );
    });
    add!(
        suite,
        Target::DAEMON,
        [
            a_big_endian_reply_with_a_descriptor_is_printed_as_by_busctl,
            options_set_the_flags_that_busctl_sets,
            properties_are_got_and_set_as_by_busctl,
            introspect_shows_the_flags_and_values_that_busctl_shows,
            on_a_terminal_introspect_shortens_values_as_busctl_does,
            tree_draws_what_busctl_draws,
            a_negative_number_needs_no_dashes_before_it,
            introspect_is_right_where_busctl_252_is_wrong,
            json_holds_what_busctl_cannot_print,
        ]
    );
}

pub const NAME: &str = "com.example.Echo";
pub const ECHO: [&str; 5] = ["call", NAME, PATH, INTERFACE, "Echo"];
const FORMS: [&str; 5] = ["--json=off", "--verbose", "--json=short", "--json=pretty", "-j"];

/// `program`, on `bus` and in a UTF-8 locale.
fn on(bus: &Bus, program: impl AsRef<std::ffi::OsStr>, args: &[&[&str]]) -> Command {
    let mut command = Command::new(program);
    command.arg(format!("--address={}", bus.address())).args(args.concat());
    command.env("LC_ALL", "C.UTF-8").env_remove("LD_PRELOAD");
    command
}

pub fn busdctl(bus: &Bus, args: &[&[&str]]) -> Command {
    on(bus, binary("busdctl"), args)
}

fn both(bus: &Bus, args: &[&[&str]]) -> [Command; 2] {
    [busdctl(bus, args), on(bus, tool("busctl"), args)]
}

/// Runs a program while `service` answers each of its calls, and returns those too.
pub fn serve(
    service: &mut Client,
    command: &mut Command,
    answer: impl Fn(&Message) -> Message + Sync,
) -> (Output, Vec<Message>) {
    let (name, process) = (service.name(), &mut Process::spawn(command));
    let address = command.get_args().find_map(|arg| arg.to_str()?.strip_prefix("--address="));
    let mut stopper = Client::connect(address.expect("an address"), Via::Unix);
    std::thread::scope(|scope| {
        let server = scope.spawn(|| {
            let mut calls = Vec::new();
            loop {
                let call = service.recv();
                if call.member() == "Stop" {
                    return calls;
                }
                if call.kind == kind::CALL && call.flags & flag::NO_REPLY_EXPECTED == 0 {
                    service.send(answer(&call));
                }
                calls.push(call);
            }
        });
        let output = process.finish();
        // A call that asked for no reply may still be in the bus.
        stopper.sync();
        stopper.send(Message::signal("Stop").to(&name));
        (output, server.join().unwrap())
    })
}

/// What a message says, without who sent it.
fn content(message: &Message) -> (Vec<&str>, String) {
    let fields = [field::PATH, field::INTERFACE, field::MEMBER, field::DESTINATION, field::SIGNATURE];
    // Unlike the values, their bytes are equal for NaN too.
    let bytes = Message::signal("Any").args(message.args.clone()).encode();
    (fields.map(|code| message.text(code)).into(), bytes.escape_ascii().to_string())
}

/// Requires the same calls and the same output of both programs. Returns the output, and each one's last call.
#[track_caller]
fn assert_alike_with(
    service: &mut Client,
    commands: [Command; 2],
    answer: impl Fn(&Message) -> Message + Sync,
) -> (String, [Message; 2]) {
    let line = format!("{:?}", commands[0]);
    let [(ours, our_calls), (theirs, their_calls)] =
        commands.map(|mut command| serve(service, &mut command, &answer));
    let (ours, theirs) = (ours.success(), theirs.success());
    assert!(ours == theirs, "{line}\nbusdctl:\n{ours}\nbusctl:\n{theirs}");
    let [our_contents, their_contents] = [&our_calls, &their_calls]
        .map(|calls| calls.iter().map(content).collect::<std::collections::BTreeSet<_>>());
    assert_eq!(our_contents, their_contents, "{line}");
    (ours, [our_calls, their_calls].map(|mut calls| calls.pop().expect("a call")))
}

#[track_caller]
fn assert_alike(bus: &Bus, args: &[&[&str]]) -> String {
    let [ours, theirs] = both(bus, args).map(|mut command| run(&mut command).success());
    assert!(ours == theirs, "{args:?}\nbusdctl:\n{ours}\nbusctl:\n{theirs}");
    ours
}

fn words(line: &str) -> Vec<&str> {
    line.split(' ').collect()
}

fn call_sends_and_prints_every_type_as_busctl_does(bus: &Bus) {
    let mut service = service(bus);
    let deep = format!("v {}s deep", "v ".repeat(40));
    let lines = [
        "ybnqiuxtdsog 255 yes -32768 65535 -2147483648 4294967295 -9223372036854775808 18446744073709551615 0.1 text /a/b a{sv}",
        "uuuuuiab 0x1F 010 0b11 0o17 +5 -0x10 12 1 yes y true t on 0 no n FALSE f off",
        "ad 15 0 -0 1 -2.5 100000 999999.5 1e6 123456.7 1e-5 0.0001 .000099999999 1e300 inf -inf nan",
        "asaya{sv}aaxa(yt) 0 0 0 2 0 1 -1 0",
        "(su) one 1",
        "a{sv} 3 z s last a ay 3 0 1 255 m a{oas} 2 /b 0 /a 2 x y",
        "y(y(yv)av)g 1 2 3 (sd) x 0.5 2 v b true g ii (ii)",
        "sssss  é\"'\\日本 --verbose --json off",
        &deep,
    ];
    let mut compare = |form, line| {
        assert_alike_with(&mut service, both(bus, &[&[form, "--"], &ECHO, &words(line)]), echo).0
    };
    // The forms do not depend on the bus.
    for form in if bus.target() == Target::Daemon { &FORMS[..] } else { &FORMS[..1] } {
        lines.iter().for_each(|line| assert!(!compare(form, line).is_empty()));
        assert_eq!(compare(form, ""), "");
    }
    let controls: String = ('\x01'..' ').collect();
    let line = format!("s {controls}");
    compare("--json=short", &line);
    compare("--json=off", "a{is}s 3 2 b 1 a 2 c \x01\x07\x08\t\n\x0b\x0c\r\x1b\x7f\u{9b}\u{202e}");
}

fn a_big_endian_reply_with_a_descriptor_is_printed_as_by_busctl(bus: &Bus) {
    let mut service = service(bus);
    let answer = |call: &Message| echo(call).big_endian(true).fd(std::fs::File::open("/dev/null").unwrap());
    let args = [&["--json=short"], &ECHO[..], &words("qa{sv} 258 1 a d 0.5")];
    assert!(assert_alike_with(&mut service, both(bus, &args), answer).0.ends_with(",null]}\n"));
}

fn options_set_the_flags_that_busctl_sets(bus: &Bus) {
    let mut service = service(bus);
    for (options, flags, printed) in [
        ("--timeout=1min", 4, "u 7\n"),
        ("--timeout infinity -q", 4, ""),
        ("--auto-start=no --timeout=0", 6, "u 7\n"),
        ("--allow-interactive-authorization false", 0, "u 7\n"),
        ("--expect-reply=0", 5, ""),
        ("--json short", 4, "{\"type\":\"u\",\"data\":[7]}\n"),
    ] {
        let (options, value) = (&words(options)[..], &["u", "7"][..]);
        for args in [[options, &ECHO, value], [&ECHO, value, options]] {
            let (output, calls) = assert_alike_with(&mut service, both(bus, &args), echo);
            assert_eq!((&*output, calls.map(|call| call.flags)), (printed, [flags; 2]), "{options:?}");
        }
    }
}

fn emit_sends_what_busctl_sends(bus: &Bus) {
    let [mut subscriber, mut other] = bus.clients();
    subscriber.add_match(&format!("interface={INTERFACE}"));
    let signal =
        &[&["emit", PATH, INTERFACE, "Changed"][..], &words("sa{sv}as a 2 z u 1 a (sb) x 1 0")].concat();
    let destination = format!("--destination={}", other.name());
    for (options, recipient) in [(&[][..], &mut subscriber), (&[&*destination], &mut other)] {
        let [mut our_command, mut their_command] = both(bus, &[options, signal]);
        assert_eq!(run(&mut our_command).success(), "");
        let ours = recipient.recv();
        assert_eq!((ours.kind, ours.member()), (kind::SIGNAL, "Changed"));
        // busctl leaves at once, and dbus-daemon can lose what such a client wrote last.
        if bus.target() != Target::Reference {
            assert_eq!(run(&mut their_command).success(), "");
            assert_eq!(content(&ours), content(&recipient.recv()));
        }
    }
    assert!(subscriber.drain().is_empty());
}

fn the_bus_itself_looks_as_it_does_to_busctl(bus: &Bus) {
    assert!(assert_alike(bus, &[&["introspect", DRIVER, DRIVER_PATH]]).contains(".RequestName "));
    assert!(assert_alike(bus, &[&["introspect", "--xml-interface", DRIVER, DRIVER_PATH]]).contains("<node"));
    assert!(assert_alike(bus, &[&["tree"]]).contains(DRIVER_PATH));
    assert_alike(bus, &[&["get-property", DRIVER, DRIVER_PATH, DRIVER, "Features", "Interfaces"]]);
    assert_alike(bus, &[&["call", DRIVER, DRIVER_PATH, DRIVER, "GetConnectionUnixProcessID", "s", DRIVER]]);
}

fn a_service_of_systemd_looks_as_it_does_to_busctl(bus: &Bus) {
    const LOCALE: &str = "org.freedesktop.locale1";
    const LOG: [&str; 4] =
        [LOCALE, "/org/freedesktop/LogControl1", "org.freedesktop.LogControl1", "LogLevel"];
    let mut localed = bus.command(tool("/lib/systemd/systemd-localed"));
    localed.env("DBUS_SYSTEM_BUS_ADDRESS", bus.address()).env("SYSTEMD_LOG_TARGET", "console");
    let _localed = Process::spawn(&mut localed);
    eventually("systemd-localed is on the bus", || bus.has_owner(LOCALE));
    assert!(assert_alike(bus, &[&["tree", LOCALE]]).contains("├─/org/freedesktop/LogControl1"));
    assert!(
        assert_alike(bus, &[&["introspect", LOCALE, "/org/freedesktop/locale1"]]).contains(".X11Layout ")
    );
    assert_eq!(run(&mut busdctl(bus, &[&["set-property"], &LOG, &["s", "crit"]])).success(), "");
    assert_eq!(assert_alike(bus, &[&["get-property"], &LOG]), "s \"crit\"\n");
    assert!(assert_alike(bus, &[&["introspect"], &LOG[..3]]).contains("\"crit\""));
}

const DESCRIPTION: &str = r#"<!DOCTYPE node PUBLIC "-//freedesktop//DTD D-BUS Object Introspection 1.0//EN"
 "http://www.freedesktop.org/standards/dbus/1.0/introspect.dtd">
<node>
	<interface name="com.example.Test">
		<signal name="Moved"><arg type="i"/><arg type="(ii)" direction="out"/></signal>
		<method name="Old"><annotation name="org.freedesktop.DBus.Deprecated" value="true"/>
			<annotation name="org.freedesktop.DBus.Method.NoReply" value="true"/></method>
		<method name="Mixed"><arg type="s" direction="in"/><arg type="a{sv}" direction="out"/>
			<arg type="u" direction="in"/></method>
		<property name="Long" type="as" access="readwrite"/>
		<property name="Secret" type="s" access="write"/>
		<property name="Fixed" type="d" access="read">
			<annotation name="org.freedesktop.DBus.Property.EmitsChangedSignal" value="const"/></property>
		<property name="Large" type="ay" access="read">
			<annotation name="org.freedesktop.DBus.Property.EmitsChangedSignal" value="invalidates"/></property>
		<property name="Silent" type="b" access="read">
			<annotation name="org.freedesktop.DBus.Property.EmitsChangedSignal" value="false"/></property>
	</interface>
	<interface name="com.example.Empty"><annotation name="org.freedesktop.DBus.Deprecated" value="true"/></interface>
</node>"#;

fn described(call: &Message) -> Message {
    let values = Value::properties([
        ("Long", Value::array("s", ["é", &"long ".repeat(20)].map(Value::from))),
        ("Fixed", Value::Double(0.5)),
        ("Large", Value::Bytes(vec![1, 2])),
        ("Pair", Value::Struct(vec![7.into(), Value::variant("seven")])),
        ("Silent", Value::Bool(true)),
    ]);
    match call.member() {
        "Introspect" => call.reply().arg(DESCRIPTION),
        "GetAll" => call.reply().arg(values),
        "Get" => call.reply().arg(Value::variant(values.get(call.args[1].text()).unwrap().clone())),
        _ => call.reply(),
    }
}

fn properties_are_got_and_set_as_by_busctl(bus: &Bus) {
    let mut service = service(bus);
    for form in FORMS {
        let args = [form, "get-property", NAME, PATH, INTERFACE, "Long", "Fixed", "Large", "Pair"];
        assert_alike_with(&mut service, both(bus, &[&args]), described);
    }
    for value in ["as 0", "(ud) 1 2.5", "v a{sv} 2 b i -1 a s x"] {
        let args = [&["set-property", "--", NAME, PATH, INTERFACE, "Any"][..], &words(value)];
        assert_alike_with(&mut service, both(bus, &args), described);
    }
}

fn introspect_shows_the_flags_and_values_that_busctl_shows(bus: &Bus) {
    let mut service = service(bus);
    for more in
        ["--full", "--no-legend", "--xml-interface", INTERFACE, "com.example.Empty", "com.example.None"]
    {
        assert_alike_with(&mut service, both(bus, &[&["introspect", NAME, PATH, more]]), described);
    }
}

fn on_a_terminal_introspect_shortens_values_as_busctl_does(bus: &Bus) {
    let mut service = service(bus);
    let mut script = tempfile::NamedTempFile::new().unwrap();
    write!(script, r#"exec script --quiet --return --command "$PROGRAM $*" /dev/null"#).unwrap();
    tool("script");
    for (locale, option, end) in [("C.UTF-8", "", "long …"), ("C", "", "lon..."), ("C", "-l", "long \"")] {
        let commands = [binary("busdctl"), tool("busctl")].map(|program| {
            let mut command = Command::new("sh");
            command.arg(script.path()).arg(format!("--address={}", bus.address()));
            command.args(["--no-pager", option, "introspect", NAME, PATH]).env("PROGRAM", program);
            command
                .envs([("LC_ALL", locale), ("TERM", "xterm"), ("SHELL", "/bin/sh")])
                .env_remove("NO_COLOR");
            command
        });
        let [ours, theirs] = commands.map(|mut command| {
            let text = serve(&mut service, &mut command, described).0.success();
            assert!(text.contains("\x1b["), "{text}");
            text.split('\x1b')
                .enumerate()
                .map(|(index, part)| if index == 0 { part } else { part.split_once('m').unwrap().1 })
                .collect::<String>()
        });
        assert!(ours == theirs && ours.contains(end), "busdctl:\n{ours}\nbusctl:\n{theirs}");
    }
}

fn tree_draws_what_busctl_draws(bus: &Bus) {
    let mut service = service(bus);
    let answer = |call: &Message| {
        call.reply().arg(match call.text(field::PATH) {
            "/" => r#"<node><node name="b"/><node name="a"><node name="inline"/></node><node name="c/d/e"/></node>"#,
            "/a" => r#"<node name="/a"><node name="x"/><node name="/a_b"/><node name="/a"/></node>"#,
            "/a/x" | "/c/d/e" => r#"<node><node name="y"/><node name="Z"/></node>"#,
            _ => "<node/>",
        })
    };
    for args in [&["tree", NAME][..], &["tree", "--list", NAME], &["tree", NAME, DRIVER], &["tree"]] {
        assert!(assert_alike_with(&mut service, both(bus, &[args]), answer).0.contains("/a/x/y\n"));
    }
    let mut commands = both(bus, &[&["tree", NAME]]);
    commands.iter_mut().for_each(|command| _ = command.env("LC_ALL", "C"));
    assert!(assert_alike_with(&mut service, commands, answer).0.is_ascii());
    assert_alike_with(&mut service, both(bus, &[&["tree", NAME]]), |call| call.reply().arg("<node/>"));
}

fn a_negative_number_needs_no_dashes_before_it(bus: &Bus) {
    let mut command = busdctl(bus, &[&ECHO, &words("idx -1 -2.5 -3 --json=off")]);
    assert_eq!(serve(&mut service(bus), &mut command, echo).0.success(), "idx -1 -2.5 -3\n");
}

/// That version takes an argument without a direction for a result, and shows no structure's value.
fn introspect_is_right_where_busctl_252_is_wrong(bus: &Bus) {
    let xml = r#"<node><interface name="a.b"><method name="Take"><arg type="s"/></method>
        <property name="Pair" type="(uv)" access="read"/></interface></node>"#;
    let answer =
        |call: &Message| if call.member() == "Introspect" { call.reply().arg(xml) } else { described(call) };
    let mut command = busdctl(bus, &[&["introspect", "--no-legend", NAME, PATH, "a.b"]]);
    let expected =
        ".Take method    s         -            -\n.Pair property  (uv)      7 s \"seven\"  emits-change\n";
    assert_eq!(serve(&mut service(bus), &mut command, answer).0.success(), expected);
}

fn json_holds_what_busctl_cannot_print(bus: &Bus) {
    let mut service = service(bus);
    let mut json = |args: &[&[&str]], answer: fn(&Message) -> Message| -> serde_json::Value {
        serde_json::from_str(&serve(&mut service, busdctl(bus, args).arg("--json"), answer).0.success())
            .unwrap()
    };
    assert_eq!(json(&[&ECHO, &words("a{ib} 1 5 true")], echo)["data"], serde_json::json!([{ "5": true }]));
    assert_eq!(
        json(&[&["tree", NAME]], described),
        serde_json::json!([{ "service": NAME, "objects": ["/"] }])
    );
    let fixed = serde_json::json!({
        "interface": INTERFACE, "type": "property", "name": "Fixed", "signature": "d", "result": "",
        "value": { "type": "d", "data": 0.5 }, "flags": ["const"],
    });
    assert_eq!(json(&[&["introspect", NAME, PATH]], described)[4], fixed);
}
