//! The quotas on what waits in the bus: who pays, and that nobody can take the others' share.

use std::io::Write;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering};

use busway_tests::*;
use serde_json::Value as Json;

use super::{assert_refused, busdctl, charges, held, own_uid, share, start};
use crate::denial::{Bystanders, await_log};
use crate::descriptors::file_with;

const QUOTA: u64 = 8_000_000;

pub fn register(suite: &mut Suite) {
    add!(
        suite,
        Target::BUSD,
        [
            a_sender_pays_for_what_it_addresses_and_a_recipient_for_what_it_asked_for,
            a_stalled_subscriber_leaves_its_users_other_peers_their_share,
            a_flooder_is_refused_while_others_still_reach_its_victim,
            a_flooder_is_slowed_before_its_victim_misses_a_signal,
            a_slow_listener_does_not_slow_a_sender_whose_other_listener_keeps_up,
            beside_a_flooder_and_a_stalled_reader_a_third_client_is_always_answered,
            descriptors_for_stalled_readers_leave_room_for_a_healthy_one,
            unfinished_messages_cannot_outgrow_their_quota,
        ]
    );
    add!(suite, Target::DAEMON, [a_caller_that_reads_no_answers_is_the_one_disconnected]);
}

/// The narrowest windows keep the floods short.
fn start_with_little_room(target: Target) -> Bus {
    start(target, &format!("[quota.default]\nbytes = {QUOTA}\ndescriptors = 80\nwindow_bytes = 2_000_000\n"))
}

fn bulky(message: Message) -> Message {
    message.arg(Value::pattern(30_000))
}

fn refusals(bus: &Bus, client: &Client) -> u64 {
    charges(bus, &client.name())[2].number()
}

/// Sends until the bus stops one of the messages. Returns how many it took, and the error if the sender got one.
fn flood(bus: &Bus, sender: &mut Client, message: &Message) -> (usize, Option<Message>) {
    let earlier = refusals(bus, sender);
    for taken in 0..1000 {
        sender.send(message.clone());
        let mut errors = sender.drain();
        if refusals(bus, sender) > earlier {
            return (taken, errors.pop());
        }
    }
    panic!("the bus takes any amount");
}

fn a_sender_pays_for_what_it_addresses_and_a_recipient_for_what_it_asked_for(target: Target) {
    let (user, bus) = (User::named("daemon"), start_with_little_room(target));
    let (mut sender, mut slow) = (bus.client(), user.act(|| bus.client()));
    slow.add_match("member='Broadcast'");
    (0..40).for_each(|_| _ = slow.send(Message::call(&sender.name(), "Ask")));
    let replies: Vec<_> = (0..40).map(|_| bulky(sender.recv().reply())).collect();
    let [addressed, broadcast] =
        [Message::signal("Addressed").to(&slow.name()), Message::signal("Broadcast")];
    for (messages, payer) in [(vec![bulky(addressed); 40], 0), (vec![bulky(broadcast); 40], 1), (replies, 1)]
    {
        messages.into_iter().for_each(|message| _ = sender.send(message));
        assert!(sender.drain().is_empty());
        let paid = [own_uid(), user.uid].map(|uid| share(&bus, uid, "bytes")[0]);
        assert!(paid[payer] > 500_000 && paid[1 - payer] == 0, "{paid:?}");
        assert_eq!([&sender, &slow].map(|client| held(&bus, client, "bytes")), paid);
        assert_eq!(slow.drain().len(), 40);
        assert_eq!([own_uid(), user.uid].map(|uid| share(&bus, uid, "bytes")[0]), [0, 0]);
    }

    // Leaving is no way to a fresh quota.
    let mut visitor = user.act(|| bus.client());
    let (taken, error) = flood(&bus, &mut visitor, &bulky(Message::signal("Left").to(&sender.name())));
    assert_refused(&bus, &error.unwrap(), user.uid, "bytes");
    bus.disconnect(visitor);
    assert!(share(&bus, user.uid, "bytes")[0] > QUOTA / 8);
    assert_eq!(sender.drain().len(), taken);
}

fn a_stalled_subscriber_leaves_its_users_other_peers_their_share(target: Target) {
    let bus = start_with_little_room(target);
    let [mut stalled, mut slow] = bus.clients();
    let mut senders = bus.clients::<8>();
    stalled.add_match("member='Sensor'");
    for sender in &mut senders {
        flood(&bus, sender, &bulky(Message::signal("Sensor")));
        assert_eq!(held(&bus, sender, "bytes"), 0);
    }
    let bytes = held(&bus, &stalled, "bytes");
    assert!((QUOTA / 3..=QUOTA / 2 + 61_000).contains(&bytes), "{bytes}");
    await_log(&bus, &format!("to {}, ", stalled.name()));

    let shown: Json = serde_json::from_str(&run(busdctl(&bus).args(["quota", "--json"])).success()).unwrap();
    let (first, quota) = (&shown["peers"][0], &shown["users"][0]["quota"]["bytes"]);
    assert_eq!(
        [&first["connection"], &first["pid"]],
        [&Json::from(stalled.name()), &std::process::id().into()]
    );
    assert_eq!([&first["holds"]["bytes"], &quota["used"], &quota["max"]], [bytes, bytes, QUOTA]);
    let text = run(busdctl(&bus).args(["quota", &stalled.name()])).success();
    let rows: Vec<Vec<_>> = text.lines().map(|line| line.split_whitespace().collect()).collect();
    assert_eq!(rows[1][1..], ["bytes", &bytes.to_string(), &QUOTA.to_string()]);
    assert!(rows.last().is_some_and(|row| row[0] == stalled.name() && row.contains(&rows[1][2])), "{text}");

    // The same signals, to one that is only behind.
    slow.add_match("member='Sensor'");
    (0..20).for_each(|_| _ = senders[0].send(bulky(Message::signal("Sensor"))));
    senders[0].sync();
    assert_eq!(slow.drain().len(), 20);
    bus.expect_carried(2, || senders[0].round_trip(&mut slow));
    bus.disconnect(stalled);
    assert_eq!(share(&bus, own_uid(), "bytes")[0], 0);
}

fn a_flooder_is_refused_while_others_still_reach_its_victim(target: Target) {
    let bus = start_with_little_room(target);
    let [mut flooder, mut victim, mut third] = bus.clients();
    let (taken, error) = flood(&bus, &mut flooder, &bulky(Message::signal("Flood").to(&victim.name())));
    assert_refused(&bus, &error.unwrap(), own_uid(), "bytes");
    assert!(held(&bus, &flooder, "bytes") <= QUOTA / 5);

    let asked = victim.send(Message::call(&third.name(), "Echo").arg("still here"));
    third.echo();
    let serial = third.send(bulky(Message::call(&victim.name(), "Echo")));
    assert!(third.drain().is_empty());
    (0..taken).for_each(|_| assert_eq!(victim.recv().member(), "Flood"));
    assert_eq!(victim.recv().answers(), Some(asked));
    victim.echo();
    assert_eq!(third.answer(serial).sender(), victim.name());
}

fn a_flooder_is_slowed_before_its_victim_misses_a_signal(target: Target) {
    let bus = start(target, "[quota.default]\nbytes = 40_000_000\nwindow_bytes = 2_000_000\n");
    let [mut flooder, mut victim] = bus.clients();
    victim.add_match("member='Flood'");
    let mut unread = std::collections::VecDeque::new();
    // The victim reads two signals for every three.
    while charges(&bus, &flooder.name())[3].number() == 0 {
        assert_eq!(refusals(&bus, &flooder), 0, "it was never slowed");
        unread.extend((0..15).map(|_| flooder.send(bulky(Message::signal("Flood")))));
        flooder.sync();
        unread.drain(..10).for_each(|serial| assert_eq!(victim.recv().serial, serial));
    }
    await_log(&bus, &format!("slowing the messages from {}, ", flooder.name()));
    unread.into_iter().for_each(|serial| assert_eq!(victim.recv().serial, serial));
    bus.expect_carried(2, || flooder.round_trip(&mut victim));
}

fn a_slow_listener_does_not_slow_a_sender_whose_other_listener_keeps_up(target: Target) {
    let bus = start(target, "[quota.default]\nbytes = 20_000_000\nwindow_bytes = 2_000_000\n");
    let [mut sender, mut slow, mut quick] = bus.clients();
    [&mut slow, &mut quick].into_iter().for_each(|listener| listener.add_match("member='Flood'"));
    // The slow one reads one signal of three, until it has used up its share.
    while refusals(&bus, &sender) == 0 {
        for number in 0..30 {
            let serial = sender.send(bulky(Message::signal("Flood")));
            assert_eq!(quick.recv().serial, serial);
            if number % 3 == 0 {
                assert_eq!(slow.recv().member(), "Flood");
            }
        }
    }
    assert_eq!(charges(&bus, &sender.name())[3].number(), 0, "the sender was slowed");
    bus.expect_carried(2, || sender.round_trip(&mut quick));
}

fn beside_a_flooder_and_a_stalled_reader_a_third_client_is_always_answered(target: Target) {
    let bus = start_with_little_room(target);
    let ([mut flooder, mut stalled], mut third) = (bus.clients(), Bystanders::new(&bus));
    stalled.add_match("member='Flood'");
    let floods = [Message::signal("Flood"), Message::call(&stalled.name(), "Flood")].map(bulky);
    let (is_over, name) = (AtomicBool::new(false), flooder.name());
    std::thread::scope(|scope| {
        scope.spawn(|| {
            // It ends by itself if the test fails.
            for _ in (0..2000).take_while(|_| !is_over.load(Ordering::Relaxed)) {
                floods.iter().cycle().take(20).for_each(|message| _ = flooder.send(message.clone()));
                flooder.drain();
            }
        });
        // The first rounds come while the queue fills, and the last ones while the flood is refused.
        let mut rounds_when_full = 0;
        while rounds_when_full < 10 {
            third.caller.round_trip(&mut third.callee);
            let serial =
                third.caller.send(Message::call(&third.callee.name(), "Echo").arg(Value::pattern(300_000)));
            third.callee.echo();
            assert_eq!(third.caller.answer(serial).sender(), third.callee.name());
            third.caller.add_match("member='Other'");
            rounds_when_full += usize::from(charges(&bus, &name)[2].number() > 0);
        }
        is_over.store(true, Ordering::Relaxed);
    });
    third.assert_served();
    assert_eq!(refusals(&bus, &third.caller) + refusals(&bus, &third.callee), 0);
    assert!(stalled.drain().len() > 30);
}

fn descriptors_for_stalled_readers_leave_room_for_a_healthy_one(target: Target) {
    let bus = start_with_little_room(target);
    let [mut sender, mut healthy] = bus.clients();
    let mut stalled = bus.clients::<3>();
    let laden =
        |to: &Client| (0..4).fold(Message::signal("Laden").to(&to.name()), |it, _| it.fd(file_with("")));
    let taken = stalled.each_ref().map(|reader| {
        let (taken, error) = flood(&bus, &mut sender, &laden(reader));
        assert_refused(&bus, &error.unwrap(), own_uid(), "descriptors");
        sender.send(laden(&healthy));
        assert_eq!(healthy.recv().fds.len(), 4);
        taken
    });
    assert!((20..=70).contains(&held(&bus, &sender, "descriptors")));
    for (reader, count) in stalled.iter_mut().zip(taken) {
        (0..count).for_each(|_| assert_eq!(reader.recv().fds.len(), 4));
    }
    assert_eq!(share(&bus, own_uid(), "descriptors"), [0, 80]);
}

fn unfinished_messages_cannot_outgrow_their_quota(target: Target) {
    let bus = start(target, "[quota.default]\nunfinished_bytes = 4_000_000\n");
    let ([mut first, mut second], mut pair) = (bus.clients(), Bystanders::new(&bus));
    let long =
        Message::signal("Long").to(&pair.callee.name()).arg(Value::pattern(1_900_000)).serial(9).encode();
    let (start, rest) = long.split_at(1_800_000);
    // A library would collect the whole message first.
    let write = |client: &mut Client, bytes: &[u8]| {
        let mut socket = UnixStream::from(client.link().sockets()[0].try_clone_to_owned().unwrap());
        socket.set_nonblocking(false).unwrap();
        socket.set_write_timeout(Some(deadline())).unwrap();
        socket.write_all(bytes)
    };
    write(&mut first, start).unwrap();
    eventually("it is charged", || held(&bus, &first, "unfinished_bytes") == 1_800_000);
    let _ = write(&mut second, start);
    bus.await_gone(&second.name());
    await_log(&bus, "(unfinished_bytes=4000000); to raise it, set `unfinished_bytes`");
    pair.assert_served();
    write(&mut first, rest).unwrap();
    assert_eq!(pair.callee.recv().member(), "Long");
    assert_eq!(share(&bus, own_uid(), "unfinished_bytes")[0], 0);
}

fn a_caller_that_reads_no_answers_is_the_one_disconnected(target: Target) {
    let bus = start_with_little_room(target);
    let (mut deaf, mut pair) = (bus.client(), Bystanders::new(&bus));
    let call =
        Message::driver("Introspect").interface("org.freedesktop.DBus.Introspectable").serial(9).encode();
    // The answers would be several times the quota.
    let _ = deaf.link().write(&call.repeat(5000), &[]);
    await_log(&bus, &format!("disconnecting {}, ", deaf.name()));
    assert!(bus.log().contains("to raise it, set `bytes`"));
    bus.await_gone(&deaf.name());
    assert_eq!(share(&bus, own_uid(), "bytes")[0], 0);
    pair.assert_served();
}
