//! Starting services, by the host and through systemd.

use std::collections::BTreeMap;
use std::io::Write;
use std::os::unix::net::UnixStream;

use busway_core::policy::Action;
use busway_core::{Limits, PeerId, Service, Settings};
use busway_shared::frame::{field, flag};

use crate::codec::{Arg, DRIVER, Draft, s};
use crate::fake::{NOTHING, World, user};
use crate::policy::{allow, deny, interface, named, open};

pub const SYSTEMD: &str = "org.freedesktop.systemd1";

/// `a.plain` has only a command, and `a.unit` has a unit too.
pub fn services() -> BTreeMap<String, Service> {
    let plain = Service { exec: Some("run".into()), ..Service::default() };
    let unit = Service { systemd_service: Some("u.service".into()), ..plain.clone() };
    [("a.plain".into(), plain), ("a.unit".into(), unit)].into()
}

pub fn failure(unit: &str) -> Draft {
    let signal = Draft::signal("/", "org.freedesktop.systemd1.Activator", "ActivationFailure");
    signal.to(DRIVER).args([s(unit), s("unit.Masked"), s("It is masked")])
}

fn world(change: impl FnOnce(&mut Settings)) -> World {
    World::with(|it| {
        it.services = services();
        change(it);
    })
}

fn start(name: &str) -> Draft {
    Draft::driver("StartServiceByName").args([s(name), Arg::U(0)])
}

fn update(key: &str, value: &str) -> Draft {
    let pairs = [(key, value), ("K", "v")].map(|(key, value)| (key.into(), value.into()));
    Draft::driver("UpdateActivationEnvironment").args([Arg::Pairs(pairs.into())])
}

/// Sends a call with a descriptor, and gives a way to ask whether that is still open.
fn call_with_descriptor(world: &mut World, from: PeerId, name: &str) -> impl Fn() -> bool + use<> {
    let (kept, sent) = UnixStream::pair().unwrap();
    let call = Draft::call(name, 50).with(field::UNIX_FDS, Arg::U(1));
    world.try_send(from, &call, &mut [std::os::fd::OwnedFd::from(sent).into()].into()).unwrap();
    move || (&kept).write(&[0]).is_ok()
}

#[test]
fn one_launch_serves_all_who_wait_and_their_messages_keep_their_order() {
    let mut world = world(|_| {});
    let [a, b, service] = world.join();
    world.send(a, Draft::call("a.unit", 1).args([s("1")]));
    world.send(b, start("a.unit"));
    world.send(b, Draft::signal("/", "a.b", "C").to("a.unit"));
    world.send(a, Draft::call("a.unit", 2).args([s("2")]));
    assert_eq!(world.ask(a, Draft::call("a.unit", 3).flags(flag::NO_AUTO_START)), ["NameHasNoOwner"]);
    assert_eq!((world.host.launches.len(), world.heard(b).len()), (1, 0));

    let heard = world.request(service, "a.unit", 0);
    assert_eq!(heard, ["NameAcquired(a.unit)", "Work(1)", "C()", "Work(2)", "return(1)"]);
    assert!(world.host.launches.is_empty() && world.host.timers.is_empty() && world.host.kills == 0);
    assert_eq!(world.ask(b, start("a.unit")), ["return(1)", "return(2)"]);
    assert_eq!(world.ask(b, start(":1.0")), ["ServiceUnknown"]);
    world.send(service, Draft::reply(":1.0", 2));
    assert_eq!(world.heard(a), ["return()"]);
}

#[test]
fn a_failure_or_a_timeout_answers_each_caller_once_and_closes_the_descriptors() {
    for (times_out, error) in [(false, "Spawn.ChildExited"), (true, "TimedOut")] {
        let mut world = world(|_| {});
        let [a, b] = world.join();
        let is_open = call_with_descriptor(&mut world, a, "a.plain");
        world.send(b, start("a.plain"));
        assert!(is_open());
        let token = *world.host.launches.keys().next().unwrap();
        if times_out {
            world.bus.timer_expired(token, &mut world.host);
        }
        world.bus.start_failed(token, "org.freedesktop.DBus.Error.Spawn.ChildExited", "", &mut world.host);
        assert_eq!([world.heard(a), world.heard(b)], [[error]; 2]);
        assert!(!is_open() && world.host.kills == times_out.into());

        world.send(b, start("a.plain"));
        world.bus.timer_expired(token, &mut world.host);
        assert_eq!((world.host.launches.len(), world.heard(b).len()), (1, 0));
    }
}

#[test]
fn what_a_departed_caller_left_waiting_is_dropped() {
    let mut world = world(|_| {});
    let [a, b, service] = world.join();
    let is_open = call_with_descriptor(&mut world, a, "a.plain");
    world.send(b, Draft::call("a.plain", 1).args([s("b")]));
    world.leave(a);
    assert!(!is_open());
    assert_eq!(world.request(service, "a.plain", 0), ["NameAcquired(a.plain)", "Work(b)", "return(1)"]);
}

#[test]
fn waiting_messages_are_bounded_in_number_bytes_and_descriptors() {
    let limits: [fn(&mut Settings); 3] = [
        |it| it.limits.max_pending_service_starts = 1,
        |it| it.limits.max_outgoing_bytes = 10,
        |it| it.limits.max_outgoing_unix_fds = 0,
    ];
    for limit in limits {
        let mut world = world(limit);
        let [a] = world.join();
        let open = [(); 2].map(|()| call_with_descriptor(&mut world, a, "a.plain")());
        assert_eq!(open, [true, false]);
        assert_eq!(world.heard(a), ["LimitsExceeded"]);
    }
}

#[test]
fn what_waits_for_all_names_is_bounded_for_each_user_and_in_sum() {
    let limits: [fn(&mut Settings); 2] =
        [|it| it.limits.max_outgoing_bytes = 10, |it| it.limits.max_outgoing_unix_fds = 0];
    for limit in limits {
        let mut world = world(|it| {
            it.services = (0..9).map(|n| (format!("a.n{n}"), services()["a.plain"].clone())).collect();
            it.policy = open([allow(Action::User(None))]);
            limit(it);
        });
        let [a, twin, b, c, d] = [1, 1, 2, 3, 4].map(|uid| world.join_as(user(uid), true));
        let waits = |world: &mut World, from, n: u32| call_with_descriptor(world, from, &format!("a.n{n}"))();
        let taken = [(a, 0), (twin, 1), (b, 2), (c, 3), (d, 4)].map(|(from, n)| waits(&mut world, from, n));
        assert_eq!(taken, [true, false, true, true, false]);
        assert_eq!([world.heard(twin), world.heard(d)], [["LimitsExceeded"]; 2]);
        assert_eq!(world.ask(d, start("a.n5")), NOTHING);

        world.leave(a);
        assert!(waits(&mut world, twin, 6));
        world.request(c, "a.n2", 0);
        assert!(waits(&mut world, b, 7));
    }
}

#[test]
fn by_default_one_user_cannot_take_all_pending_starts() {
    let mut world = world(|it| it.policy = open([allow(Action::User(None))]));
    let [a, twin, b] = [1, 1, 2].map(|uid| world.join_as(user(uid), true));
    let share = Limits::default().max_pending_service_starts / 4;
    for _ in 0..share / 8 * 7 {
        assert_eq!(world.ask(a, start("a.plain")), NOTHING);
    }
    assert_eq!(world.ask(a, start("a.plain")), ["LimitsExceeded"]);
    // The rest is for the user's other connections.
    for _ in 0..share / 8 {
        let modest = world.join_as(user(1), true);
        assert_eq!(world.ask(modest, start("a.plain")), NOTHING);
    }
    assert_eq!(world.ask(twin, start("a.unit")), ["LimitsExceeded"]);
    assert_eq!(world.ask(twin, Draft::call("a.unit", 1)), ["LimitsExceeded"]);
    assert_eq!(world.ask(b, start("a.unit")), NOTHING);
    world.leave(a);
    assert_eq!(world.ask(twin, start("a.unit")), NOTHING);
}

#[test]
fn the_policy_is_asked_before_a_start_and_again_at_delivery() {
    let policy = open([deny(Action::Send(named("a.unit"))), deny(Action::Receive(interface("a.b")))]);
    let mut world = world(|it| it.policy = policy);
    let [a, service] = world.join();
    assert_eq!(world.ask(a, Draft::call("a.unit", 1)), ["AccessDenied"]);
    assert!(world.host.launches.is_empty() && world.host.timers.is_empty());
    assert_eq!(world.ask(a, Draft::call("a.plain", 2)), NOTHING);
    assert_eq!(world.request(service, "a.plain", 0), ["NameAcquired(a.plain)", "return(1)"]);
    assert_eq!(world.heard(a), ["AccessDenied"]);
}

#[test]
fn an_unknown_service_is_looked_for_again() {
    let mut world = World::new();
    let [a] = world.join();
    assert_eq!(world.ask(a, start("a.plain")), ["ServiceUnknown"]);
    world.host.rescan = Some(services());
    assert_eq!(world.ask(a, start("a.plain")), NOTHING);
    assert_eq!(world.host.launches.len(), 1);
}

#[test]
fn requests_wait_for_systemd_and_only_systemd_can_fail_them() {
    let mut world = world(|it| it.systemd_activation = true);
    let [a, systemd, forger] = world.join();
    assert_eq!(world.ask(a, update("A", "b")), ["return()"]);
    world.send(a, Draft::call("a.unit", 1));
    let heard = world.request(systemd, SYSTEMD, 0);
    assert_eq!(heard[1..], ["SetEnvironment([A=b K=v])", "ActivationRequest(u.service)", "return(1)"]);
    assert!(world.host.launches.is_empty());

    world.send(forger, failure("u.service"));
    world.send(systemd, failure("other.service"));
    assert_eq!(world.heard(a), NOTHING);
    world.send(systemd, failure("u.service"));
    assert_eq!(world.heard(a), ["unit.Masked"]);

    world.send(a, start("a.unit"));
    world.send(a, start("a.plain"));
    assert_eq!(world.heard(systemd), ["ActivationRequest(u.service)"]);
    assert_eq!(world.host.launches.len(), 1);
}

#[test]
fn only_the_privileged_may_set_the_environment_and_launches_get_it() {
    let mut world = world(|_| {});
    let ([a], stranger) = (world.join(), world.join_as(user(5), true));
    assert_eq!(world.ask(a, update("A", "b")), ["return()"]);
    assert_eq!(world.ask(a, update("B", "c").at("/")), ["AccessDenied"]);
    assert_eq!(world.ask(stranger, update("B", "c")), ["AccessDenied"]);
    assert_eq!(world.ask(a, update("B", &"c".repeat(2 << 20))), ["LimitsExceeded"]);
    world.send(a, start("a.plain"));
    let environment = [("A".into(), "b".into()), ("K".into(), "v".into())].into();
    assert!(world.host.launches.values().eq([&("a.plain".into(), environment)]));
}

#[test]
fn a_system_bus_has_a_fixed_environment_and_starts_nothing_without_a_user() {
    let mut world = world(|it| it.service_helper = true);
    let [a] = world.join();
    assert_eq!(world.ask(a, update("A", "b")), ["AccessDenied"]);
    assert_eq!(world.ask(a, start("a.plain")), ["Spawn.FileInvalid"]);
    assert!(world.host.timers.is_empty());
}
