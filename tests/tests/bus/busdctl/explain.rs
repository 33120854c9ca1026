//! `busdctl explain`. What it foretells is compared with what the bus then does.

use busway_tests::*;

use super::{ctl, json, text};

pub fn register(suite: &mut Suite) {
    suite.full_only(|suite| {
        add!(
            suite,
            Target::BUSES,
            [the_foretold_subscribers_get_the_signal, a_call_goes_to_the_owner_or_fails]
        );
        add!(
            suite,
            Target::BUSD,
            [a_denied_call_has_its_line_of_policy, the_lane_is_foretold_with_its_obstacles]
        );
        add!(suite, Target::DAEMON, [a_message_can_be_another_users, a_bad_description_is_an_error]);
    });
}

fn the_foretold_subscribers_get_the_signal(bus: &Bus) {
    let mut sender = bus.client();
    sender.own("com.example.Sender");
    let rules = [
        "sender='com.example.Sender'",
        "sender='com.example.Other'",
        "path_namespace='/com/example'",
        "path_namespace='/com/ex'",
        "arg0='a.b.c'",
        "arg0namespace='a.b'",
        "arg0namespace='a.b.c.d'",
        "arg1='7'",
        "arg1=''",
        "arg2='/x/y'",
        "arg2path='/x/'",
        "arg2path='/x'",
        "arg3='it'\\''s,'",
        "arg4=''",
        "type='method_call'",
    ];
    let mut subscribers = rules.map(|rule| {
        let mut client = bus.client();
        client.add_match(rule);
        (client, rule)
    });
    let words = [
        "explain",
        "--sender=com.example.Sender",
        "emit",
        PATH,
        INTERFACE,
        "Tick",
        "suos",
        "a.b.c",
        "7",
        "/x/y",
        "it's,",
    ];
    let shown = json(bus, &words);
    let foretold = shown["recipients"].as_array().unwrap().iter().map(|it| json!([it["name"], it["rules"]]));

    sender.send(Message::signal("Tick").arg("a.b.c").arg(7_u32).arg(Value::path("/x/y")).arg("it's,"));
    let served = subscribers.iter_mut().filter_map(|(client, rule)| {
        let is_served = client.received_from(&mut sender).iter().any(|message| message.member() == "Tick");
        is_served.then(|| json!([client.name(), [rule]]))
    });
    let served: Vec<_> = served.collect();
    assert_eq!(served.len(), 6);
    assert_eq!(foretold.collect::<Vec<_>>(), served);
    assert_eq!(shown["lane"].is_null(), bus.target() == Target::Reference);
}

fn a_call_goes_to_the_owner_or_fails(bus: &Bus) {
    let words = ["explain", "call", "com.example.Name", PATH, INTERFACE, "Echo"];
    let refusal = bus.ask(Message::call("com.example.Name", "Echo"));
    assert_eq!(json(bus, &words)["error"], format!("{DRIVER}.Error.{}", refusal.error_name()));
    let mut owner = bus.client();
    owner.own("com.example.Name");
    let shown = json(bus, &words);
    let recipient = &shown["recipients"][0];
    assert_eq!(
        json!([recipient["name"], recipient["role"], shown["error"]]),
        json!([owner.name(), "destination", null])
    );
    assert_eq!(json(bus, &["explain", "reply", &owner.name()])["recipients"][0]["name"], owner.name());
    assert!(owner.drain().is_empty());
}

fn a_denied_call_has_its_line_of_policy(bus: &Bus) {
    bus.reconfigure(&format!(
        "<policy context='default'>\n<deny send_interface='{INTERFACE}'/>\n\
         <allow send_interface='{INTERFACE}' send_member='Open'/>\n</policy>"
    ));
    let service = bus.client();
    let explain = |member| text(bus, &["explain", "call", &service.name(), PATH, INTERFACE, member]);
    let (file, open, shut) = (bus.dir().join("local.conf"), explain("Open"), explain("Shut"));
    assert!(open.contains(&format!("allowed by {}:4", file.display())), "{open}");
    assert!(shut.contains(&format!("denied by {}:3", file.display())), "{shut}");
    assert!(shut.contains("would not receive it") && shut.matches("Rejected").count() == 1, "{shut}");
    assert!(shut.contains(bus.ask(Message::call(&service.name(), "Shut")).error_name()), "{shut}");
}

fn the_lane_is_foretold_with_its_obstacles(bus: &Bus) {
    let [mut caller, mut callee] = bus.clients();
    bus.expect_carried(2, || caller.round_trip(&mut callee));
    let lane = |destination: &str, option| {
        let words =
            ["explain", "call", destination, PATH, INTERFACE, "Echo", "--sender", &caller.name(), option];
        let shown = json(bus, &words);
        json!([shown["lane"], shown["obstacles"][0]["code"]])
    };
    if !bus.target().is_accelerated() {
        return assert_eq!(lane(&callee.name(), "--size=0"), json!(["daemon", "off"]));
    }
    assert_eq!(lane(&callee.name(), "--size=0"), json!(["inline", null]));
    assert_eq!(lane(&callee.name(), "--size=40000"), json!(["daemon", "frame"]));
    assert_eq!(lane(&callee.name(), "--descriptors=1"), json!(["daemon", "descriptors"]));
    assert_eq!(lane(&bus.client_via(Via::Unix).name(), "--size=0"), json!(["daemon", "destination"]));
}

fn a_message_can_be_another_users(bus: &Bus) {
    User::named("daemon");
    bus.reconfigure(&format!(
        "<policy context='default'><allow user='*'/></policy>\n\
         <policy group='daemon'><deny send_interface='{INTERFACE}'/></policy>"
    ));
    let service = bus.client();
    let send = |user| {
        let shown = json(bus, &["explain", user, "call", &service.name(), PATH, INTERFACE, "Echo"]);
        shown["recipients"][0]["send"].clone()
    };
    assert_eq!(
        send("--as=daemon"),
        json!({ "allowed": false, "file": bus.dir().join("local.conf"), "line": 3 })
    );
    assert_eq!(send("--as=0")["allowed"], true);
}

fn a_bad_description_is_an_error(bus: &Bus) {
    for (words, cause) in [
        (&["emit", "no/path", "a.b", "C"][..], "no/path"),
        (&["emit", "/", "a.b", "C", "u", "many"], "many"),
        (&["emit", "/", "a.b", "C", "--sender=:1.9999"], ":1.9999"),
        (&["emit", "/", "a.b", "C", "--as=no-such-user"], "no-such-user"),
        (&["--as=root", "emit", "/", "a.b", "C", "--sender=a.b"], "only one of"),
    ] {
        let output = run(ctl(bus.address(), &["explain"]).args(words));
        assert!(output.status.code() == Some(2) && output.stderr.contains(cause), "{output:?}");
    }
}
