//! Made-up captures, each with one thing that a replay must get right.

use busway_tests::*;
use serde_json::json;

use super::script::Script;
use super::{Witness, become_monitor, is_between_peers};
use crate::descriptors::file_with;

/// Each story runs on every target, and on dbus-broker.
macro_rules! stories {
    ($suite:expr, [$($story:ident),+ $(,)?]) => {$(
        let name = concat!(module_path!(), "::", stringify!($story));
        $suite.add(Target::BUSES, name, |target: Target| $story(&Bus::start(target)));
        $suite.add(&[Target::Reference], &format!("{name}_on_dbus_broker"), |_: Target| $story(&Bus::broker()));
    )+};
}

pub fn register(suite: &mut Suite) {
    stories!(
        suite,
        [
            unique_names_are_mapped_in_rules_and_in_arguments_to_the_bus,
            a_call_waits_for_the_service_that_it_started,
            a_name_follows_its_recorded_owners,
            recorded_recipients_get_a_broadcast_and_no_others,
            each_call_to_a_pool_goes_to_its_recorded_member,
            a_reply_that_was_not_asked_for_is_sent_too,
            long_messages_and_descriptors_arrive,
            a_cut_message_is_padded_or_skipped,
            what_is_refused_or_unanswerable_is_counted,
            a_stand_in_that_the_bus_disconnects_is_replaced,
        ]
    );
}

const NAME: &str = "com.example.Name";
const A: &str = ":1.701";
const B: &str = ":1.702";
const C: &str = ":1.703";

fn play(bus: &Bus, script: &Script) -> (serde_json::Value, Vec<Message>) {
    let (mut report, seen) = Witness::alone(bus).watch(script.path());
    report["messages"]["disconnected"] = report["peers"]["disconnected"].take();
    (report["messages"].take(), seen)
}

#[track_caller]
fn find<'a>(seen: &'a [Message], member: &str) -> &'a Message {
    seen.iter().find(|message| message.member() == member).unwrap_or_else(|| panic!("no {member}: {seen:?}"))
}

#[track_caller]
fn answer<'a>(seen: &'a [Message], member: &str) -> &'a Message {
    let call = find(seen, member);
    let answers =
        |it: &&Message| (it.text(field::DESTINATION), it.answers()) == (call.sender(), Some(call.serial));
    seen.iter().find(answers).unwrap_or_else(|| panic!("no answer to {member}: {seen:?}"))
}

fn unique_names_are_mapped_in_rules_and_in_arguments_to_the_bus(bus: &Bus) {
    let (mut script, rule) = (Script::new(), format!("sender='{A}',member='Tick'"));
    script.join(B);
    script.say(B, Message::driver("AddMatch").arg(rule.as_str()).flags(flag::NO_REPLY_EXPECTED));
    script.say(B, Message::driver("GetConnectionUnixUser").arg(A).big_endian(true));
    script.say(A, Message::signal("Tick"));
    script.say(C, Message::signal("Tick"));
    script.leave(A);
    script.say(B, Message::driver("RemoveMatch").arg(rule.as_str()));
    script.say(B, Message::signal("TooLate").to(A));
    let (messages, seen) = play(bus, &script);
    let stand_in = find(&seen, "GetConnectionUnixUser").args[0].text();
    assert_eq!(find(&seen, "Tick").sender(), stand_in);
    assert_eq!(answer(&seen, "GetConnectionUnixUser").kind, kind::RETURN);
    assert_eq!(answer(&seen, "RemoveMatch").kind, kind::RETURN);
    assert_eq!(messages["received"], 1);
}

fn a_call_waits_for_the_service_that_it_started(bus: &Bus) {
    let mut script = Script::new();
    let call = script.say(A, Message::call(NAME, "Start"));
    script.join(B);
    script.say(B, Message::driver("RequestName").arg(NAME).arg(0_u32));
    script.change_owner(NAME, "", B);
    script.say(B, call.reply());
    let (messages, seen) = play(bus, &script);
    assert_eq!(answer(&seen, "Start").sender(), find(&seen, "RequestName").sender());
    assert_eq!(json!([messages["received"], messages["refused"]]), json!([2, 0]));
}

fn a_name_follows_its_recorded_owners(bus: &Bus) {
    let mut script = Script::new();
    script.say(A, Message::call("com.example.Silent", "Unanswered"));
    script.exchange(A, Message::call(NAME, "First"), B);
    script.change_owner(NAME, B, C);
    script.exchange(A, Message::call(NAME, "Second"), C);
    script.change_owner(NAME, C, "");
    script.leave(C);
    script.say(B, Message::driver("RequestName").arg(NAME).arg(4_u32));
    script.exchange(A, Message::call(NAME, "Third"), B);
    let (messages, seen) = play(bus, &script);
    let [first, second, third] = ["First", "Second", "Third"].map(|member| answer(&seen, member).sender());
    assert!(first == third && first != second, "{seen:?}");
    assert_eq!(json!([messages["received"], messages["refused"]]), json!([7, 0]));
}

fn recorded_recipients_get_a_broadcast_and_no_others(bus: &Bus) {
    let mut script = Script::new();
    for _ in 0..20 {
        script.deliver(A, Message::signal("Changed").arg("both"), "702,703*");
        script.deliver(A, Message::signal("Changed").arg("one"), "702");
        script.deliver(A, Message::signal("Other"), "");
    }
    let (messages, seen) = play(bus, &script);
    assert_eq!(messages["received"], 60);
    assert_eq!(seen.iter().filter(|message| message.member() == "AddMatch").count(), 3);
}

fn each_call_to_a_pool_goes_to_its_recorded_member(bus: &Bus) {
    let mut script = Script::new();
    for (method, member, number) in [("First", B, "702"), ("Second", C, "703"), ("Third", B, "702")] {
        let call = script.deliver(A, Message::call(NAME, method), number);
        script.say(member, call.reply());
    }
    let (messages, seen) = play(bus, &script);
    let [first, second, third] = ["First", "Second", "Third"].map(|method| answer(&seen, method).sender());
    assert!(first == third && first != second, "{seen:?}");
    assert_eq!(find(&seen, "Third").text(field::DESTINATION), NAME);
    assert_eq!(messages["received"], 6);
}

fn a_reply_that_was_not_asked_for_is_sent_too(bus: &Bus) {
    let mut script = Script::new();
    script.exchange(A, Message::call(B, "Unasked").flags(flag::NO_REPLY_EXPECTED), B);
    let (messages, seen) = play(bus, &script);
    assert!(is_between_peers(answer(&seen, "Unasked")) && messages["sent"] == 2, "{messages}");
}

fn long_messages_and_descriptors_arrive(bus: &Bus) {
    let mut script = Script::new();
    for _ in 0..3 {
        let call = script.say(A, Message::call(B, "Open").fd(file_with("one")).fd(file_with("two")));
        script.say(A, Message::signal("Long").to(B).arg(Value::pattern(400_000)));
        script.say(B, call.reply().fd(file_with("three")));
    }
    let (messages, seen) = play(bus, &script);
    assert_eq!((find(&seen, "Open").fds.len(), answer(&seen, "Open").fds.len()), (2, 1));
    assert!(find(&seen, "Long").args == [Value::pattern(400_000)]);
    assert_eq!(json!([messages["received"], messages["disconnected"]]), json!([9, 0]));
}

fn a_cut_message_is_padded_or_skipped(bus: &Bus) {
    let mut script = Script::new();
    let long = script.stamp(A, Message::signal("Long").to(B).arg("key").arg("x".repeat(5000).as_str()));
    script.packet(&long.encode(), 300, "");
    script.packet(&long.encode(), 40, "");
    let rule =
        script.stamp(A, Message::driver("AddMatch").arg(format!("arg0='{}'", "x".repeat(500)).as_str()));
    script.packet(&rule.encode(), 300, "");
    let (messages, seen) = play(bus, &script);
    assert!(find(&seen, "Long").args == ["key".into(), Value::Bytes(vec![0; 5001])]);
    assert_eq!(
        json!([messages["received"], messages["padded"], messages["skipped"]]),
        json!([1, 1, { "cut": 2 }])
    );
}

fn what_is_refused_or_unanswerable_is_counted(bus: &Bus) {
    bus.reconfigure(
        r#"<policy context="default"><deny send_interface="com.example.Test" send_member="Denied"/>
           <deny send_type="error"/></policy>"#,
    );
    let mut script = Script::new();
    script.say(B, Message::reply_to(A, 5));
    script.exchange(A, Message::call(B, "Denied"), B);
    let call = script.say(A, Message::call(B, "DeniedOnlyThen"));
    script.say(DRIVER, call.error("org.freedesktop.DBus.Error.AccessDenied"));
    let call = script.say(A, Message::call(B, "Fail"));
    script.say(B, call.error("com.example.Failed"));
    script.say(A, Message::signal("Invalid").arg(Value::raw("b", &[2, 0, 0, 0])));
    script.packet(b"no message at all", usize::MAX, "");
    script.say(A, become_monitor(""));
    script.exchange(A, Message::call(B, "Last"), B);
    let (messages, seen) = play(bus, &script);
    assert_eq!(messages["skipped"], json!({ "invalid": 2, "monitor": 1, "no-call": 1, "undelivered": 1 }));
    assert!(messages["refused"].as_u64() > Some(0) && messages["disconnected"] == 0, "{messages}");
    assert!(is_between_peers(answer(&seen, "Last")));
}

fn a_stand_in_that_the_bus_disconnects_is_replaced(bus: &Bus) {
    let mut script = Script::new();
    // More descriptors than this bus takes. dbus-broker has no such limit.
    script.say(A, (0..100).fold(Message::signal("Many"), |signal, _| signal.fd(file_with(""))));
    script.say(B, Message::driver("AddMatch").arg("member='Later'"));
    script.exchange(A, Message::call(B, "Again"), B);
    let (messages, seen) = play(bus, &script);
    let was_taken = seen.iter().any(|message| message.member() == "Many");
    assert_eq!(json!([messages["received"], messages["disconnected"]]), json!([2, u8::from(!was_taken)]));
}
