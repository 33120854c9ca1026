//! Calls and replies: every caller gets one answer.

use std::time::Duration;

use busway_core::{Backlog, Violation};
use busway_shared::frame::{field, flag};

use crate::codec::{Arg, Draft};
use crate::fake::{NOTHING, World, descriptors, user};
use crate::policy::session;

#[test]
fn only_the_callee_may_reply_and_only_once() {
    let mut world = World::new();
    let [a, b, c] = world.join();
    world.send(a, Draft::call(":1.1", 7));
    assert_eq!(world.heard(b), ["Work()"]);

    assert_eq!(world.ask(c, Draft::reply(":1.0", 7)), ["AccessDenied"]);
    assert_eq!(world.ask(b, Draft::reply(":1.0", 8)), ["AccessDenied"]);
    assert_eq!(world.ask(b, Draft::reply(":1.0", 7)), NOTHING);
    assert_eq!(world.ask(b, Draft::reply(":1.0", 7)), ["AccessDenied"]);
    world.leave(b);
    assert_eq!(world.heard(a), ["return()"]);
}

#[test]
fn a_signal_cannot_pass_for_a_reply() {
    let mut world = World::new();
    let [a, b] = world.join();
    world.subscribe(a, "interface=a.b");
    world.send(a, Draft::call(":1.1", 7));
    world.take(b);
    let signal = Draft::signal("/", "a.b", "C").with(field::REPLY_SERIAL, Arg::U(7));
    assert_eq!(world.ask(b, signal.clone().to(":1.0")), ["AccessDenied"]);
    assert_eq!(world.ask(b, signal), NOTHING);
    assert_eq!(world.ask(b, Draft::reply(":1.0", 7)), NOTHING);
    assert_eq!(world.heard(a), ["return()"]);
}

#[test]
fn unrequested_replies_are_delivered_where_the_policy_allows_them() {
    let mut world = World::with(|it| it.policy = session());
    let [a, b] = world.join();
    assert_eq!(world.ask(b, Draft::reply(":1.0", 7)), NOTHING);
    assert_eq!(world.heard(a), ["return()"]);
}

#[test]
fn a_callee_that_leaves_fails_only_the_calls_that_wait_for_it() {
    let mut world = World::new();
    let [a, b, _] = world.join();
    world.send(a, Draft::call(":1.1", 5));
    world.send(a, Draft::call(":1.1", 6).flags(flag::NO_REPLY_EXPECTED));
    world.send(a, Draft::call(":1.2", 4));
    world.send(b, Draft::call(":1.1", 1));
    assert_eq!(world.host.pending[&a], (2, 5));

    world.leave(b);
    let [error] = &world.read(a)[..] else { panic!("one error is due") };
    assert_eq!((error.gist().as_str(), error.field(field::REPLY_SERIAL)), ("NoReply", Some("5")));
    assert_eq!(world.host.pending, [(a, (1, 5))].into());
}

#[test]
fn a_call_times_out_once_and_its_timer_ends_with_it() {
    let mut world = World::with(|it| it.limits.reply_timeout = Some(Duration::from_secs(3)));
    let [a, b] = world.join();
    world.send(a, Draft::call(":1.1", 1));
    world.send(a, Draft::call(":1.1", 2));
    let timers = world.host.timers.clone();
    assert!(world.host.calls.1 && timers.values().eq(&[Duration::from_secs(3); 2]));
    world.send(b, Draft::reply(":1.0", 1));
    assert_eq!(world.host.timers.len(), 1);
    for &token in timers.keys().chain(timers.keys()) {
        world.bus.timer_expired(token, &mut world.host);
    }
    assert_eq!(world.ask(b, Draft::reply(":1.0", 2)), ["Work()", "Work()", "AccessDenied"]);
    assert_eq!(world.heard(a), ["return()", "NoReply"]);

    world.send(a, Draft::call(":1.1", 3));
    world.leave(a);
    assert!(world.host.timers.is_empty());
}

#[test]
fn a_message_to_nobody_fails_even_if_it_expects_no_reply() {
    let mut world = World::new();
    let [a] = world.join();
    assert_eq!(world.ask(a, Draft::call("a.b", 1)), ["ServiceUnknown"]);
    assert_eq!(world.ask(a, Draft::call("a.b", 1).flags(flag::NO_AUTO_START)), ["NameHasNoOwner"]);
    assert_eq!(world.ask(a, Draft::reply(":1.9", 1).flags(flag::NO_REPLY_EXPECTED)), ["ServiceUnknown"]);
}

#[test]
fn a_serial_that_is_pending_on_either_lane_is_refused() {
    let mut world = World::new();
    let [a, b, _] = world.join();
    world.host.inline_calls.insert((a, b, 2));
    world.send(a, Draft::call(":1.1", 1));
    for serial in [1, 2] {
        assert_eq!(world.ask(a, Draft::call(":1.1", serial)), ["AccessDenied"]);
        assert_eq!(world.ask(a, Draft::call(":1.2", serial)), NOTHING);
    }
    assert_eq!(world.heard(b), ["Work()"]);
}

#[test]
fn the_limit_on_pending_calls_counts_both_lanes() {
    let mut world = World::with(|it| it.limits.max_replies_per_connection = 33);
    let [a, b] = world.join();
    world.host.inline_calls.extend((100..132).map(|serial| (a, b, serial)));
    assert_eq!(world.ask(a, Draft::call(":1.1", 1)), NOTHING);
    assert_eq!(world.ask(a, Draft::call(":1.1", 2)), ["LimitsExceeded"]);

    world.send(b, Draft::reply(":1.0", 100));
    assert_eq!(world.ask(a, Draft::call(":1.1", 2)), ["return()"]);
    assert_eq!(world.heard(b), ["Work()", "Work()"]);
}

#[test]
fn the_host_can_fail_an_inline_call_whether_or_not_its_caller_is_there() {
    let mut world = World::new();
    let [a, b] = world.join();
    world.leave(b);
    for caller in [a, b] {
        world.bus.fail_call(caller, 3, &mut world.host);
    }
    assert_eq!(world.heard(a), ["NoReply"]);
}

#[test]
fn a_refused_call_gets_no_second_error_when_its_callee_leaves() {
    let mut world = World::with(|it| it.limits.max_outgoing_unix_fds = 4);
    let [a, full] = world.join();
    let plain = world.join_as(user(0), false);
    world.host.backlogs.insert(full, Backlog { bytes: 0, descriptors: 5 });
    world.send(a, Draft::call(":1.1", 1));
    let with_descriptor = Draft::call(":1.2", 2).with(field::UNIX_FDS, Arg::U(1));
    world.try_send(a, &with_descriptor, &mut descriptors(1)).unwrap();

    for callee in [full, plain] {
        assert_eq!(world.heard(callee), NOTHING);
        world.leave(callee);
    }
    assert_eq!(world.heard(a), ["LimitsExceeded", "NotSupported"]);
    assert_eq!(world.host.refusals, [(a, Some(full))]);
}

#[test]
fn a_reply_that_cannot_be_delivered_becomes_an_error_for_both_sides() {
    let mut world = World::new();
    let (a, [b]) = (world.join_as(user(0), false), world.join());
    world.send(a, Draft::call(":1.1", 1));
    world.host.inline_calls.insert((a, b, 2));
    world.take(b);

    world
        .try_send(b, &Draft::reply(":1.0", 1).with(field::UNIX_FDS, Arg::U(1)), &mut descriptors(1))
        .unwrap();
    world.fill_queue(a);
    assert_eq!(world.ask(b, Draft::reply(":1.0", 2)), ["NotSupported", "LimitsExceeded"]);
    world.leave(b);
    assert_eq!(world.heard(a), ["NotSupported", "LimitsExceeded"]);
}

#[test]
fn a_full_queue_misses_signals_but_not_the_answers_that_its_peer_awaits() {
    let mut world = World::new();
    let [a, b, c] = world.join();
    for peer in [a, c] {
        world.subscribe(peer, "interface=a.b");
    }
    world.fill_queue(a);
    assert_eq!(world.ask(b, Draft::signal("/", "a.b", "C")), NOTHING);
    assert_eq!(world.heard(c), ["C()"]);
    assert_eq!(world.request(a, "a.b", 0), ["return(1)"]);
    assert_eq!(world.host.refusals, [(b, Some(a)), (a, None)]);
}

#[test]
fn a_peer_that_keeps_calling_with_a_full_queue_is_cut_off_unless_it_reads() {
    let mut world = World::new();
    let [a] = world.join();
    let call = Draft::driver(".Introspectable.Introspect");
    for _ in 0..2 {
        world.fill_queue(a);
        let violation = (0..1000).find_map(|_| world.try_send(a, &call, &mut descriptors(0)).err());
        assert!(matches!(violation, Some(Violation::UnreadAnswers)));
        assert!(world.take(a).len() > 100);
        world.host.backlogs.clear();
        assert_eq!(world.ask(a, Draft::driver("GetId")), ["return(b05)"]);
    }
}
