//! Who may connect, own, send and receive. The helpers here make every test's policy.

use std::path::Path;

use busway_core::policy::{Action, Context, Filter, Kind, Name, Origin, Policy, Rule, Section};
use busway_core::{Credentials, PeerId};
use busway_shared::frame::field;

use crate::codec::{Arg, DRIVER, Draft};
use crate::fake::{BUS_UID, NOTHING, World, descriptors, user};

pub type Line = (Context, bool, Action);

/// Each rule has a section of its own, and they are on lines 1, 2 and so on of the file `f`.
pub fn policy(lines: impl IntoIterator<Item = Line>) -> Policy {
    let sections = lines.into_iter().zip(1..).map(|((context, allow, action), line)| {
        let origin = Origin { file: Path::new("f").into(), line };
        Section { context, rules: vec![Rule { allow, action, origin }] }
    });
    Policy { sections: sections.collect() }
}

pub fn allow(action: Action) -> Line {
    (Context::Default, true, action)
}

pub fn deny(action: Action) -> Line {
    (Context::Default, false, action)
}

/// Allows everything but unrequested replies and eavesdropping. The further rules begin on line 5.
pub fn open(more: impl IntoIterator<Item = Line>) -> Policy {
    let all = [Action::User(None), Action::Own(None), Action::Send(any()), Action::Receive(any())];
    policy(all.map(allow).into_iter().chain(more))
}

/// Allows everything.
pub fn session() -> Policy {
    let all = Filter { eavesdrop: true, ..any() };
    open([Action::Send(all.clone()), Action::Receive(all)].map(allow))
}

pub fn any() -> Filter {
    Filter::default()
}

pub fn interface(name: &str) -> Filter {
    Filter { interface: Some(name.into()), ..any() }
}

pub fn named(name: &str) -> Filter {
    Filter { peer: Some(Name::Exact(name.into())), ..any() }
}

fn world(more: impl IntoIterator<Item = Line>) -> World {
    World::with(|it| it.policy = open(more))
}

fn member_of(uid: u32, groups: &[u32]) -> Credentials {
    Credentials { groups: Some(groups.into()), ..user(uid) }
}

#[test]
fn only_the_buss_own_user_connects_unless_rules_say_otherwise() {
    let mut world = World::with(|it| it.policy = Policy::default());
    assert!(world.bus.may_connect(&user(BUS_UID)) && !world.bus.may_connect(&user(0)));
    assert!(world.bus.may_connect(&Credentials { uid: None, ..user(0) }));
    let refusal = world.bus.connect(PeerId(1.try_into().unwrap()), user(0), true).unwrap_err();
    assert!(refusal.to_string().ends_with("no rule allows it"));

    let lines = [
        (Context::Mandatory, false, Action::User(Some(2))),
        allow(Action::Group(Some(9))),
        deny(Action::User(Some(BUS_UID))),
        (Context::AtConsole(false), true, Action::User(None)),
    ];
    let bus = World::with(|it| it.policy = policy(lines)).bus;
    let peers = [member_of(1, &[8, 9]), member_of(2, &[9]), member_of(3, &[8]), user(BUS_UID)];
    assert_eq!(peers.map(|peer| bus.may_connect(&peer)), [true, false, false, false]);
}

#[test]
fn contexts_apply_in_a_fixed_order_whatever_the_order_of_the_files() {
    use Context::{AtConsole, Default, Group, Mandatory, User};
    let contexts = [AtConsole(true), Mandatory, AtConsole(false), User(1), Group(9), Group(8), Default];
    for first in 1..contexts.len() {
        let present = [contexts[0]].into_iter().chain(contexts[first..].iter().copied());
        let mut world = world(present.map(|context| (context, false, Action::Own(None))));
        let a = world.join_as(member_of(1, &[9, 8]), true);
        assert_eq!(world.request(a, "a.b", 0), ["AccessDenied"]);
        assert_eq!(world.host.denials, [(a, "decided by the rule at f:6".into())]);
    }
}

#[test]
fn a_prefix_covers_whole_elements_only() {
    let mut world = world([deny(Action::Own(Some(Name::Prefix("a.b".into()))))]);
    let [a] = world.join();
    let denied = ["a.b", "a.b.c", "a.bc"].map(|name| world.request(a, name, 0) == ["AccessDenied"]);
    assert_eq!(denied, [true, true, false]);
}

#[test]
fn a_denial_has_dbus_daemons_text_and_is_logged_with_its_rule() {
    let mut world = world([deny(Action::Send(interface("a.b"))), deny(Action::Receive(interface("c.d")))]);
    let [a, b] = [1, 2].map(|uid| world.join_as(Credentials { pid: Some(7), ..user(uid) }, true));
    world.send(a, Draft::call(":1.1", 1));
    world.send(a, Draft::signal("/", "c.d", "E").to(":1.1"));
    let errors = world.read(a);
    let expected = "Rejected send message, 2 matched rules; type=\"method_call\", sender=\":1.0\" (uid=1 pid=7) \
                    interface=\"a.b\" member=\"Work\" error name=\"(unset)\" requested_reply=\"0\" \
                    destination=\":1.1\" (uid=2 pid=7)";
    assert_eq!(errors[0].arguments, [expected]);
    assert!(errors[1].arguments[0].starts_with("Rejected receive message, 2 matched rules; type=\"signal\""));
    assert_eq!(world.host.denials, [5, 6].map(|line| (a, format!("decided by the rule at f:{line}"))));
    assert!(world.heard(b).is_empty() && world.host.pending.is_empty() && world.host.permits.is_empty());
}

#[test]
fn a_call_without_an_interface_meets_every_deny_and_no_allow() {
    let mut world = world([deny(Action::Send(interface("x.y"))), allow(Action::Send(interface("a.b")))]);
    let [a, _] = world.join();
    assert_eq!(world.ask(a, Draft::call(":1.1", 1)), NOTHING);
    assert_eq!(world.ask(a, Draft::call(":1.1", 2).without(field::INTERFACE)), ["AccessDenied"]);
}

#[test]
fn a_rule_about_a_name_covers_all_who_queue_for_it_under_any_of_their_names() {
    let mut world = world([deny(Action::Send(named("a.b")))]);
    let [a, b, c] = world.join();
    let denied = |world: &mut World, to| !world.ask(a, Draft::signal("/", "a.b", "C").to(to)).is_empty();
    world.request(b, "a.b", 0);
    assert!(denied(&mut world, ":1.1") && !denied(&mut world, ":1.2"));
    world.request(c, "a.b", 0);
    assert!(denied(&mut world, ":1.2"));
    world.ask_about(c, "ReleaseName", "a.b");
    assert!(!denied(&mut world, ":1.2"));
}

#[test]
fn whoever_the_router_takes_for_a_names_owner_has_the_class_of_that_name() {
    let mut world = world([deny(Action::Send(named("a.b")))]);
    let [a, b] = world.join();
    let plain = world.host.classes[&a];
    world.request(a, "a.b", 1 | 4);
    let owning = world.host.classes[&a];
    world.request(b, "a.b", 2);
    assert_ne!(plain, owning);
    assert_eq!(world.host.classes_at_transfer, [(a, owning), (b, owning)].into());
    assert_eq!(world.host.classes, [(a, plain), (b, owning)].into());
}

#[test]
fn rules_cover_calls_to_the_driver_and_its_signals() {
    let signals =
        Filter { kind: Some(Kind::Signal), path: Some("/org/freedesktop/DBus".into()), ..named(DRIVER) };
    let mut world = world([
        deny(Action::Send(Filter { member: Some("GetId".into()), ..named(DRIVER) })),
        (Context::User(1), false, Action::Receive(signals)),
    ]);
    let a = world.connect(user(1), true);
    assert_eq!(world.ask(a, Draft::driver("Hello")), ["return(:1.0)"]);
    world.subscribe(a, "");
    assert_eq!(world.request(a, "a.b", 0), ["return(1)"]);
    assert_eq!(world.ask(a, Draft::driver("GetId")), ["AccessDenied"]);
}

#[test]
fn a_broadcast_silently_skips_the_subscribers_that_may_not_have_it() {
    let mut world = world([(Context::User(1), false, Action::Receive(interface("a.b")))]);
    let [a, b, c] = [0, 1, 2].map(|uid| world.join_as(user(uid), true));
    for peer in [b, c] {
        world.subscribe(peer, "interface=a.b");
    }
    assert_eq!(world.ask(a, Draft::signal("/", "a.b", "C")), NOTHING);
    assert_eq!([world.heard(b).len(), world.heard(c).len(), world.host.denials.len()], [0, 1, 0]);
}

#[test]
fn a_rule_that_names_no_type_field_or_peer_voids_those_before_it() {
    let mut world = world([deny(Action::Send(Filter { broadcast: Some(true), ..any() }))]);
    let [a] = world.join();
    assert_eq!(world.ask(a, Draft::driver("GetId")), ["AccessDenied"]);
    assert_eq!(world.host.denials, [(a, "no rule allows it".into())]);
}

#[test]
fn unrestricted_peers_need_no_permit_but_rules_about_descriptors_still_hold() {
    let mut world = world([deny(Action::Send(Filter { min_fds: 2, ..interface("a.b") }))]);
    let [a, b] = world.join();
    for count in 0..3 {
        let call = Draft::call(":1.1", count + 1).with(field::UNIX_FDS, Arg::U(count));
        world.try_send(a, &call, &mut descriptors(2)).unwrap();
    }
    assert_eq!(world.heard(b), ["Work()", "Work()"]);
    assert_eq!(world.heard(a), ["AccessDenied"]);
    assert!(world.host.classes == [(a, 0), (b, 0)].into() && world.host.permits.is_empty());
}

#[test]
fn a_logged_message_is_delivered_and_logged_every_time() {
    let mut world = world([allow(Action::Send(Filter { log: true, ..interface("a.b") }))]);
    let [a, b] = world.join();
    (1..=2).for_each(|serial| world.send(a, Draft::call(":1.1", serial)));
    assert_eq!([world.heard(b).len(), world.host.denials.len(), world.host.permits.len()], [2, 2, 0]);
}

#[test]
fn made_up_classes_are_forgotten_in_time_and_the_rules_still_hold() {
    let names: Vec<_> = (0..11).map(|number| format!("a.n{number}")).collect();
    let mut world = world(names.iter().map(|name| deny(Action::Send(named(name)))));
    let [a, b] = world.join();
    // Each step of a Gray code takes or gives up one name, and gives a new set.
    for step in 1..1_usize << names.len() {
        let name = &names[step.trailing_zeros() as usize];
        if world.host.owners.contains_key(name) {
            world.ask_about(b, "ReleaseName", name);
        } else {
            world.request(b, name, 0);
        }
        assert_eq!(world.ask(a, Draft::call(":1.1", 1)), ["AccessDenied"]);
    }
    assert_eq!(world.host.epochs, 2);
}
