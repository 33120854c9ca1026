//! Monitors and eavesdroppers.

use busway_core::policy::Action;
use busway_core::{PeerId, Violation};
use busway_shared::frame::field;

use crate::activation::{SYSTEMD, failure, services};
use crate::codec::{Arg, Draft};
use crate::fake::{NOTHING, World, descriptors, user};
use crate::policy::{deny, interface, open, session};

fn become_monitor(rules: &[&'static str], flags: u32) -> Draft {
    Draft::driver(".Monitoring.BecomeMonitor").args([Arg::Strings(rules.into()), Arg::U(flags)])
}

fn monitor(world: &mut World, rules: &[&'static str]) -> PeerId {
    let [peer] = world.join();
    assert_eq!(world.ask(peer, become_monitor(rules, 0))[0], "return()");
    peer
}

#[test]
fn a_refused_monitor_stays_an_ordinary_peer() {
    let mut world = World::with(|it| it.limits.max_match_rules_per_connection = 2);
    let ([a], stranger) = (world.join(), world.join_as(user(5), true));
    assert_eq!(world.ask(stranger, become_monitor(&[], 0)), ["AccessDenied"]);
    assert_eq!(world.ask(a, become_monitor(&[], 1)), ["InvalidArgs"]);
    assert_eq!(world.ask(a, become_monitor(&[], 0).at("/")), ["UnknownInterface"]);
    assert_eq!(world.ask(a, become_monitor(&["", "member=/"], 0)), ["MatchRuleInvalid"]);
    assert_eq!(world.ask(a, become_monitor(&[""; 3], 0)), ["LimitsExceeded"]);
    assert!(world.host.watchers.is_empty() && world.host.denials.len() == 1);
}

#[test]
fn a_monitor_gives_up_its_names_rules_and_calls_and_may_not_speak() {
    let mut world = World::new();
    let [a, b] = world.join();
    world.request(b, "a.b", 0);
    world.subscribe(b, "interface=a.b");
    world.ask(b, Draft::call(":1.0", 1));
    world.ask(a, Draft::call("a.b", 1));
    world.take(b);

    let heard = world.ask(b, become_monitor(&["member=Other"], 0));
    assert_eq!(heard, ["return()", "NameLost(:1.1)", "NameLost(a.b)"]);
    assert_eq!(world.ask(a, Draft::signal("/", "a.b", "C")), ["NoReply"]);
    assert!(world.heard(b).is_empty() && world.host.pending.is_empty() && world.host.retired == [b]);
    let outcome = world.try_send(b, &Draft::driver("GetId"), &mut descriptors(0));
    assert!(matches!(outcome, Err(Violation::MonitorSpoke)));
    world.leave(b);
    assert_eq!(world.host.watchers, [(1, Some(0)), (0, None)]);
}

#[test]
fn a_monitor_sees_the_drivers_traffic() {
    let mut world = World::new();
    let monitor = monitor(&mut world, &[]);
    let [_] = world.join();
    let seen = world.read(monitor);
    let gists: Vec<_> = seen.iter().map(|message| message.gist()).collect();
    assert_eq!(gists, ["Hello()", "return(:1.1)", "NameOwnerChanged(:1.1,,:1.1)", "NameAcquired(:1.1)"]);
    assert_eq!(seen[0].field(field::SENDER), Some(":1.1"));
}

#[test]
fn a_monitor_sees_what_is_denied_or_goes_nowhere_and_why() {
    let mut world = World::with(|it| it.policy = open([deny(Action::Receive(interface("x.y")))]));
    let [a, b] = world.join();
    world.subscribe(b, "interface=x.y");
    let monitor = monitor(&mut world, &[]);
    world.send(a, Draft::signal("/", "x.y", "All"));
    world.send(a, Draft::signal("/", "x.y", "One").to(":1.1"));
    assert_eq!(world.ask(a, Draft::call("a.b", 1)), ["AccessDenied", "ServiceUnknown"]);
    assert_eq!(
        world.heard(monitor),
        ["All()", "AccessDenied", "One()", "AccessDenied", "Work()", "ServiceUnknown"]
    );
}

#[test]
fn a_monitors_rules_take_a_name_for_its_owner() {
    let mut world = World::new();
    let [a, b] = world.join();
    world.request(b, "a.b", 0);
    let monitor = monitor(&mut world, &["destination=a.b", "sender=a.b,type=signal", "destination=no.one"]);
    for (from, to, member) in
        [(a, ":1.1", "A"), (a, ":1.0", "B"), (b, "a.b", "C"), (b, ":1.0", "D"), (a, "no.one", "E")]
    {
        world.send(from, Draft::signal("/", "a.b", member).to(to));
    }
    world.send(b, Draft::call(":1.0", 1));
    assert_eq!(world.heard(monitor), ["A()", "C()", "D()", "E()"]);
}

#[test]
fn a_monitor_sees_an_activation_in_dbus_daemons_order() {
    let mut world = World::with(|it| (it.services, it.systemd_activation) = (services(), true));
    let [a, systemd] = world.join();
    world.request(systemd, SYSTEMD, 0);
    let monitor = monitor(&mut world, &[]);
    world.send(a, Draft::call("a.unit", 1));
    world.send(systemd, failure("u.service"));
    let seen = world.heard(monitor);
    assert!(seen[..3] == ["ActivationRequest(u.service)", "Work()", "unit.Masked"] && seen.len() == 4);
}

#[test]
fn an_eavesdropper_gets_one_copy_of_what_its_rules_and_the_policy_allow() {
    for (policy, expected) in [(session(), &["Work()", "GetId()"][..]), (open([]), &NOTHING)] {
        let mut world = World::with(|it| it.policy = policy);
        let [a, b, spy] = world.join();
        for rule in ["destination=:1.1", "type=method_call,sender=:1.0"] {
            world.subscribe(spy, &format!("eavesdrop=true,{rule}"));
        }
        world.subscribe(b, "eavesdrop=true,member=Work");
        world.take(spy);
        world.send(a, Draft::call(":1.1", 1));
        world.send(b, Draft::reply(":1.0", 1));
        world.send(a, Draft::driver("GetId"));
        assert_eq!(world.heard(b), ["Work()"]);
        assert_eq!(world.heard(spy), expected);

        world.ask_about(b, "RemoveMatch", "eavesdrop=true,member=Work");
        world.leave(spy);
        assert_eq!(world.host.watchers, [(1, Some(0)), (2, Some(0)), (1, None), (0, None)]);
    }
}
