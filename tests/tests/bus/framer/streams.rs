//! However a stream is cut, begun or ended, its messages arrive whole and in order.

use std::io::Write;
use std::net::Shutdown;
use std::ops::Range;
use std::time::Duration;

use busway_shared::mailbox::{CAPACITY, MAILBOXES};
use busway_tests::*;
use rustix::net::{SendFlags, sockopt};
use rustix::process::Signal;

use super::rig::{RECEIVE_BUFFER, Rig, assert_receives, handshake, subscriber, unwanted, wanted};
use super::{Story, stories};

pub const STORIES: &[Story] = stories! {
    Target::BUSES => [
        a_message_that_trickles_in_over_50_segments_wakes_the_daemon_once,
        a_length_past_the_limit_ends_the_connection_before_the_body,
        messages_above_the_receive_buffer_arrive_whole_and_in_order,
        a_stream_may_be_cut_at_every_byte,
        a_handshake_may_come_with_the_first_messages_and_be_cut_at_every_byte,
        a_fast_sender_is_held_back_while_the_bus_is_stopped,
        a_fast_sender_is_held_back_while_its_recipient_does_not_read,
        a_flood_in_random_pieces_arrives_whole_and_in_order,
        a_long_message_behind_dropped_signals_is_noticed,
        urgent_data_is_skipped_or_ends_the_connection,
    ],
    // dbus-daemon sometimes loses what a client wrote last.
    Target::BUSD => [what_a_peer_writes_just_before_it_closes_arrives],
};

/// What is too slow for an emulated machine.
pub fn register(suite: &mut Suite) {
    add!(suite, Target::INLINE, [peers_beyond_the_mailboxes_are_served_and_get_one_when_it_is_free]);
}

/// A wanted signal of exactly this length.
fn of_length(number: u32, len: usize) -> Message {
    let padded = |count| wanted(number).arg(Value::pattern(count));
    padded(len - padded(0).serial(1).encode().len())
}

fn a_message_that_trickles_in_over_50_segments_wakes_the_daemon_once(rig: &Rig) {
    let mut subscriber = subscriber(rig);
    // Segments that cut the fixed header, and ones that fill an Ethernet frame.
    for (family, big_endian, segment) in [(0, false, 5), (1, true, 5), (0, false, 1400)] {
        let mut remote = rig.greet(rig.dial(family));
        let message = of_length(1, 50 * segment).big_endian(big_endian);
        let bytes = remote.encode([message.clone()]);
        rig.expect(&[("framed", 1), ("reads", 1)], || {
            rig.expect_wakeups(1, || {
                for piece in bytes.chunks(segment) {
                    remote.put(piece);
                    // Time for a bus that would be woken to fall asleep again.
                    std::thread::sleep(Duration::from_millis(1));
                }
                assert_receives(&mut subscriber, &message);
            });
        });
        rig.bus.disconnect(remote.into_client());
    }
}

fn a_length_past_the_limit_ends_the_connection_before_the_body(rig: &Rig) {
    rig.bus.reconfigure(&limit("max_message_size", 4096));
    let mut subscriber = subscriber(rig);
    for big_endian in [false, true] {
        let mut remote = rig.remote();
        let longest = of_length(1, 4096).big_endian(big_endian);
        let bytes = remote.encode([longest.clone(), of_length(2, 4097).big_endian(big_endian)]);
        rig.expect(&[("framed", 1), ("refused", 1)], || {
            remote.put(&bytes[..4096]);
            assert_receives(&mut subscriber, &longest);
            remote.put(&bytes[4096..4096 + 16]);
            assert!(remote.until_closed().is_empty());
        });
    }
    assert!(rig.bus.target() == Target::Reference || rig.bus.log().contains("4097 bytes"));
}

fn messages_above_the_receive_buffer_arrive_whole_and_in_order(rig: &Rig) {
    let max = scaled(32, 2) * RECEIVE_BUFFER;
    rig.bus.reconfigure(&limit("max_message_size", max as u64));
    let (mut subscriber, mut remote) = (subscriber(rig), rig.remote());
    for (len, bypassed) in [(CAPACITY, 0), (CAPACITY + 1, 1), (max, 1)] {
        let message = of_length(1, len);
        rig.expect(&[("framed", 1 - bypassed), ("bypassed", bypassed)], || {
            remote.send(message.clone());
            assert_receives(&mut subscriber, &message);
        });
        remote.sync();
    }

    let lengths = [200, 300_000, 200, CAPACITY - 8, CAPACITY, 200];
    let messages: Vec<_> = (0..).zip(lengths).map(|(number, len)| of_length(number, len)).collect();
    let bytes = remote.encode(messages.clone());
    remote.put(&bytes);
    messages.iter().for_each(|message| assert_receives(&mut subscriber, message));
    remote.sync();
    rig.expect(&[("dropped", 1), ("reads", 0)], || remote.send(unwanted()));
}

fn a_stream_may_be_cut_at_every_byte(rig: &Rig) {
    let (mut subscriber, mut remote) = (subscriber(rig), rig.remote());
    let (little, big) = (wanted(1), wanted(2).big_endian(true));
    let bytes = remote.encode([unwanted(), little.clone(), big.clone()]);
    let cuts: Vec<_> = (1..bytes.len()).step_by(scaled(1, 7)).collect();
    let rounds = cuts.len() as u64 + 1;
    let mut exchange = |pieces: &mut dyn Iterator<Item = &[u8]>| {
        pieces.for_each(|piece| remote.put(piece));
        assert_receives(&mut subscriber, &little);
        assert_receives(&mut subscriber, &big);
    };
    rig.expect(&[("framed", 3 * rounds), ("dropped", rounds), ("bypassed", 0)], || {
        for cut in cuts {
            exchange(&mut [&bytes[..cut], &bytes[cut..]].into_iter().inspect(|_| rig.settle()));
        }
        exchange(&mut bytes.chunks(1));
    });
}

fn a_handshake_may_come_with_the_first_messages_and_be_cut_at_every_byte(rig: &Rig) {
    let mut subscriber = subscriber(rig);
    let messages = [Message::driver("Hello").serial(1), unwanted().serial(2), wanted(1).serial(3)];
    let bytes = [handshake(), messages.iter().flat_map(Message::encode).collect()].concat();
    for cut in (0..bytes.len()).step_by(scaled(1, 41)) {
        let mut remote = rig.dial(0);
        remote.put(&bytes[..cut]);
        rig.settle();
        remote.put(&bytes[cut..]);
        assert!(remote.link().line().unwrap().starts_with("OK "));
        remote.welcome(1);
        assert_receives(&mut subscriber, &wanted(1));
        remote.sync();
        rig.expect(&[("framed", 1)], || remote.sync());
    }
}

fn what_a_peer_writes_just_before_it_closes_arrives(rig: &Rig) {
    let mut subscriber = subscriber(rig);
    subscriber.add_match("member='NameOwnerChanged',arg2=''");
    for (round, len) in
        [200, 200, 200, 20_000, 20_000, 20_000, 300_000].repeat(scaled(4, 1)).into_iter().enumerate()
    {
        let mut remote = rig.remote();
        let (name, messages) = (remote.name(), [wanted(1), of_length(2, len), wanted(3)]);
        let mut bytes = remote.encode(messages.iter().flat_map(|message| [message.clone(), unwanted()]));
        bytes.extend_from_slice(&wanted(4).serial(99).encode()[..round * 3]);
        // Then the bus learns of the end and of the messages at once. What fits in the window needs no reader.
        let is_stopped = round % 2 == 0 && len < CAPACITY;
        if is_stopped {
            rig.bus.signal(Signal::STOP);
        }
        remote.put(&bytes);
        match round % 3 {
            0 => remote.socket.shutdown(Shutdown::Write).unwrap(),
            // A reset discards what has yet to be sent, so only one segment goes before it.
            1 if len == 200 => sockopt::set_socket_linger(&remote.socket, Some(Duration::ZERO)).unwrap(),
            _ => {}
        }
        let _half_open = (round % 3 == 0).then_some(remote);
        rig.bus.signal(Signal::CONT);
        messages.iter().for_each(|message| assert_receives(&mut subscriber, message));
        assert_eq!(subscriber.recv().args[0].text(), name);
    }
    assert!(rig.totals().is_none_or(|totals| totals["framed"] >= 36 && totals["peers"] == 0));
}

/// Floods the bus until a write gets nowhere, which must be within `bounds`. After `resume` all must arrive.
fn assert_held_back(rig: &Rig, bounds: Range<usize>, pause: impl FnOnce(), resume: impl FnOnce()) {
    const LEN: usize = 8000;
    let (mut subscriber, mut remote) = (subscriber(rig), rig.remote());
    let messages: Vec<_> = (0..).map(|number| of_length(number, LEN)).take(bounds.end / LEN + 1).collect();
    let bytes = remote.encode(messages.clone());
    sockopt::set_socket_send_buffer_size(&remote.socket, 16 << 10).unwrap();
    // A slow machine can only make it give up earlier.
    remote.socket.set_write_timeout(Some(Duration::from_millis(200))).unwrap();
    pause();
    let mut taken = 0;
    eventually("the bus has taken what it has room for", || {
        while let Ok(count @ 1..) = remote.socket.write(&bytes[taken..]) {
            taken += count;
        }
        taken >= bounds.start
    });
    resume();
    assert!(taken < bounds.end, "{taken} bytes were taken that nobody read");

    remote.socket.set_write_timeout(Some(deadline())).unwrap();
    let socket = &remote.socket;
    std::thread::scope(|scope| {
        scope.spawn(|| { socket }.write_all(&bytes[taken..]).unwrap());
        messages.iter().for_each(|message| assert_receives(&mut subscriber, message));
    });
}

fn a_fast_sender_is_held_back_while_the_bus_is_stopped(rig: &Rig) {
    let before = rig.totals();
    // The sender's own buffer holds some too. Beyond the least, the mailbox has overflowed.
    let least = if before.is_some() { CAPACITY + (40 << 10) } else { 0 };
    let bounds = least..2 * CAPACITY + RECEIVE_BUFFER;
    assert_held_back(rig, bounds, || rig.bus.signal(Signal::STOP), || rig.bus.signal(Signal::CONT));
    assert!(before.is_none_or(|before| rig.totals().unwrap()["bypassed"] > before["bypassed"]));
}

fn a_fast_sender_is_held_back_while_its_recipient_does_not_read(rig: &Rig) {
    rig.bus.reconfigure(&limit("max_incoming_bytes", 50_000));
    // The recipient's socket and the bus's queue for it hold some too.
    let socket: usize =
        std::fs::read_to_string("/proc/sys/net/core/wmem_default").unwrap().trim().parse().unwrap();
    assert_held_back(rig, 0..4 * CAPACITY + RECEIVE_BUFFER + socket, || {}, || {});
}

/// The parser steps aside and comes back all the time, and the daemon's answers keep the socket locked.
fn a_flood_in_random_pieces_arrives_whole_and_in_order(rig: &Rig) {
    let (mut subscriber, mut remote) = (subscriber(rig), rig.remote());
    let mut random = fastrand::Rng::with_seed(5);
    let messages: Vec<_> = (0..scaled(6000, 300))
        .map(|number| match random.u8(..100) {
            0 => of_length(number, random.usize(200..2 * CAPACITY)),
            1..10 => Message::driver("GetId"),
            10..50 => wanted(number).big_endian(random.bool()),
            _ => unwanted().big_endian(random.bool()),
        })
        .collect();
    let bytes = remote.encode(messages.clone());
    let mut rest = &bytes[..];
    while !rest.is_empty() {
        let most = 1 << random.u8(..15);
        remote.put(rest.split_off(..random.usize(1..=most).min(rest.len())).unwrap());
    }
    let named = |member| messages.iter().filter(move |message| message.member() == member);
    named("Wanted").for_each(|message| assert_receives(&mut subscriber, message));
    assert_eq!(remote.drain().len(), named("GetId").count());
    assert!(subscriber.drain().is_empty());
    assert!(rig.totals().is_none_or(|totals| totals["framed"] > 0 && totals["bypassed"] > 0));
}

/// No bell rings for it, and the socket may look empty at the moment when the parser steps aside.
fn a_long_message_behind_dropped_signals_is_noticed(rig: &Rig) {
    let (mut subscriber, mut remote) = (subscriber(rig), rig.remote());
    let long = of_length(1, CAPACITY + 1);
    let bytes = remote.encode([unwanted(), unwanted(), long.clone()]);
    for _ in 0..scaled(30, 2) {
        rig.expect(&[("dropped", 2), ("bypassed", 1)], || {
            remote.put(&bytes);
            assert_receives(&mut subscriber, &long);
        });
        remote.sync();
    }
}

/// The kernel parses nothing beyond it, and without a parser it cuts a read short.
fn urgent_data_is_skipped_or_ends_the_connection(rig: &Rig) {
    let (mut subscriber, is_framed) = (subscriber(rig), rig.totals().is_some());
    // Between two messages, and inside one.
    for into_second in [0, 40] {
        let mut remote = rig.remote();
        let (first, second) = (remote.encode([wanted(1)]), remote.encode([wanted(2)]));
        // The bus finds all of it at once, and no later segment wakes it.
        rig.bus.signal(Signal::STOP);
        remote.put(&first);
        let urgent = [&second[..into_second], b"!"].concat();
        rustix::net::send(&remote.socket, &urgent, SendFlags::OOB).unwrap();
        remote.put(&second[into_second..]);
        rig.bus.signal(Signal::CONT);
        assert_receives(&mut subscriber, &wanted(1));
        if is_framed {
            assert!(remote.until_closed().is_empty());
        } else {
            assert_receives(&mut subscriber, &wanted(2));
        }
    }
    assert!(!is_framed || rig.bus.log().contains("urgent data") || rig.bus.has_rationed_its_log());
}

fn peers_beyond_the_mailboxes_are_served_and_get_one_when_it_is_free(target: Target) {
    let rig = Rig::start(target);
    let mut remotes: Vec<_> = (0..MAILBOXES).map(|_| rig.remote()).collect();
    let mut last = rig.remote();
    rig.expect(&[("framed", 1)], || last.round_trip(&mut remotes[0]));

    // What it leaves in its mailbox is no part of the next peer's stream.
    let leaver = remotes.remove(0);
    leaver.put(&wanted(1).serial(9).encode()[..40]);
    rig.bus.disconnect(leaver.into_client());
    last.sync();
    rig.expect(&[("framed", 2)], || last.round_trip(&mut remotes[0]));
}
