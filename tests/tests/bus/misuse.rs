//! A client that misuses the socket it was handed harms no sender: every send succeeds, every call gets one
//! answer, and the sender keeps its lane.

use std::any::Any;
use std::sync::Barrier;

use busway_tests::*;
use rustix::net::{Shutdown, connect_unspec, listen, shutdown};

pub fn register(suite: &mut Suite) {
    for &(name, misuse) in MISUSES {
        let path = format!("{}::{name}_harms_no_sender", module_path!());
        suite.add(Target::INLINE, &path, move |bus: &Bus| harms_no_sender(bus, misuse));
    }
    add!(suite, Target::INLINE, [a_broken_hand_over_harms_nobody]);
}

/// Returns whatever keeps the client connected. The kernel may refuse a misuse, which is as good.
type Misuse = fn(Client, Hand) -> Box<dyn Any + Send>;

fn after(client: Client, _: rustix::io::Result<()>) -> Box<dyn Any + Send> {
    Box::new(client)
}

const MISUSES: &[(&str, Misuse)] = &[
    ("never_reading", |client, _| Box::new(client)),
    ("shutting_down_reads", |client, hand| after(client, shutdown(hand, Shutdown::Read))),
    ("shutting_down_writes", |client, hand| after(client, shutdown(hand, Shutdown::Write))),
    ("shutting_down_both_ways", |client, hand| after(client, shutdown(hand, Shutdown::Both))),
    ("closing_only_the_lane_socket", |_, hand| Box::new(hand.unix())),
    ("closing_only_the_unix_socket", |client, hand| after(client, shutdown(hand.unix(), Shutdown::Both))),
    ("disconnecting_with_af_unspec", |client, hand| after(client, connect_unspec(hand))),
    ("turning_into_a_listener", |client, hand| {
        after(client, connect_unspec(&hand).and_then(|()| listen(&hand, 1)))
    }),
];

fn harms_no_sender(bus: &Bus, misuse: Misuse) {
    let [mut sender, mut friend] = bus.clients();
    for round in 0..scaled(20, 3) {
        let (mut culprit, hand) = Hand::connect(bus.address());
        culprit.add_match("member='News'");
        let name = culprit.name();
        bus.expect_carried(1, || _ = sender.send(Message::signal("Unread").to(&name)));

        let mut calls = Vec::new();
        let mut pester = |count| {
            for _ in 0..count {
                calls.push(sender.send(Message::call(&name, "Work")));
                sender.send(Message::signal("News"));
            }
        };
        // The first round's misuse comes before the sends; in the others they race.
        let start = Barrier::new(2);
        let remains = std::thread::scope(|scope| {
            let thread = scope.spawn(|| {
                start.wait();
                misuse(culprit, hand)
            });
            start.wait();
            pester(if round == 0 { 0 } else { 10 });
            thread.join().unwrap()
        });
        pester(if round == 1 { 100 } else { 5 });
        sender.send(Message::signal("Long").to(&name).arg(Value::pattern(100_000)));

        let mut errors = sender.drain();
        // Whatever the culprit does, the sender can still reach others.
        let serial = sender.send(Message::call(&friend.name(), "Echo").arg("still here"));
        friend.echo();
        assert_eq!(sender.answer(serial).value(), "still here".into());

        drop(remains);
        bus.await_gone(&name);
        errors.extend(sender.drain());
        assert!(
            errors.iter().all(|error| ["NoReply", "ServiceUnknown"].contains(&error.error_name())),
            "{errors:?}"
        );
        let mut answered: Vec<_> =
            errors.iter().filter_map(Message::answers).filter(|s| calls.contains(s)).collect();
        answered.sort_unstable();
        assert_eq!(answered, calls);
        bus.expect_carried(2, || sender.round_trip(&mut friend));
    }
    // The culprit's lane is fit for the next client.
    let mut successor = bus.client();
    bus.expect_carried(2, || sender.round_trip(&mut successor));
}

fn a_broken_hand_over_harms_nobody(bus: &Bus) {
    use busway_shared::wire::{GREETING, SUFFIX};
    let listener = format!("unix:path={}/bus{SUFFIX}", bus.dir().display());
    let open = |bytes: &[u8]| {
        let mut link = Link::connect(&listener, Via::Unix);
        link.write(bytes, &[]).unwrap();
        link
    };
    let _stalled = [open(b""), open(&GREETING[..3]), open(&GREETING)];
    for refused in [&b"BUSWAY\0\xff"[..], b"\0AUTH EXTERNAL\r\n", &[&GREETING[..], b"?"].concat()] {
        assert_eq!(open(refused).line(), None);
    }
    let [mut caller, mut callee] = bus.clients();
    bus.expect_carried(2, || caller.round_trip(&mut callee));
}
