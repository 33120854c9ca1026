//! A new configuration, and those who wait for it.

use std::collections::BTreeMap;

use busway_core::Limits;
use busway_core::policy::Action;

use crate::activation::services;
use crate::codec::Draft;
use crate::fake::{NOTHING, World};
use crate::policy::{deny, interface, open};

#[test]
fn a_reload_binds_the_peers_that_are_there_and_voids_their_permits() {
    let mut world = World::with(|it| it.policy = open([deny(Action::Send(interface("x.y")))]));
    let [a, b] = world.join();
    world.subscribe(b, "member=ActivatableServicesChanged");
    world.send(a, Draft::call(":1.1", 1));
    assert_eq!(world.host.permits.len(), 1);

    assert_eq!(world.ask(a, Draft::driver("ReloadConfig")), NOTHING);
    let limits = Limits { max_replies_per_connection: 5, ..Limits::default() };
    world.bus.reload(open([deny(Action::Send(interface("a.b")))]), limits, services(), &mut world.host);
    assert_eq!(world.ask(a, Draft::call(":1.1", 2)), ["return()", "AccessDenied"]);
    assert_eq!(world.heard(b), ["Work()", "ActivatableServicesChanged()"]);
    assert_eq!((world.host.permits.len(), world.host.classes.len(), world.host.calls), (0, 2, (5, false)));
    let names = world.ask(a, Draft::driver("ListActivatableNames"));
    assert_eq!(names, ["return([org.freedesktop.DBus a.plain a.unit])"]);
}

#[test]
fn those_who_ask_during_a_load_share_the_next() {
    let mut world = World::new();
    let [a, b, c, gone] = world.join();
    for peer in [a, b, c, gone] {
        world.send(peer, Draft::driver("ReloadConfig"));
    }
    world.bus.request_reload(&mut world.host);
    world.leave(gone);
    assert_eq!(world.host.loads, 1);

    world.bus.reload_failed("not a name", "nul\0", &mut world.host);
    assert_eq!([a, b, c].map(|peer| world.heard(peer).concat()), ["Failed", "", ""]);
    assert_eq!(world.host.loads, 2);
    world.bus.reload(open([]), Limits::default(), BTreeMap::new(), &mut world.host);
    assert_eq!([a, b, c].map(|peer| world.heard(peer).concat()), ["", "return()", "return()"]);
    assert_eq!(world.host.loads, 2);
}

#[test]
fn a_peer_can_wait_for_only_so_many_reloads() {
    let mut world = World::with(|it| it.limits.max_replies_per_connection = 2);
    let [a] = world.join();
    let answers = [(); 3].map(|()| world.ask(a, Draft::driver("ReloadConfig")).concat());
    assert_eq!(answers, ["", "", "LimitsExceeded"]);
}
