//! Explain, held against what then happens to the message itself.

use busway_tests::*;

use super::{become_monitor, get, inspect, lanes, list, text};
use crate::activation::{NOTING, await_file, with_services};
use crate::descriptors::file_with;
use crate::feed_reader::Feed;
use crate::policy::{default_policy, enforce};

const NAME: &str = "com.example.Service";

pub fn register(suite: &mut Suite) {
    add!(
        suite,
        lanes(),
        [
            a_broadcast_goes_to_whom_and_where_explain_says,
            a_unicast_goes_or_fails_as_explain_says,
            the_policys_lines_are_named_and_its_verdicts_hold,
        ]
    );
    suite.full_only(|suite| {
        add!(
            suite,
            lanes(),
            [
                watchers_are_among_the_recipients,
                a_feed_is_among_the_recipients_and_its_rules_are_listed,
                a_full_queue_and_a_full_set_of_calls_are_foreseen
            ]
        );
        add!(
            suite,
            Target::BUSD,
            [a_service_is_named_and_not_started, a_description_that_makes_no_message_is_refused]
        );
    });
}

/// Explain's answer for a message. An `ay` among its arguments stands for its size.
fn explain(bus: &Bus, sender: &str, message: &Message) -> Value {
    let kinds = ["method_call", "method_return", "error", "signal"];
    let texts = message.args.iter().filter(|arg| !matches!(arg, Value::Bytes(_) | Value::Fd(_)));
    let signature: String = texts.clone().map(Value::signature).collect();
    let number = |count: usize| Value::U32(count.try_into().unwrap());
    let mut keys = vec![
        ("Type", kinds[usize::from(message.kind) - 1].into()),
        ("Sender", sender.into()),
        ("Arguments", Value::array("s", texts.map(|arg| arg.text().into()))),
        ("Signature", signature.as_str().into()),
        ("Size", number(message.clone().with(field::SENDER, sender).encode().len())),
        ("Descriptors", number(message.fds.len())),
        ("NoReply", Value::Bool(message.flags & flag::NO_REPLY_EXPECTED != 0)),
        ("NoAutoStart", Value::Bool(message.flags & flag::NO_AUTO_START != 0)),
    ];
    let fields = ["Path", "Interface", "Member", "ErrorName", "ReplySerial", "Destination"];
    for (key, value) in
        fields.into_iter().zip(1..).filter_map(|(key, code)| Some((key, message.field(code)?)))
    {
        keys.push((key, if let Value::Path(path) = value { path.as_str().into() } else { value.clone() }));
    }
    bus.ask(inspect("Explain").arg(Value::properties(keys))).value()
}

fn recipient<'a>(answer: &'a Value, name: &str) -> &'a Value {
    let found = get(answer, "Recipients").items().iter().find(|one| text(one, "Name") == name);
    found.unwrap_or_else(|| panic!("no {name} in {answer:?}"))
}

fn obstacles(answer: &Value) -> Vec<&str> {
    get(answer, "Obstacles").items().iter().map(|obstacle| obstacle.items()[0].text()).collect()
}

/// Asks about a message of the first client's, sends it, and checks that it fares as was said: who gets it, the
/// sender's error, the lane, and the router's reason. On `inline` that reason must be `obstacle`.
#[track_caller]
fn foretell(bus: &Bus, clients: &mut [Client], message: &Message, obstacle: &str) -> Value {
    clients.iter_mut().for_each(|client| _ = client.drain());
    let sender = clients[0].name();
    let answer = explain(bus, &sender, message);
    let mut serial = 0;
    let traffic = bus.measure(|| serial = clients[0].send(message.clone()));

    let (mut reached, mut error) = (Vec::new(), String::new());
    for client in clients.iter_mut() {
        for arrived in client.drain() {
            if (arrived.sender(), arrived.serial) == (&sender, serial) {
                reached.push(client.name());
            } else if client.name() == sender && arrived.answers() == Some(serial) {
                error = arrived.text(field::ERROR_NAME).into();
            }
        }
    }
    let recipients =
        get(&answer, "Recipients").items().iter().filter(|one| *get(one, "Receives") == Value::Bool(true));
    let foretold =
        recipients.filter(|one| ["destination", "subscriber", "eavesdropper"].contains(&text(one, "Role")));
    let mut foretold: Vec<_> = foretold.map(|one| text(one, "Name")).collect();
    foretold.sort_unstable();
    reached.sort_unstable();
    assert_eq!(
        (foretold, text(&answer, "Error")),
        (reached.iter().map(|name| &**name).collect(), &*error),
        "{answer:?}"
    );

    let first = obstacles(&answer).first().copied().unwrap_or_default();
    assert_eq!(text(&answer, "Lane") == "inline", first.is_empty());
    assert_eq!(traffic.kernel, u64::from(first.is_empty()), "{answer:?} {traffic:?}");
    // The library keeps from the router what it would certainly decline.
    let is_offered = !["", "off", "sender-lane", "driver", "frame", "descriptors"].contains(&first);
    assert_eq!(
        Vec::from_iter(traffic.declines.keys()),
        Vec::from_iter(is_offered.then_some(first)),
        "{answer:?}"
    );
    assert!(bus.target() != Target::Inline || first == obstacle, "{answer:?}");
    answer
}

fn a_broadcast_goes_to_whom_and_where_explain_says(bus: &Bus) {
    let mut clients = [bus.client(), bus.client(), bus.client(), bus.client_via(Via::Unix)];
    clients[0].own(NAME);
    let rules = [
        (1, format!("member='One',sender='{NAME}'")),
        (1, "arg0path='/a/'".into()),
        (1, "member='Two'".into()),
        (2, "member='Two'".into()),
        (3, "member='Plain'".into()),
        (2, format!("member='Long',arg1='{}'", "x".repeat(500))),
    ];
    rules.iter().for_each(|(client, rule)| clients[*client].add_match(rule));

    let answer = foretell(bus, &mut clients, &Message::signal("One").arg(Value::path("/a/b")), "");
    let mut by = get(recipient(&answer, &clients[1].name()), "Rules").texts();
    by.sort_unstable();
    assert_eq!(by, [&rules[1].1, &rules[0].1]);
    for (signal, obstacle) in [
        (Message::signal("Unwanted"), ""),
        (Message::signal("Two"), ""),
        (Message::signal("Plain"), "destination"),
        (Message::signal("Long").arg("").arg(&*"x".repeat(500)), "tables"),
        (Message::signal("One").arg(Value::pattern(30_000)), ""),
        (Message::signal("One").arg(Value::pattern(40_000)), "frame"),
        (Message::signal("One").arg(&*"é".repeat(14_000)), "budget"),
        (Message::signal("One").fd(file_with("")), "descriptors"),
        (Message::signal("One").interface("org.freedesktop.DBus.Peer"), "unusual"),
    ] {
        foretell(bus, &mut clients, &signal, obstacle);
    }
    clients.rotate_right(1);
    foretell(bus, &mut clients, &Message::signal("One").arg("/a/"), "sender-lane");

    clients[2].add_match(&format!("sender='{DRIVER}',arg0='{NAME}'"));
    let news = Message::signal("NameOwnerChanged").interface(DRIVER).path(DRIVER_PATH).arg(NAME);
    let answer = explain(bus, DRIVER, &news);
    assert_eq!(
        (text(recipient(&answer, &clients[2].name()), "Role"), obstacles(&answer)),
        ("subscriber", vec!["driver"])
    );
}

fn a_unicast_goes_or_fails_as_explain_says(bus: &Bus) {
    let mut clients = [bus.client(), bus.client(), bus.client_via(Via::Unix)];
    let [own, callee, plain] = clients.each_ref().map(Client::name);
    clients[1].own(NAME);
    clients[1].sync();
    let serial = clients[1].send(Message::call(&own, "Back"));
    clients[0].recv();
    for (message, obstacle) in [
        (Message::reply_to(&callee, serial), ""),
        (Message::reply_to(&callee, serial), "reply-slot"),
        (Message::call(NAME, "Call"), ""),
        (Message::signal("Direct").to(&callee), ""),
        (Message::call(&plain, "Call"), "destination"),
        (Message::call(&own, "Call"), "self"),
        (Message::call("com.example.Nobody", "Call"), "destination"),
        (Message::call("com.example.Nobody", "Call").flags(flag::NO_AUTO_START), "destination"),
        (Message::driver("GetId"), "driver"),
        (Message::driver("Nonsense"), "driver"),
    ] {
        foretell(bus, &mut clients, &message, obstacle);
    }
}

fn the_policys_lines_are_named_and_its_verdicts_hold(bus: &Bus) {
    let mut clients: [_; 2] = bus.clients();
    clients[1].own(NAME);
    clients[1].add_match("member='Deaf'");
    let lines = [
        r#"<deny send_destination="com.example.Service"/>"#,
        r#"<allow send_destination="com.example.Service" send_interface="com.example.Test"/>"#,
        r#"<deny receive_interface="com.example.Test" receive_member="Deaf"/>"#,
    ];
    enforce(bus, &default_policy(&lines.join("\n")));
    let ruling = |answer: &Value, side| {
        let [allowed, file, line] = get(&get(answer, "Recipients").items()[0], side).items() else {
            panic!()
        };
        let file = std::path::Path::new(file.text()).strip_prefix(bus.dir()).unwrap();
        format!("{} {}:{}", *allowed == Value::Bool(true), file.display(), line.number())
    };
    let open = Message::call(NAME, "Open").flags(flag::NO_REPLY_EXPECTED);
    // Asking must not publish the decision.
    explain(bus, &clients[0].name(), &open);
    for obstacle in ["policy", ""] {
        let answer = foretell(bus, &mut clients, &open, obstacle);
        assert_eq!(
            [ruling(&answer, "Send"), ruling(&answer, "Receive")],
            ["true local.conf:3", "true bus.conf:5"]
        );
    }
    let closed = open.interface("com.example.Other");
    explain(bus, &clients[0].name(), &closed);
    assert!(!bus.log().contains("Rejected"), "{}", bus.log());
    assert_eq!(ruling(&foretell(bus, &mut clients, &closed, "policy"), "Send"), "false local.conf:2");
    for deaf in [Message::call(NAME, "Deaf"), Message::signal("Deaf")] {
        assert_eq!(ruling(&foretell(bus, &mut clients, &deaf, "policy"), "Receive"), "false local.conf:4");
    }
}

fn watchers_are_among_the_recipients(bus: &Bus) {
    let (mut clients, mut monitor): ([_; 3], _) = (bus.clients(), bus.client());
    let call = Message::call(&clients[1].name(), "Watched");
    clients[2].add_match("member='Watched',eavesdrop='true'");
    become_monitor(&mut monitor, &["member='Watched'"]);
    let answer = foretell(bus, &mut clients, &call, "monitor");
    let roles = [&clients[1], &clients[2], &monitor].map(|one| text(recipient(&answer, &one.name()), "Role"));
    assert_eq!(roles, ["destination", "eavesdropper", "monitor"]);

    // A monitor sees what goes nowhere, and an eavesdropper does not.
    let answer = foretell(bus, &mut clients, &call.to("com.example.Nobody"), "monitor");
    assert_eq!(get(&answer, "Recipients").items(), [recipient(&answer, &monitor.name()).clone()]);
    let seen = std::iter::repeat_with(|| monitor.recv()).filter(|one| one.member() == "Watched").nth(1);
    assert_eq!(seen.unwrap().text(field::DESTINATION), "com.example.Nobody");
}

fn a_feed_is_among_the_recipients_and_its_rules_are_listed(bus: &Bus) {
    let mut clients: [_; 2] = bus.clients();
    let feed = Feed::open(&mut clients[1], &["member='Fed'"]);
    let answer = foretell(bus, &mut clients, &Message::signal("Fed"), "destination");
    assert_eq!(text(recipient(&answer, &clients[1].name()), "Role"), "feed");
    assert_eq!(feed.signal().member(), "Fed");
    let rules = list(bus, "ListRules", "");
    assert!(rules.len() == 1 && rules[0].items()[4].text() == "feed", "{rules:?}");
}

fn a_full_queue_and_a_full_set_of_calls_are_foreseen(bus: &Bus) {
    let (mut clients, slow): ([_; 2], _) = (bus.clients(), bus.client());
    bus.reconfigure(&(limit("max_replies_per_connection", 1) + &limit("max_outgoing_bytes", 100_000)));
    let call = Message::call(&clients[1].name(), "Call");
    for error in ["", "org.freedesktop.DBus.Error.LimitsExceeded"] {
        assert_eq!(text(&foretell(bus, &mut clients, &call, "reply-slot"), "Error"), error);
    }
    let bulk = Message::signal("Bulk").to(&slow.name()).arg(Value::pattern(20_000));
    (0..300).for_each(|_| _ = clients[0].send(bulk.clone()));
    assert!(text(&foretell(bus, &mut clients, &bulk, "held"), "ErrorText").contains("max_outgoing_bytes"));
}

fn a_service_is_named_and_not_started(target: Target) {
    let bus = with_services(target, &[(NAME, NOTING)]).start();
    let (mut caller, call) = (bus.client(), Message::call(NAME, "Call"));
    let answer = explain(&bus, &caller.name(), &call);
    assert_eq!((text(recipient(&answer, NAME), "Role"), text(&answer, "Error")), ("activation", ""));
    assert!(list(&bus, "ListCalls", "").is_empty() && !bus.log().contains("Activating"));
    caller.send(call.clone());
    await_file(bus.dir().join("ran"));

    enforce(&bus, &default_policy(r#"<deny send_destination="com.example.Service"/>"#));
    let answer = foretell(&bus, &mut [caller], &call, "destination");
    assert_eq!(get(recipient(&answer, NAME), "Send").items()[2].number(), 2);
}

fn a_description_that_makes_no_message_is_refused(bus: &Bus) {
    let signal = [("Type", "signal"), ("Path", "/"), ("Interface", "a.b"), ("Member", "C")];
    let ask = |key, value| {
        let keys = signal.map(|(key, text)| (key, text.into())).into_iter().chain([(key, value)]);
        bus.ask(inspect("Explain").arg(Value::properties(keys)))
    };
    for (key, value, clue) in [
        ("Colour", Value::array("u", []), "Colour"),
        ("Size", "big".into(), "needs u"),
        ("Type", "shout".into(), "method_call"),
        ("Type", "method_call".into(), "Destination"),
        ("Path", "no/path".into(), "invalid"),
        ("Signature", "s".into(), "Arguments"),
        ("Arguments", Value::array("s", vec!["".into(); 65]), "64"),
    ] {
        let answer = ask(key, value);
        assert!(answer.error_name() == "InvalidArgs" && answer.args[0].text().contains(clue), "{answer:?}");
    }
    assert_eq!(ask("Sender", "com.example.Nobody".into()).error_name(), "NameHasNoOwner");
    assert!(text(&ask("Size", u32::MAX.into()).value(), "ErrorText").contains("max_message_size"));
}
