//! Match rules over time: adding and removing them, senders whose names change hands, and many rules at once.

use busway_tests::*;

use crate::match_keys::hears;

pub fn register(suite: &mut Suite) {
    add!(
        suite,
        Target::ALL,
        [
            a_broadcast_reaches_nobody_without_a_rule,
            a_unique_sender_selects_that_client,
            a_well_known_sender_follows_the_names_owner,
            a_well_known_sender_is_not_a_client_in_the_queue,
            nobody_but_the_driver_is_the_driver,
            several_matching_rules_deliver_once,
            a_sender_hears_its_own_broadcast,
            a_rule_added_twice_must_be_removed_twice,
            a_rule_is_removed_by_meaning_and_not_by_spelling,
            a_client_cannot_remove_anothers_rule,
            rules_leave_with_their_client,
            rules_select_no_unicast_messages,
            a_long_value_is_compared_to_its_end,
            malformed_rules_are_refused,
            a_rule_above_1024_bytes_is_refused,
            a_broadcast_reaches_each_of_many_listeners_once,
            thousands_of_rules_that_cannot_match_do_not_get_in_the_way,
        ]
    );
}

const NAME: &str = "com.example.Speaker";

fn signal() -> Message {
    Message::signal("Changed")
}

fn a_broadcast_reaches_nobody_without_a_rule(bus: &Bus) {
    let [mut sender, mut other] = bus.clients();
    assert!(!hears(bus, &mut sender, &signal(), &mut other));
    assert!(sender.drain().is_empty());
}

fn a_unique_sender_selects_that_client(bus: &Bus) {
    let [mut chosen, mut other, mut listener] = bus.clients();
    listener.add_match(&format!("sender='{}'", chosen.name()));
    assert!(hears(bus, &mut chosen, &signal(), &mut listener));
    assert!(!hears(bus, &mut other, &signal(), &mut listener));
    other.send(signal().with(field::SENDER, &*chosen.name()));
    assert!(listener.received_from(&mut other).is_empty());
}

fn a_well_known_sender_follows_the_names_owner(bus: &Bus) {
    let [mut first, mut second, mut listener] = bus.clients();
    listener.add_match(&format!("sender='{NAME}',member='Changed'"));
    let mut heard =
        |clients: [&mut Client; 2]| clients.map(|each| hears(bus, each, &signal(), &mut listener));
    assert_eq!(heard([&mut first, &mut second]), [false, false]);
    first.own(NAME);
    assert_eq!(heard([&mut first, &mut second]), [true, false]);
    second.request_name(NAME, 0);
    first.release_name(NAME);
    assert_eq!(heard([&mut first, &mut second]), [false, true]);
    first.request_name(NAME, 0);
    bus.disconnect(second);
    let mut newcomer = bus.client();
    assert_eq!(heard([&mut first, &mut newcomer]), [true, false]);
    first.release_name(NAME);
    assert_eq!(heard([&mut first, &mut newcomer]), [false, false]);
}

fn a_well_known_sender_is_not_a_client_in_the_queue(bus: &Bus) {
    let [mut owner, mut waiting, mut listener] = bus.clients();
    owner.own(NAME);
    waiting.request_name(NAME, 0);
    listener.add_match(&format!("sender='{NAME}'"));
    assert!(hears(bus, &mut owner, &signal(), &mut listener));
    assert!(!hears(bus, &mut waiting, &signal(), &mut listener));
}

fn nobody_but_the_driver_is_the_driver(bus: &Bus) {
    let [mut impostor, mut listener] = bus.clients();
    listener.add_match(&format!("sender='{DRIVER}',arg0namespace='com.example'"));
    let fake =
        Message::signal("NameOwnerChanged").path(DRIVER_PATH).interface(DRIVER).arg(NAME).arg("").arg("");
    assert!(!hears(bus, &mut impostor, &fake, &mut listener));
    impostor.own(NAME);
    assert_eq!(listener.recv().sender(), DRIVER);
}

fn several_matching_rules_deliver_once(bus: &Bus) {
    let [mut sender, mut listener] = bus.clients();
    for rule in ["", "member='Changed'", "member='Changed'", "path_namespace='/com'", "arg0='x'"] {
        listener.add_match(rule);
    }
    assert!(hears(bus, &mut sender, &signal().arg("x"), &mut listener));
}

fn a_sender_hears_its_own_broadcast(bus: &Bus) {
    let mut client = bus.client();
    client.add_match("member='Changed'");
    let serial = client.send(signal());
    let heard: Vec<_> =
        client.drain().iter().map(|signal| (signal.sender().to_owned(), signal.serial)).collect();
    assert_eq!(heard, [(client.name(), serial)]);
}

fn a_rule_added_twice_must_be_removed_twice(bus: &Bus) {
    let [mut sender, mut listener] = bus.clients();
    listener.add_match("member='Changed'");
    listener.add_match("member='Changed'");
    for still_there in [true, false] {
        listener.remove_match("member='Changed'");
        assert_eq!(hears(bus, &mut sender, &signal(), &mut listener), still_there);
    }
    assert_not_found(&mut listener, "member='Changed'");
}

/// dbus-daemon acknowledges a RemoveMatch before it looks for the rule, so a return may precede the error.
#[track_caller]
fn assert_not_found(client: &mut Client, rule: &str) {
    let serial = client.send(Message::driver("RemoveMatch").arg(rule));
    let answers = client.drain();
    let last = answers.last().expect("an answer");
    assert_eq!((last.answers(), last.error_name()), (Some(serial), "MatchRuleNotFound"), "{rule}");
}

fn a_rule_is_removed_by_meaning_and_not_by_spelling(bus: &Bus) {
    let [mut sender, mut listener] = bus.clients();
    listener.add_match("type='signal',member='Changed',arg0='x'");
    for other in ["member='Changed',arg0='x'", "type='signal',member='Changed',arg0path='x'"] {
        assert_not_found(&mut listener, other);
    }
    listener.remove_match("arg0=x,member=Chan'ged',type=signal");
    assert!(!hears(bus, &mut sender, &signal().arg("x"), &mut listener));
}

fn a_client_cannot_remove_anothers_rule(bus: &Bus) {
    let [mut other, mut listener] = bus.clients();
    listener.add_match("member='Changed'");
    assert_not_found(&mut other, "member='Changed'");
    assert!(hears(bus, &mut other, &signal(), &mut listener));
}

fn rules_leave_with_their_client(bus: &Bus) {
    let [mut sender, mut staying, mut leaving] = bus.clients();
    staying.add_match("member='Changed'");
    leaving.add_match("member='Changed'");
    bus.disconnect(leaving);
    let mut successor = bus.client();
    assert!(hears(bus, &mut sender, &signal(), &mut staying));
    assert!(successor.received_from(&mut sender).is_empty());
}

fn rules_select_no_unicast_messages(bus: &Bus) {
    let [mut caller, mut callee, mut listener] = bus.clients();
    for rule in
        ["", "type='method_call'", "type='method_return'", &format!("destination='{}'", callee.name())]
    {
        listener.add_match(rule);
    }
    bus.expect_carried(2, || caller.round_trip(&mut callee));
    assert!(listener.received_from(&mut callee).is_empty());
}

fn a_long_value_is_compared_to_its_end(bus: &Bus) {
    let [mut sender, mut listener] = bus.clients();
    let [wanted, other] = ["1", "2"].map(|last| "x".repeat(900) + last);
    listener.add_match(&format!("arg0='{wanted}'"));
    sender.send(signal().arg(&*other));
    let serial = sender.send(signal().arg(&*wanted));
    assert_eq!(listener.recv().serial, serial);
}

fn malformed_rules_are_refused(bus: &Bus) {
    let mut client = bus.client();
    for rule in [
        "member",
        "member='open",
        "colour='red'",
        "type='rumour'",
        "type='signal',type='signal'",
        "member='a',member='b'",
        "member='a.b'",
        "member=''",
        "interface='nodots'",
        "sender='no dots'",
        "destination='a..b'",
        "path='relative'",
        "path_namespace='/trailing/'",
        "path='/a',path_namespace='/a'",
        "arg64='x'",
        "arg='x'",
        "argx='x'",
        "arg0colour='x'",
        "arg0='x',arg0='y'",
        "arg0='x',arg0path='/'",
        "arg1namespace='a.b'",
        "arg0namespace='a.'",
        "arg0namespace=''",
        "eavesdrop='maybe'",
    ] {
        for member in ["AddMatch", "RemoveMatch"] {
            let error = client.call(Message::driver(member).arg(rule));
            assert_eq!(error.error_name(), "MatchRuleInvalid", "{member}({rule})");
        }
    }
}

fn a_rule_above_1024_bytes_is_refused(bus: &Bus) {
    let mut client = bus.client();
    let rule = |len: usize| format!("arg0={}", "x".repeat(len - 5));
    client.add_match(&rule(1024));
    assert_eq!(client.call(Message::driver("AddMatch").arg(&*rule(1025))).error_name(), "LimitsExceeded");
}

fn a_broadcast_reaches_each_of_many_listeners_once(bus: &Bus) {
    let (mut sender, mut listeners) = (bus.client(), bus.clients::<10>());
    listeners.iter_mut().for_each(|listener| listener.add_match("member='Changed'"));
    let serials = [(); 5].map(|()| sender.send(signal()));
    for listener in &mut listeners {
        assert_eq!(listener.received_from(&mut sender).iter().map(|s| s.serial).collect::<Vec<_>>(), serials);
    }
}

/// The router has a budget of steps, so it could not carry these signals if it tried each rule in turn.
fn thousands_of_rules_that_cannot_match_do_not_get_in_the_way(bus: &Bus) {
    let [mut sender, mut collector, mut listener] = bus.clients();
    let common = format!("type='signal',interface='{INTERFACE}',member='Changed'");
    for index in 0..scaled(500, 30) {
        for rule in [
            format!("member='Other{index}'"),
            format!("interface='com.example.Other{index}'"),
            format!("sender='com.example.Other{index}'"),
            format!("{common},path='/other/{index}'"),
            format!("{common},path_namespace='/other/{index}'"),
            format!("{common},arg0='other{index}'"),
        ] {
            collector.send(Message::driver("AddMatch").arg(&*rule));
        }
    }
    assert!(collector.drain().iter().all(|answer| answer.kind == kind::RETURN));
    listener.add_match(&format!("{common},arg0='wanted'"));
    assert!(hears(bus, &mut sender, &signal().arg("wanted"), &mut listener));
    assert!(!hears(bus, &mut sender, &signal().arg("unwanted"), &mut collector));
    assert!(hears(bus, &mut sender, &signal().arg("other7"), &mut collector));
    assert!(hears(bus, &mut sender, &signal().path("/other/23"), &mut collector));
}
