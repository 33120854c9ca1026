//! `org.busway.Inspect1`.

use std::collections::BTreeSet;
use std::time::Duration;

use busway_core::policy::Action;
use busway_core::{Credentials, PeerId};

use crate::codec::{Arg, Draft, s};
use crate::fake::{NOTHING, World, user};
use crate::policy::{deny, interface, open};

/// A page's rows, and its cursor.
fn page(world: &mut World, asker: PeerId, list: &str, cursor: &str) -> (Vec<String>, String) {
    let call = Draft::driver(&format!("org.busway.Inspect1.{list}")).args([s(""), s(cursor)]);
    let answer = world.ask(asker, call).remove(0);
    let (rows, rest) = answer.strip_prefix("return(<[").unwrap().rsplit_once("];").unwrap();
    let rows = rows.split_terminator('>').map(|row| row.trim_start_matches([' ', '<']).into());
    (rows.collect(), rest.split_once(';').unwrap().0.into())
}

/// All rows of a list. `between` runs after each page.
fn list(world: &mut World, asker: PeerId, list: &str, mut between: impl FnMut(&mut World)) -> Vec<String> {
    let (mut all, mut cursor) = (Vec::new(), String::new());
    loop {
        let (rows, next) = page(world, asker, list, &cursor);
        assert!(rows.len() <= 1024 && rows.iter().map(String::len).sum::<usize>() < 260 * 1024);
        all.extend(rows);
        between(world);
        if next.is_empty() {
            return all;
        }
        cursor = next;
    }
}

#[test]
fn rules_that_last_are_listed_once_while_others_come_and_go() {
    let mut world = World::new();
    let [asker, a, b] = world.join();
    let lasting = |number| format!("arg0='{}{number}'", "x".repeat(number % 900));
    for number in 0..3000 {
        world.subscribe([a, b][number % 2], &lasting(number));
        world.subscribe(a, &format!("member=Passing{number}"));
    }
    let mut gone = 0..;
    let rows = list(&mut world, asker, "ListRules", |world| {
        for number in gone.by_ref().take(100) {
            world.ask_about(a, "RemoveMatch", &format!("member=Passing{number}"));
            world.subscribe(b, &format!("member=New{number}"));
        }
    });
    let listed: Vec<_> = rows.into_iter().filter(|row| row.contains("arg0")).collect();
    let expected = (0..3000).map(|number| format!(":1.{};{};1;0;held", 1 + number % 2, lasting(number)));
    assert_eq!(listed.len(), 3000);
    assert_eq!(BTreeSet::from_iter(listed), expected.collect());
}

#[test]
fn a_rules_hits_are_the_daemons_and_the_kernels_and_end_with_it() {
    let mut world = World::new();
    let [asker, listener] = world.join();
    let signal = || Draft::signal("/", "a.b", "C");
    world.subscribe(listener, "member=C");
    world.send(asker, signal());
    world.host.hits.insert(0, 40);
    world.fill_queue(listener);
    world.send(asker, signal());
    world.host.backlogs.clear();
    assert_eq!(list(&mut world, asker, "ListRules", |_| {}), [":1.1;member='C';1;41;held"]);
    world.ask_about(listener, "RemoveMatch", "member=C");
    world.subscribe(listener, "member=C");
    assert_eq!(list(&mut world, asker, "ListRules", |_| {}), [":1.1;member='C';1;0;held"]);
}

#[test]
fn calls_have_the_hosts_time_and_fill_several_pages() {
    let mut world = World::new();
    let [asker, caller, callee] = world.join();
    world.host.inline_calls.insert((caller, callee, 9000));
    for serial in 1..=2500 {
        world.host.now = Duration::from_micros(serial.into());
        world.send(caller, Draft::call(":1.2", serial).with(busway_shared::frame::field::MEMBER, s("Slow")));
    }
    let tracked = (1..=2500).map(|serial| format!(":1.1;:1.2;{serial};{};Slow;daemon", 2500 - serial));
    let expected: Vec<_> = [":1.1;:1.2;9000;2500;Inline;inline".into()].into_iter().chain(tracked).collect();
    assert_eq!(list(&mut world, asker, "ListCalls", |_| {}), expected);
}

#[test]
fn calls_that_wait_for_a_service_under_one_serial_are_each_listed_once() {
    let mut world = World::with(|it| {
        it.services = crate::activation::services();
        it.limits.max_pending_service_starts = 2000;
    });
    let [asker, caller] = world.join();
    (0..1500).for_each(|_| world.send(caller, Draft::call("a.plain", 7)));
    let (first, cursor) = page(&mut world, asker, "ListCalls", "");
    let (second, end) = page(&mut world, asker, "ListCalls", &cursor);
    assert_eq!((first.len() + second.len(), &*end), (1500, ""));
}

/// The kernel holds only the rules with low numbers.
#[test]
fn after_a_burst_of_rules_a_new_one_gets_the_lowest_number() {
    let mut world = World::new();
    let [asker, listener] = world.join();
    let burst = || (0..100).map(|number| format!("member=Burst{number}"));
    burst().for_each(|rule| world.subscribe(listener, &rule));
    burst().for_each(|rule| _ = world.ask_about(listener, "RemoveMatch", &rule));
    world.subscribe(listener, "member=C");
    world.host.hits.insert(0, 40);
    assert_eq!(list(&mut world, asker, "ListRules", |_| {}), [":1.1;member='C';1;40;held"]);
}

#[test]
fn no_cursor_shows_another_users_rules_or_an_anonymous_peer_those_of_another() {
    let mut world = World::new();
    let anonymous = || Credentials { uid: None, ..user(0) };
    let peers = [user(0), user(7), anonymous(), anonymous()].map(|it| world.join_as(it, false));
    peers.iter().for_each(|&peer| world.subscribe(peer, "member=C"));
    for (number, &peer) in peers.iter().enumerate().skip(1) {
        for cursor in ["", "1.0.0.0", "1.0.18446744073709551615.18446744073709551615", "2.0.0.0"] {
            let own = vec![format!(":1.{number};member='C';1;0;held")];
            assert_eq!(page(&mut world, peer, "ListRules", cursor), (own, String::new()));
        }
    }
}

#[test]
fn explaining_sends_publishes_and_logs_nothing() {
    let mut world = World::with(|it| {
        it.policy = open([deny(Action::Send(interface("a.denied")))]);
        it.services = crate::activation::services();
    });
    let [asker, other] = world.join();
    world.subscribe(other, "");
    let changes = world.host.changes;
    for (kind, destination, interface, clue) in [
        ("method_call", Some(":1.1"), "a.b", "Receives=true Send=<true;f;3> Receive=<true;f;4>"),
        ("method_call", Some(":1.1"), "a.denied", "Send=<false;f;5>"),
        ("method_call", Some("a.plain"), "a.b", "Role=activation"),
        ("signal", None, "a.b", "Name=:1.1 Role=subscriber"),
    ] {
        let keys = [("Type", kind), ("Path", "/"), ("Interface", interface), ("Member", "C")];
        let keys = keys.into_iter().chain(destination.map(|name| ("Destination", name)));
        let call = Draft::driver("org.busway.Inspect1.Explain").args([Arg::Texts(keys.collect())]);
        let answer = world.ask(asker, call).remove(0);
        assert!(answer.contains(clue), "{answer}");
    }
    assert_eq!(world.heard(other), NOTHING);
    assert!(world.host.changes == changes && world.host.denials.is_empty() && world.host.launches.is_empty());
    assert_eq!(list(&mut world, asker, "ListRules", |_| {}), [":1.1;;1;0;held"]);
}
