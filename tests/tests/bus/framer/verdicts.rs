//! The kernel drops a signal only if the daemon would have done nothing with it.

use std::process::Command;
use std::time::Duration;

use busway_tests::*;

use super::rig::{Rig, assert_receives, handshake, subscriber, unwanted, wanted};
use super::{Story, stories};
use crate::feed_reader::Feed;
use crate::{faults, programs};

pub const STORIES: &[Story] = stories! {
    Target::BUSES => [
        a_valid_signal_that_nobody_wants_does_not_wake_the_daemon,
        a_signal_is_dropped_exactly_while_no_rule_matches_it,
        a_rule_may_name_a_remote_sender,
        an_add_match_counts_for_a_signal_in_the_same_segment,
        an_invalid_signal_that_nobody_wants_still_disconnects,
        a_signal_before_hello_still_disconnects,
        a_monitor_and_an_eavesdropper_see_what_nobody_else_wants,
        stock_clients_call_and_emit_across_the_link,
    ],
    Target::BUSD => [
        a_feed_gets_what_nobody_else_wants,
        a_signal_that_the_policy_logs_is_still_logged,
        an_add_match_counts_while_it_waits_behind_inspections,
    ],
};

const DROPPED: &[(&str, u64)] = &[("framed", 1), ("dropped", 1), ("reads", 0)];
const PASSED: &[(&str, u64)] = &[("framed", 1), ("dropped", 0), ("reads", 1)];

fn a_valid_signal_that_nobody_wants_does_not_wake_the_daemon(rig: &Rig) {
    let (mut subscriber, mut remote) = (subscriber(rig), rig.remote());
    let properties = Value::properties([("Level", 7u32.into()), ("Unit", "dB".into())]);
    let signal = unwanted().arg(properties).arg(Value::pattern(3000));
    rig.expect(&[("framed", 50), ("dropped", 50), ("reads", 0)], || {
        rig.expect_wakeups(0, || {
            for number in 0..50 {
                remote.send(signal.clone().big_endian(number % 2 == 1));
                // Time for a bus that would be woken to fall asleep again.
                std::thread::sleep(Duration::from_millis(1));
            }
        });
    });
    assert!(subscriber.received_from(&mut remote).is_empty());
}

fn a_signal_is_dropped_exactly_while_no_rule_matches_it(rig: &Rig) {
    let (mut subscriber, mut remote) = (rig.bus.client(), rig.remote());
    let signal = |path, text: &str| Message::signal("Changed").path(path).arg(text);
    let (hit, miss) = (signal("/a/b", "x.y"), signal("/ab", "xy"));
    for rule in [
        "path='/a/b'",
        "path_namespace='/a'",
        "member='Changed',arg0='x.y'",
        "arg0namespace='x'",
        "arg0path='x.y'",
    ] {
        rig.expect(DROPPED, || remote.send(hit.clone()));
        if rig.totals().is_none() {
            remote.sync();
        }
        subscriber.add_match(rule);
        rig.expect(DROPPED, || remote.send(miss.clone()));
        rig.expect(PASSED, || remote.send(hit.clone().big_endian(true)));
        assert_receives(&mut subscriber, &hit);
        subscriber.remove_match(rule);
    }
    assert!(subscriber.received_from(&mut remote).is_empty());
}

fn a_rule_may_name_a_remote_sender(rig: &Rig) {
    let (mut subscriber, mut named, mut other) = (rig.bus.client(), rig.remote(), rig.remote());
    subscriber.add_match("sender='com.example.Remote',member='Wanted'");
    subscriber.add_match(&format!("sender='{}',member='Unique'", named.name()));
    named.own("com.example.Remote");
    for signal in [wanted(1), Message::signal("Unique")] {
        rig.expect(DROPPED, || other.send(signal.clone().with(field::SENDER, &*named.name())));
        rig.expect(PASSED, || named.send(signal.clone()));
        assert_receives(&mut subscriber, &signal);
    }
    other.sync();
    named.release_name("com.example.Remote");
    other.own("com.example.Remote");
    rig.expect(DROPPED, || named.send(wanted(2)));
    rig.expect(PASSED, || other.send(wanted(3)));
    assert_receives(&mut subscriber, &wanted(3));
}

fn an_add_match_counts_for_a_signal_in_the_same_segment(rig: &Rig) {
    let mut remote = rig.remote();
    let add = Message::driver("AddMatch").arg("member='Wanted'");
    let bytes = remote.encode([wanted(1), add, wanted(2)]);
    rig.expect(&[("framed", 3), ("dropped", 1)], || {
        remote.put(&bytes);
        assert_eq!(remote.recv().kind, kind::RETURN);
        assert_receives(&mut remote, &wanted(2));
    });
}

/// The daemon lets other peers have their turn after each of those.
fn an_add_match_counts_while_it_waits_behind_inspections(rig: &Rig) {
    let mut remote = rig.remote();
    let inspect = Message::driver("ListPeers").interface("org.busway.Inspect1").arg("").arg("");
    let add = Message::driver("AddMatch").arg("member='Wanted'");
    let bytes = remote.encode(std::iter::repeat_n(inspect, 20).chain([add]));
    remote.put(&bytes);
    let signals: Vec<_> = (0..20).map(wanted).collect();
    rig.expect(&[("dropped", 0)], || {
        for signal in &signals {
            remote.send(signal.clone());
        }
        let received = remote.drain().into_iter().filter(|message| message.kind == kind::SIGNAL);
        assert!(received.map(|signal| signal.args).eq(signals.iter().map(|signal| signal.args.clone())));
    });
}

fn an_invalid_signal_that_nobody_wants_still_disconnects(rig: &Rig) {
    let claim: faults::Fault = |signal| signal.with(field::UNIX_FDS, 1u32).encode();
    // That one needs a first, and a broadcast has none.
    let faults = faults::all().filter(|&(name, _)| name != "a_second_destination");
    for (name, fault) in [("descriptors", claim)].into_iter().chain(faults).step_by(scaled(1, 12)) {
        let mut remote = rig.remote();
        rig.expect(&[("dropped", 0)], || {
            // Were the bytes accepted, the answer to this would end the wait.
            let probe = remote.encode([Message::driver("GetId")]);
            let _ =
                remote.link().write(&[fault(Message::signal("Faulty").serial(1000)), probe].concat(), &[]);
            assert!(remote.next_message().is_none(), "{name}");
        });
    }
}

fn a_signal_before_hello_still_disconnects(rig: &Rig) {
    let mut remote = rig.dial(0);
    remote.put(&handshake());
    assert!(remote.link().line().unwrap().starts_with("OK "));
    rig.expect(PASSED, || {
        remote.send(unwanted());
        assert!(remote.until_closed().is_empty());
    });
}

fn a_monitor_and_an_eavesdropper_see_what_nobody_else_wants(rig: &Rig) {
    let mut remote = rig.remote();
    let rules = Value::array("s", ["member='Unwanted'".into()]);
    let monitor =
        Message::driver("BecomeMonitor").interface("org.freedesktop.DBus.Monitoring").arg(rules).arg(0u32);
    for request in [monitor, Message::driver("AddMatch").arg("eavesdrop=true,member='Unwanted'")] {
        let mut watcher = rig.bus.client();
        assert_eq!(watcher.call(request).kind, kind::RETURN);
        rig.expect(PASSED, || remote.send(unwanted()));
        while watcher.recv().member() != "Unwanted" {}
    }
    eventually("the watchers have left, and signals are dropped again", || {
        let Some(before) = rig.totals() else { return true };
        remote.send(unwanted());
        remote.sync();
        rig.totals().unwrap()["dropped"] > before["dropped"]
    });
}

fn a_feed_gets_what_nobody_else_wants(rig: &Rig) {
    let (mut reader, mut remote) = (rig.bus.client(), rig.remote());
    let feed = Feed::open(&mut reader, &["member='Wanted'"]);
    rig.expect(DROPPED, || remote.send(unwanted()));
    rig.expect(PASSED, || remote.send(wanted(1)));
    assert_eq!(feed.after(&mut remote), ["Wanted"]);
}

fn a_signal_that_the_policy_logs_is_still_logged(rig: &Rig) {
    rig.bus.reconfigure(
        r#"<policy context="default"><allow send_interface="com.example.Audited" log="true"/></policy>"#,
    );
    let (mut subscriber, mut remote) = (subscriber(rig), rig.remote());
    rig.expect(PASSED, || remote.send(wanted(1).interface("com.example.Audited")));
    assert_receives(&mut subscriber, &wanted(1));
    eventually("the log has it", || {
        rig.bus.log().contains("com.example.Audited") || rig.bus.has_rationed_its_log()
    });
}

fn stock_clients_call_and_emit_across_the_link(rig: &Rig) {
    let (mut service, address) = (programs::service(&rig.bus), Rig::address());
    service.add_match("member='Wanted'");
    let (echo, signal) = ("com.example.Test.Echo", "com.example.Test.Wanted");
    let bus = &*format!("--bus={address}");
    let runs: [(_, &[&str], &[&str]); 2] = [
        (
            "dbus-send",
            &[
                bus,
                "--print-reply",
                "--reply-timeout=600000",
                "--dest=com.example.Echo",
                PATH,
                echo,
                "string:hello",
            ],
            &[bus, PATH, signal, "uint32:1"],
        ),
        (
            "gdbus",
            &[
                "call",
                "--session",
                "--timeout=600",
                "-d",
                "com.example.Echo",
                "-o",
                PATH,
                "-m",
                echo,
                "hello",
            ],
            &["emit", "--session", "-o", PATH, "-s", signal, "uint32 1"],
        ),
    ];
    for (program, call, emit) in runs.into_iter().take(scaled(2, 1)) {
        let command = |arguments| {
            let mut command = Command::new(tool(program));
            command.args(arguments).env("DBUS_SESSION_BUS_ADDRESS", &address).env("HOME", rig.bus.dir());
            command
        };
        let (mut call, mut emit, before) = (command(call), command(emit), rig.totals());
        let printed = rig.net.client.enter(|| programs::serve(&mut service, &mut call, programs::echo));
        assert!(printed.success().contains("hello"));
        assert!(before.is_none_or(|before| rig.totals().unwrap()["framed"] > before["framed"]));
        if rig.bus.target() != Target::Reference {
            rig.net.client.enter(|| run(&mut emit)).success();
            assert_receives(&mut service, &wanted(1));
        }
    }
}
