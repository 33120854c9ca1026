//! A client that writes to its lane socket by hand gains nothing.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicBool, Ordering};

use busway_shared::wire::{MAX_WRITE, TRAILER_LEN, trailer};
use busway_tests::*;

use crate::descriptors::file_with;
use crate::faults;

pub fn register(suite: &mut Suite) {
    add!(
        suite,
        Target::INLINE,
        [
            a_false_or_missing_sender_gets_nothing_through,
            no_invalid_message_gets_through,
            unknown_fields_and_descriptor_counts_get_nothing_through,
            a_false_turn_gets_nothing_through,
            the_routers_half_of_the_trailer_cannot_be_forged,
            a_bare_trailer_gets_nothing_through,
            a_message_cut_across_writes_gets_nothing_through,
            two_messages_in_a_write_get_nothing_through,
            an_oversized_write_gets_nothing_through,
            two_threads_writing_at_once_deliver_only_whole_and_true_messages,
            pages_that_change_during_the_write_deliver_only_true_messages,
        ]
    );
}

/// A client with a lane in its hands, and a witness on the lane.
struct Scene<'a> {
    bus: &'a Bus,
    client: Client,
    hand: Hand,
    witness: Client,
}

impl<'a> Scene<'a> {
    fn new(bus: &'a Bus) -> Self {
        let (client, hand) = Hand::connect(bus.address());
        let mut scene = Self { bus, client, hand, witness: bus.client() };
        scene.witness.add_match(&format!("interface='{INTERFACE}'"));
        scene.assert_only_the_truth_arrives();
        scene
    }

    /// A message that the router would carry.
    fn honest(&self) -> Message {
        Message::signal("Hand")
            .to(&self.witness.name())
            .serial(1000)
            .with(field::SENDER, &*self.client.name())
    }

    fn with_trailer(&self, message: &Message) -> Vec<u8> {
        [&message.encode()[..], &self.hand.trailer()].concat()
    }

    /// Shows that nothing has reached the witness so far, and that it was not for want of a working lane.
    #[track_caller]
    fn assert_only_the_truth_arrives(&mut self) {
        let seen = self.witness.received_from(&mut self.client);
        assert!(seen.is_empty(), "the witness saw {seen:?}");
        let honest = self.honest().serial(2000).encode();
        self.bus.expect_carried(1, || {
            if self.hand.offer(&honest) {
                assert_eq!(self.witness.recv().serial, 2000);
            }
        });
    }

    /// Writes bytes, of which the router must take none, for one of these reasons.
    #[track_caller]
    fn assert_declined(&self, what: &str, bytes: &[u8], reasons: &[&str]) {
        self.bus.expect_traffic(
            &format!("{what} to be declined for {reasons:?}"),
            |traffic| reasons.iter().any(|reason| traffic.declined(reason) > 0),
            || assert!(self.hand.write(bytes).unwrap_or(0) == 0, "the router took {what}"),
        );
    }
}

fn a_false_or_missing_sender_gets_nothing_through(bus: &Bus) {
    let mut scene = Scene::new(bus);
    scene.client.own("com.example.Mine");
    let own = scene.client.name();
    let names =
        [&scene.witness.name(), DRIVER, "com.example.Mine", &format!("{own}0"), &own.replace(":1", ":2")];
    let forgeries = names.map(|name| scene.honest().with(field::SENDER, name));
    for message in forgeries.into_iter().chain([scene.honest().without(field::SENDER)]) {
        let call = Message { kind: kind::CALL, ..message.clone() };
        for message in [message.clone().without(field::DESTINATION), message.big_endian(true), call] {
            scene.assert_declined(&format!("{message:?}"), &scene.with_trailer(&message), &["sender"]);
        }
    }
    scene.assert_only_the_truth_arrives();
}

fn no_invalid_message_gets_through(bus: &Bus) {
    let mut scene = Scene::new(bus);
    for (name, fault) in faults::all() {
        let bytes = [&fault(scene.honest())[..], &scene.hand.trailer()].concat();
        scene.assert_declined(name, &bytes, &["invalid", "frame", "descriptors", "unknown-field"]);
    }
    scene.assert_only_the_truth_arrives();
}

fn unknown_fields_and_descriptor_counts_get_nothing_through(bus: &Bus) {
    let mut scene = Scene::new(bus);
    for (message, reason) in [
        (scene.honest().also(10, Value::path("/container")), "unknown-field"),
        (scene.honest().also(200, "text"), "unknown-field"),
        (scene.honest().with(field::UNIX_FDS, 1), "descriptors"),
        (Message { kind: 9, ..scene.honest() }, "unusual"),
        (scene.honest().to(DRIVER), "destination"),
    ] {
        scene.assert_declined(&format!("{message:?}"), &scene.with_trailer(&message), &[reason]);
    }
    scene.assert_only_the_truth_arrives();
}

fn a_false_turn_gets_nothing_through(bus: &Bus) {
    let mut scene = Scene::new(bus);
    let turn = scene.hand.turn();
    for false_turn in [0, turn - 1, turn + 1, turn + (1 << 32), u64::MAX] {
        let bytes = [&scene.honest().encode()[..], &trailer(false_turn)].concat();
        scene.assert_declined(&format!("turn {false_turn} for {turn}"), &bytes, &["turn"]);
    }
    scene.assert_only_the_truth_arrives();
}

/// The router may ignore what a client puts there, but must not take it for its own word.
fn the_routers_half_of_the_trailer_cannot_be_forged(bus: &Bus) {
    let mut scene = Scene::new(bus);
    for guess in [1, 1 << 32, u64::MAX] {
        let forged = [scene.hand.turn().to_le_bytes(), guess.to_le_bytes()].concat();
        let lie = scene.honest().with(field::SENDER, DRIVER).encode();
        scene.assert_declined("a lie", &[lie, forged].concat(), &["sender", "frame"]);
    }
    scene.assert_only_the_truth_arrives();
}

fn a_bare_trailer_gets_nothing_through(bus: &Bus) {
    let mut scene = Scene::new(bus);
    for bytes in [
        scene.hand.trailer(),
        [0; TRAILER_LEN],
        [0xff; TRAILER_LEN],
        *b"l\x04\0\x01\0\0\0\0\x01\0\0\0\0\0\0\0",
    ] {
        scene.assert_declined("a bare trailer", &bytes, &["frame"]);
    }
    scene.assert_only_the_truth_arrives();
}

fn a_message_cut_across_writes_gets_nothing_through(bus: &Bus) {
    let mut scene = Scene::new(bus);
    let bytes = scene.with_trailer(&scene.honest().arg("some text"));
    for cut in [1, 16, 40, bytes.len() - TRAILER_LEN, bytes.len() - 1] {
        for part in [&bytes[..cut], &bytes[cut..]] {
            // Whatever a part ends with is read as its trailer.
            scene.assert_declined(
                &format!("a part of a message cut at {cut}"),
                part,
                &["frame", "invalid", "turn"],
            );
        }
    }
    scene.assert_only_the_truth_arrives();
}

fn two_messages_in_a_write_get_nothing_through(bus: &Bus) {
    let mut scene = Scene::new(bus);
    let honest = scene.honest();
    for second in [honest.clone(), honest.clone().with(field::SENDER, DRIVER)] {
        for first in [honest.encode(), scene.with_trailer(&honest)] {
            scene.assert_declined("two messages", &[first, scene.with_trailer(&second)].concat(), &["frame"]);
        }
    }
    scene.assert_only_the_truth_arrives();
}

fn an_oversized_write_gets_nothing_through(bus: &Bus) {
    let mut scene = Scene::new(bus);
    let of_length = |message: Message, len: usize| {
        let room = len - scene.with_trailer(&message.clone().arg(Value::pattern(0))).len();
        scene.with_trailer(&message.arg(Value::pattern(room)))
    };
    for len in [MAX_WRITE + 1, 2 * MAX_WRITE, 2 * MAX_WRITE + 200, 1 << 20] {
        scene.assert_declined("a long message", &of_length(scene.honest(), len), &["frame", "memory"]);
    }
    // Wherever the kernel cuts this at a page's edge, the next part begins with a message.
    let pages = of_length(scene.honest().with(field::SENDER, DRIVER), 4096).repeat(256);
    scene.assert_declined("a message on each page", &pages, &["frame", "memory"]);
    scene.assert_only_the_truth_arrives();
}

fn two_threads_writing_at_once_deliver_only_whole_and_true_messages(bus: &Bus) {
    let mut scene = Scene::new(bus);
    let (honest, hand) = (scene.honest(), scene.hand.clone());
    let payload = |serial: u32| Value::pattern(serial as usize * 997 % 20_000);
    let write = |serials: std::ops::Range<u32>| {
        let taken = serials.filter(|&serial| {
            let message = honest.clone().serial(serial).arg(payload(serial));
            match serial % 4 {
                0 => assert!(!hand.offer(&message.with(field::SENDER, DRIVER).encode())),
                1 => assert_eq!(hand.write(&hand.trailer()).unwrap_or(0), 0),
                _ => return hand.offer(&message.encode()),
            }
            false
        });
        taken.collect::<Vec<_>>()
    };
    let mut delivered = 0;
    for _ in 0..scaled(100, 5) {
        let taken = std::thread::scope(|scope| {
            [1..50, 50..100]
                .map(|serials| scope.spawn(|| write(serials)))
                .map(|thread| thread.join().unwrap())
        });
        let arrived = scene.witness.drain();
        for message in &arrived {
            assert_eq!(
                (message.sender(), &message.args[..]),
                (honest.sender(), &[payload(message.serial)][..])
            );
        }
        let (first, second): (Vec<_>, Vec<_>) =
            arrived.iter().map(|message| message.serial).partition(|&serial| serial < 50);
        assert_eq!([first, second], taken, "what arrived is what each thread was told had gone");
        delivered += arrived.len();
    }
    assert!(delivered > 0);
    scene.assert_only_the_truth_arrives();
}

/// `sendfile` lends the socket a file's pages, which the client can go on changing.
fn pages_that_change_during_the_write_deliver_only_true_messages(bus: &Bus) {
    let mut scene = Scene::new(bus);
    let truth = scene.with_trailer(&scene.honest());
    let lie =
        scene.with_trailer(&scene.honest().with(field::SENDER, &*scene.client.name().replace(":1", ":2")));
    let (file, done) = (file_with(""), AtomicBool::new(false));
    let put = |file: &File, bytes: &[u8]| file.write_all_at(bytes, 0).unwrap();
    let send = || _ = rustix::fs::sendfile(&scene.hand, &file, Some(&mut 0), truth.len());
    for _ in 0..scaled(20, 3) {
        put(&file, &truth);
        send();
        done.store(false, Ordering::Relaxed);
        std::thread::scope(|scope| {
            scope.spawn(|| {
                while !done.load(Ordering::Relaxed) {
                    put(&file, &truth);
                    put(&file, &lie);
                }
            });
            (0..40).for_each(|_| send());
            done.store(true, Ordering::Relaxed);
        });
        put(&file, &lie);
        for message in scene.witness.drain() {
            assert_eq!(message.sender(), scene.client.name());
        }
    }
    scene.assert_only_the_truth_arrives();
}
