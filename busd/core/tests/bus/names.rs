//! Hello, names and their queues.

use busway_core::PeerId;

use crate::codec::Draft;
use crate::fake::{NOTHING, World, user};

const ALLOW: u32 = 1;
const REPLACE: u32 = 2;
const NO_QUEUE: u32 = 4;

fn queue(world: &mut World, peer: PeerId) -> String {
    world.ask_about(peer, "ListQueuedOwners", "a.b").pop().unwrap()
}

#[test]
fn hello_is_answered_before_its_signals_and_only_once() {
    let mut world = World::new();
    let [watcher] = world.join();
    world.subscribe(watcher, "sender='org.freedesktop.DBus'");
    let peer = world.connect(user(5), true);
    assert_eq!(world.bus.unique_name(peer), None);

    assert_eq!(world.ask(peer, Draft::driver("Hello")), ["return(:1.1)", "NameAcquired(:1.1)"]);
    assert_eq!(world.heard(watcher), ["NameOwnerChanged(:1.1,,:1.1)"]);
    assert_eq!((world.bus.unique_name(peer), world.host.owners[":1.1"]), (Some(":1.1"), peer));
    assert_eq!(world.ask(peer, Draft::driver("Hello")), ["Failed"]);
}

#[test]
fn hello_fails_at_a_limit_on_connections_until_someone_leaves() {
    let mut world =
        World::with(|it| (it.limits.max_completed_connections, it.limits.max_connections_per_user) = (2, 1));
    let first = world.join_as(user(1), true);
    let [same_user, third_user] = [1, 3].map(|uid| world.connect(user(uid), true));
    assert_eq!(world.ask(same_user, Draft::driver("Hello")), ["LimitsExceeded"]);
    world.join_as(user(2), true);
    assert_eq!(world.ask(third_user, Draft::driver("Hello")), ["LimitsExceeded"]);
    assert_eq!(world.host.refusals, [(same_user, None), (third_user, None)]);

    world.leave(first);
    assert_eq!(world.ask(same_user, Draft::driver("Hello"))[0], "return(:1.2)");
}

#[test]
fn a_names_signals_come_before_the_reply() {
    let mut world = World::new();
    let [a] = world.join();
    world.subscribe(a, "");
    assert_eq!(world.request(a, "a.b", 0), ["NameOwnerChanged(a.b,,:1.0)", "NameAcquired(a.b)", "return(1)"]);
    assert_eq!(world.request(a, "a.b", 0), ["return(4)"]);
    let released = world.ask_about(a, "ReleaseName", "a.b");
    assert_eq!(released, ["NameLost(a.b)", "NameOwnerChanged(a.b,:1.0,)", "return(1)"]);
    assert_eq!(world.ask_about(a, "ReleaseName", "a.b"), ["return(2)"]);
}

#[test]
fn a_released_name_passes_to_the_first_who_waits() {
    let mut world = World::new();
    let [a, b, c] = world.join();
    world.request(a, "a.b", 0);
    assert_eq!(world.ask_about(b, "ReleaseName", "a.b"), ["return(3)"]);
    for peer in [b, c, b] {
        assert_eq!(world.request(peer, "a.b", 0), ["return(2)"]);
    }
    assert_eq!(queue(&mut world, a), "return([:1.0 :1.1 :1.2])");

    world.ask_about(a, "ReleaseName", "a.b");
    assert_eq!(world.heard(b), ["NameAcquired(a.b)"]);
    assert_eq!(world.ask_about(a, "GetNameOwner", "a.b"), ["return(:1.1)"]);
    assert_eq!(world.ask_about(c, "ReleaseName", "a.b"), ["return(1)"]);
    assert_eq!(queue(&mut world, a), "return([:1.1])");
}

#[test]
fn a_replaced_owner_waits_first_unless_it_asked_not_to() {
    for (flags, expected) in [(ALLOW, "return([:1.2 :1.0 :1.1])"), (ALLOW | NO_QUEUE, "return([:1.2 :1.1])")]
    {
        let mut world = World::new();
        let [a, b, c] = world.join();
        world.request(a, "a.b", flags);
        world.request(b, "a.b", 0);
        assert_eq!(world.request(c, "a.b", REPLACE), ["NameAcquired(a.b)", "return(1)"]);
        assert_eq!(world.heard(a), ["NameLost(a.b)"]);
        assert_eq!(queue(&mut world, a), expected);
    }
}

#[test]
fn a_failed_replacement_jumps_the_queue_and_refusing_to_wait_leaves_it() {
    let mut world = World::new();
    let [a, b, c] = world.join();
    for peer in [a, b, c] {
        world.request(peer, "a.b", 0);
    }
    assert_eq!(world.request(c, "a.b", REPLACE), ["return(2)"]);
    assert_eq!(queue(&mut world, a), "return([:1.0 :1.2 :1.1])");
    assert_eq!(world.request(c, "a.b", NO_QUEUE), ["return(3)"]);
    assert_eq!(queue(&mut world, a), "return([:1.0 :1.1])");
}

#[test]
fn only_well_known_names_can_be_requested_or_released() {
    let mut world = World::new();
    let [a] = world.join();
    for name in ["", "a", "a..b", "a.1", ":1.0", "org.freedesktop.DBus", &"a.b".repeat(100)] {
        assert_eq!(world.request(a, name, 0), ["InvalidArgs"], "{name}");
        assert_eq!(world.ask_about(a, "ReleaseName", name), ["InvalidArgs"], "{name}");
    }
}

#[test]
fn the_limit_on_names_counts_the_unique_name_and_places_in_queues() {
    let mut world = World::with(|it| it.limits.max_names_per_connection = 2);
    let [a, b] = world.join();
    world.request(a, "a.b", 0);
    assert_eq!(world.request(b, "a.b", 0), ["return(2)"]);
    assert_eq!(world.request(b, "c.d", 0), ["LimitsExceeded"]);
    world.ask_about(b, "ReleaseName", "a.b");
    assert_eq!(world.request(b, "c.d", 0), ["NameAcquired(c.d)", "return(1)"]);
}

#[test]
fn a_peer_that_leaves_loses_its_latest_name_first_and_fails_its_calls_last() {
    let mut world = World::new();
    let [a, b] = world.join();
    world.request(a, "a.first", 0);
    world.request(a, "a.second", 0);
    world.request(b, "a.first", 0);
    world.subscribe(b, "");
    assert_eq!(world.ask(b, Draft::call("a.first", 9)), NOTHING);

    world.leave(a);
    let expected = [
        "NameOwnerChanged(a.second,:1.0,)",
        "NameOwnerChanged(a.first,:1.0,:1.1)",
        "NameAcquired(a.first)",
        "NameOwnerChanged(:1.0,:1.0,)",
        "NoReply",
    ];
    assert_eq!(world.heard(b), expected);
    assert_eq!(world.ask_about(b, "NameHasOwner", ":1.0"), ["return(false)"]);
}
