//! Broadcasts with several recipients: those that the router carries, and those that it leaves to the daemon.

mod repair;
mod shortage;

use busway_shared::lane::{FLOOD, Recipients};
use busway_shared::wire::{MAX_WRITE, TRAILER_LEN};
use busway_tests::*;

use crate::policy::{default_policy, enforce};

const RULE: &str = "member='News'";

pub fn register(suite: &mut Suite) {
    add!(
        suite,
        Target::ALL,
        [
            a_broadcast_reaches_two_four_ten_and_the_most_recipients,
            every_copy_is_whole_at_any_length,
            every_copy_is_whole_however_many_share_a_page,
            a_listener_gets_one_copy_however_many_of_its_rules_match,
            a_sender_that_listens_gets_its_own_broadcast,
            one_recipient_too_many_leaves_it_to_the_daemon,
            a_recipient_without_a_lane_leaves_it_to_the_daemon,
            a_listener_that_the_policy_denies_is_the_only_one_to_miss_it,
            a_listener_that_does_not_read_delays_nobody_and_misses_nothing,
            a_flood_is_the_daemons_once_most_listeners_are_behind,
            a_listener_that_leaves_fails_no_broadcast,
        ]
    );
    add!(suite, Target::INLINE, [the_daemon_sleeps_through_multicasts]);
    repair::register(suite);
    shortage::register(suite);
}

fn news() -> Message {
    Message::signal("News")
}

fn listener(mut client: Client) -> Client {
    client.add_match(RULE);
    client
}

fn listeners(bus: &Bus, count: usize) -> Vec<Client> {
    (0..count).map(|_| listener(bus.client())).collect()
}

#[track_caller]
fn assert_next_is(listener: &mut Client, sender: &str, sent: &Message) {
    let got = listener.recv();
    assert_eq!((got.sender(), got.serial, got.big_endian), (sender, sent.serial, sent.big_endian));
    assert!(got.args == sent.args, "{} got another body than that of #{}", listener.name(), sent.serial);
}

/// Sends a broadcast, which must be the next message of each of these.
#[track_caller]
fn publish(sender: &mut Client, listeners: &mut [Client], signal: Message) -> Message {
    let signal = sender.number(signal);
    end_flood();
    sender.send(signal.clone());
    listeners.iter_mut().for_each(|listener| assert_next_is(listener, &sender.name(), &signal));
    signal
}

/// Shows that the router gives an exchange's one broadcast to so many recipients.
#[track_caller]
fn expect_multicast(bus: &Bus, recipients: usize, mut exchange: impl FnMut()) {
    if bus.target() != Target::Inline {
        return exchange();
    }
    let before = bus.totals("Multicast");
    bus.expect_carried(1, exchange);
    let after = bus.totals("Multicast");
    let gains = ["broadcasts", "deliveries", "repaired"].map(|key| after[key] - before[key]);
    assert_eq!(gains, [1, recipients as u64, 0]);
}

#[track_caller]
fn assert_multicast(bus: &Bus, sender: &mut Client, listeners: &mut [Client], signal: &Message) {
    expect_multicast(bus, listeners.len(), || drop(publish(sender, listeners, signal.clone())));
}

#[track_caller]
fn assert_nothing_more(sender: &mut Client, listeners: &mut [Client]) {
    for listener in listeners {
        let more = listener.received_from(sender);
        assert!(more.is_empty(), "{} also got {more:?}", listener.name());
    }
}

fn a_broadcast_reaches_two_four_ten_and_the_most_recipients(bus: &Bus) {
    let (mut sender, mut bystander, mut all) = (bus.client(), [bus.client()], Vec::new());
    for count in [2, 4, 10, Recipients::CAPACITY] {
        all.extend(listeners(bus, count.saturating_sub(all.len())));
        assert_multicast(bus, &mut sender, &mut all, &news().arg("text"));
    }
    assert_nothing_more(&mut sender, &mut all);
    assert_nothing_more(&mut sender, &mut bystander);
}

fn every_copy_is_whole_at_any_length(bus: &Bus) {
    let (mut sender, mut all) = (bus.client(), listeners(bus, 3));
    let signal = |len| news().arg(Value::pattern(len));
    let overhead = signal(0).with(field::SENDER, &*sender.name()).encode().len();
    let (page, longest) = (4096 - overhead, MAX_WRITE - TRAILER_LEN - overhead);
    // The router copies in strides of 32 bytes, and into whole pages.
    let short = (0..=33).step_by(scaled(1, 11));
    for len in [longest, longest - 1, page - 1, page, page + 1].into_iter().chain(short) {
        assert_multicast(bus, &mut sender, &mut all, &signal(len).big_endian(len % 3 == 0));
    }
    publish(&mut sender, &mut all, signal(longest + 1));
    assert_nothing_more(&mut sender, &mut all);
}

fn every_copy_is_whole_however_many_share_a_page(bus: &Bus) {
    let (mut sender, mut all) = (bus.client(), listeners(bus, 8));
    let overhead = news().arg(Value::pattern(0)).with(field::SENDER, &*sender.name()).encode().len();
    for sharing in [2, 3, 4, 7, 8] {
        let fitting = (4096 - TRAILER_LEN) / sharing - overhead;
        for len in [fitting - 3, fitting, fitting + 1] {
            assert_multicast(bus, &mut sender, &mut all, &news().arg(Value::pattern(len)));
        }
    }
    assert_nothing_more(&mut sender, &mut all);
}

fn a_listener_gets_one_copy_however_many_of_its_rules_match(bus: &Bus) {
    let (mut sender, mut all) = (bus.client(), listeners(bus, 2));
    for listener in &mut all {
        listener.add_match(&format!("sender='{}'", sender.name()));
        listener.add_match(&format!("path='{PATH}'"));
    }
    assert_multicast(bus, &mut sender, &mut all, &news());
    assert_nothing_more(&mut sender, &mut all);
}

/// The last recipient gets the original and the others a copy, so the sender takes each place.
fn a_sender_that_listens_gets_its_own_broadcast(bus: &Bus) {
    let mut all = listeners(bus, 3);
    for _ in 0..all.len() {
        all.rotate_left(1);
        let (sender, others) = all.split_first_mut().unwrap();
        expect_multicast(bus, 3, || {
            let signal = publish(sender, others, news().arg("mine"));
            assert_next_is(sender, &sender.name(), &signal);
        });
    }
    assert!(all.iter_mut().all(|listener| listener.drain().is_empty()));
}

/// The last of these keeps a broadcast from the router for this reason, until it leaves.
#[track_caller]
fn assert_declined_for_the_last(bus: &Bus, mut all: Vec<Client>, reason: &str) {
    let mut sender = bus.client();
    bus.expect_declined(reason, || drop(publish(&mut sender, &mut all, news())));
    assert_nothing_more(&mut sender, &mut all);
    bus.disconnect(all.pop().unwrap());
    assert_multicast(bus, &mut sender, &mut all, &news());
}

fn one_recipient_too_many_leaves_it_to_the_daemon(bus: &Bus) {
    assert_declined_for_the_last(bus, listeners(bus, Recipients::CAPACITY + 1), "recipients");
}

fn a_recipient_without_a_lane_leaves_it_to_the_daemon(bus: &Bus) {
    let mut all = listeners(bus, 2);
    all.push(listener(bus.client_via(Via::Unix)));
    assert_declined_for_the_last(bus, all, "destination");
}

fn a_listener_that_the_policy_denies_is_the_only_one_to_miss_it(bus: &Bus) {
    let (mut sender, mut all) = (bus.client(), listeners(bus, 3));
    let rule =
        r#"<deny send_destination="com.example.Deaf" send_interface="com.example.Test" send_member="News"/>"#;
    enforce(bus, &default_policy(rule));
    for _ in 0..all.len() {
        all.rotate_left(1);
        all[0].own("com.example.Deaf");
        // The daemon lets the router have what it has allowed, but never the rest.
        for _ in 0..3 {
            bus.expect_declined("policy", || drop(publish(&mut sender, &mut all[1..], news())));
        }
        assert_nothing_more(&mut sender, &mut all);
        all[0].release_name("com.example.Deaf");
        all[0].drain();
        publish(&mut sender, &mut all, news());
        assert_multicast(bus, &mut sender, &mut all, &news());
    }
}

fn a_listener_that_does_not_read_delays_nobody_and_misses_nothing(bus: &Bus) {
    let (mut sender, mut all, mut unread) = (bus.client(), listeners(bus, 3), Vec::new());
    let mut next = || unread.push(publish(&mut sender, &mut all[1..], news().arg(Value::pattern(3000))));
    for _ in 0..FLOOD + 2 {
        expect_multicast(bus, 3, &mut next);
    }
    // More than the widest window. The daemon then holds the listener, and keeps the rest for it.
    (0..130).for_each(|_| next());
    bus.expect_declined("held", next);

    unread.iter().for_each(|signal| assert_next_is(&mut all[0], &sender.name(), signal));
    assert_nothing_more(&mut sender, &mut all);
    assert_multicast(bus, &mut sender, &mut all, &news());
}

fn a_flood_is_the_daemons_once_most_listeners_are_behind(bus: &Bus) {
    let (mut sender, mut all, mut unread) = (bus.client(), listeners(bus, 3), Vec::new());
    let mut next = || unread.push(publish(&mut sender, &mut all[2..], news()));
    expect_multicast(bus, 3, &mut next);
    (1..FLOOD).for_each(|_| next());
    bus.expect_declined("flood", next);

    for listener in &mut all[..2] {
        unread.iter().for_each(|signal| assert_next_is(listener, &sender.name(), signal));
    }
    assert_multicast(bus, &mut sender, &mut all, &news());
}

fn a_listener_that_leaves_fails_no_broadcast(bus: &Bus) {
    let (mut sender, mut staying) = (bus.client(), listeners(bus, 2));
    for _ in 0..scaled(40, 4) {
        let leaver = listener(bus.client());
        let name = leaver.name();
        expect_multicast(bus, 3, || drop(publish(&mut sender, &mut staying, news())));
        std::thread::scope(|scope| {
            scope.spawn(|| drop(leaver));
            (0..5).for_each(|_| drop(publish(&mut sender, &mut staying, news())));
        });
        bus.await_gone(&name);
    }
    assert!(sender.drain().is_empty());
    assert_multicast(bus, &mut sender, &mut staying, &news());
    assert_nothing_more(&mut sender, &mut staying);
}

fn the_daemon_sleeps_through_multicasts(bus: &Bus) {
    let (mut sender, mut all) = (bus.client(), listeners(bus, 4));
    let switches = || {
        let status = status_of(bus.pid());
        status.split_once("voluntary_ctxt_switches").expect("the bus's status").1.to_owned()
    };
    let before = bus.totals("Multicast")["broadcasts"];
    // At first it may still be busy with the newcomers.
    eventually("twenty broadcasts in a row leave the daemon asleep", || {
        let before = switches();
        (0..20).for_each(|_| drop(publish(&mut sender, &mut all, news())));
        status_of(bus.pid()).contains("\nState:\tS") && switches() == before
    });
    assert!(bus.totals("Multicast")["broadcasts"] >= before + 20);
}
