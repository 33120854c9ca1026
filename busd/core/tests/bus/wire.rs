//! What the bus does to a message's bytes and descriptors, and what it will not accept.

use std::os::fd::AsRawFd;

use busway_core::Violation;
use busway_shared::frame::{MAX_ARRAY, MAX_MESSAGE, field, kind};

use crate::codec::{Arg, Draft, s};
use crate::fake::{NOTHING, World, descriptors, user};

#[test]
fn a_false_sender_is_replaced_and_unknown_fields_go_in_either_byte_order() {
    let mut world = World::new();
    let [a, b] = world.join();
    for (serial, big_endian) in [(1, false), (2, true)] {
        let call = Draft::call(":1.1", serial).with(10, s("x")).with(field::SENDER, s("a.liar"));
        world.send(a, Draft { big_endian, ..call.args([s("text"), Arg::U(5)]).with(200, Arg::U(1)) });
        let message = world.read(b).remove(0);
        let fields: Vec<_> = message.fields.iter().map(|(code, value)| (*code, value.as_str())).collect();
        assert_eq!(fields, [(1, "/a"), (2, "a.b"), (3, "Work"), (6, ":1.1"), (8, "su"), (7, ":1.0")]);
        assert_eq!((message.kind, message.gist().as_str()), (kind::CALL, "Work(text,5)"));
    }
}

#[test]
fn a_body_is_passed_on_uncopied_unless_it_would_pin_a_larger_unknown_field() {
    let mut world = World::new();
    let [a, b] = world.join();
    for (serial, unknown, shared) in [(1, 0, true), (2, 10_000, false)] {
        let sent =
            Draft::call(":1.1", serial).args([Arg::Zeroes(100)]).with(99, Arg::Zeroes(unknown)).encode();
        world.bus.handle_message(a, sent.clone(), &mut descriptors(0), &mut world.host).unwrap();
        assert_eq!(sent.as_ptr_range().contains(&world.take(b)[0].body.as_ptr()), shared);
    }
}

#[test]
fn a_message_that_its_sender_field_would_make_too_long_reaches_nobody() {
    let mut world = World::new();
    let [a, b] = world.join();
    let [max_array, max_message] = [MAX_ARRAY, MAX_MESSAGE].map(|limit| usize::try_from(limit).unwrap());
    let call = |first, second| Draft::call(":1.1", 1).args([Arg::Zeroes(first), Arg::Zeroes(second)]);
    let overhead = call(0, 0).encode().len();
    assert_eq!(world.ask(a, call(max_array, max_message - max_array - overhead)), ["LimitsExceeded"]);

    let call = |len| Draft::call(":1.1", 1).at(&format!("/{}", "a".repeat(len)));
    let overhead = call(6).encode().len() - 16 - 6;
    assert_eq!(world.ask(a, call(max_array - overhead)), ["LimitsExceeded"]);
    assert!(world.take(b).is_empty() && world.host.pending.is_empty());
}

#[test]
fn an_invalid_message_is_a_violation_that_nobody_hears_of() {
    let mut world = World::new();
    let [a, b] = world.join();
    let outcome = world.try_send(a, &Draft::call(":1.1", 1).args([s("nul\0")]), &mut descriptors(0));
    assert!(matches!(outcome, Err(Violation::Invalid(_))));
    assert_eq!([world.heard(a), world.heard(b)], [NOTHING; 2]);
}

#[test]
fn before_hello_the_driver_denies_and_a_message_to_anyone_else_is_a_violation() {
    let mut world = World::new();
    let [_] = world.join();
    let peer = world.connect(user(0), true);
    world.send(peer, Draft::driver("GetId"));
    let error = world.read(peer).remove(0);
    assert_eq!(
        (error.gist().as_str(), error.field(field::DESTINATION)),
        ("AccessDenied", Some(":not.active.yet"))
    );
    for message in [Draft::call(":1.0", 1), Draft::signal("/", "a.b", "C")] {
        assert!(matches!(world.try_send(peer, &message, &mut descriptors(0)), Err(Violation::NoHello)));
    }
}

#[test]
fn a_message_of_unknown_type_is_denied_or_ignored() {
    let mut world = World::new();
    let [a, b] = world.join();
    world.subscribe(b, "");
    let unknown = Draft { kind: 9, ..Draft::signal("/", "a.b", "C") };
    assert_eq!(world.ask(a, unknown.clone().to(":1.1")), ["AccessDenied"]);
    assert_eq!(world.ask(a, unknown.clone().to("org.freedesktop.DBus")), ["AccessDenied"]);
    assert_eq!(world.ask(a, unknown), NOTHING);
    assert_eq!(world.heard(b), NOTHING);
}

#[test]
fn a_broadcast_takes_its_descriptors_from_the_front_and_skips_peers_without_support() {
    let mut world = World::new();
    let ([a, b], plain) = (world.join(), world.join_as(user(0), false));
    for peer in [b, plain] {
        world.subscribe(peer, "");
    }
    let mut queue = descriptors(3);
    let numbers: Vec<_> = queue.iter().map(AsRawFd::as_raw_fd).collect();
    world.try_send(a, &Draft::signal("/", "a.b", "C").with(field::UNIX_FDS, Arg::U(2)), &mut queue).unwrap();

    let passed = world.take(b).remove(0).descriptors.unwrap();
    assert!(passed.iter().chain(&queue).map(AsRawFd::as_raw_fd).eq(numbers));
    assert_eq!([world.heard(a), world.heard(plain)], [NOTHING; 2]);
}

#[test]
fn descriptors_must_be_negotiated_present_and_few_enough() {
    let mut world = World::new();
    let ([a], plain) = (world.join(), world.join_as(user(0), false));
    let mut send = |from, declared, sent| {
        let signal = Draft::signal("/", "a.b", "C").with(field::UNIX_FDS, Arg::U(declared));
        world.try_send(from, &signal, &mut descriptors(sent))
    };
    assert!(send(a, 253, 253).is_ok());
    assert!(matches!(send(a, 254, 254), Err(Violation::TooManyDescriptors(254))));
    assert!(matches!(send(a, 2, 1), Err(Violation::MissingDescriptors { declared: 2, received: 1 })));
    assert!(matches!(send(plain, 1, 1), Err(Violation::DescriptorsNotNegotiated)));
}
