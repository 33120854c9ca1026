//! A pool's name as `sender` or `destination` in a rule stands for every member, wherever rules are used.

use std::convert::Infallible;

use busway::tap::{MAX_KEPT, Tap};
use busway_tests::*;

use super::*;
use crate::denial::await_log;
use crate::feed_reader::Feed;
use crate::monitors::monitor;

const FROM_POOL: &str = "sender='com.example.Pool'";

pub fn register(suite: &mut Suite) {
    add!(suite, TARGETS, [a_match_rule_follows_the_members, a_feed_follows_the_members]);
    add!(suite, &[Target::Inline, Target::Mixed], [a_tap_follows_the_members]);
    suite.full_only(|suite| {
        add!(suite, TARGETS, [a_monitor_follows_the_members, a_monitor_sees_the_calls_to_every_member]);
        add!(suite, Target::BUSD, [a_feed_ends_if_a_pool_takes_its_rules_beyond_the_filter]);
    });
}

/// Members come and go, and after each change every client emits a signal. Once the bus has dealt with
/// one, `heard` tells whether an onlooker got it.
fn assert_follows(bus: &Bus, [first, second, third]: &mut [Client; 3], mut heard: impl FnMut() -> bool) {
    let mut check = |clients: [&mut Client; 3], expected: [bool; 3]| {
        let emit = |client: &mut Client| {
            client.send(Message::signal("Tick"));
            client.drain();
            heard()
        };
        assert_eq!(clients.map(emit), expected);
    };
    check([first, second, third], [true, true, false]);
    third.own(POOL);
    check([first, second, third], [true, true, true]);
    second.release_name(POOL);
    check([first, second, third], [true, false, true]);
    first.release_name(POOL);
    check([first, second, third], [false, false, true]);
    assert_eq!(member_names(bus), [third.name()]);
}

/// Two members, and one that is yet to join.
fn cast(bus: &Bus) -> [Client; 3] {
    [join(bus.client()), join(bus.client()), bus.client()]
}

/// Whether these are the one signal of [`assert_follows`], or nothing.
#[track_caller]
fn is_tick(members: &[String]) -> bool {
    assert!(members.is_empty() || members == ["Tick"], "{members:?}");
    !members.is_empty()
}

fn a_match_rule_follows_the_members(target: Target) {
    let bus = start(target);
    let (mut cast, mut listener) = (cast(&bus), bus.client());
    listener.add_match(FROM_POOL);
    for member in &mut cast[..2] {
        bus.expect_carried(1, || {
            member.send(Message::signal("Tick"));
            assert_eq!(listener.recv().sender(), member.name());
        });
    }
    let list = Message::driver("ListRules").interface("org.busway.Inspect1").arg(&*listener.name()).arg("");
    let row = bus.ask(list).value().items()[0].items()[0].items().to_vec();
    assert!(row[3].number() >= 2 && (target != Target::Inline || row[4].text() == "held"), "{row:?}");
    assert_follows(&bus, &mut cast, || is_tick(&told(&mut listener)));

    cast[0].own(POOL);
    listener.remove_match(FROM_POOL);
    for member in &mut cast {
        member.send(Message::signal("Tick"));
        assert!(listener.received_from(member).is_empty());
    }
}

fn a_feed_follows_the_members(target: Target) {
    let bus = start(target);
    let (mut cast, mut subscriber) = (cast(&bus), bus.client());
    let feed = Feed::open(&mut subscriber, &[FROM_POOL]);
    assert_eq!(bus.totals("Feeds")["filtered"], u64::from(target.is_accelerated()));
    assert_follows(&bus, &mut cast, || is_tick(&feed.after(&mut subscriber)));
}

fn a_tap_follows_the_members(target: Target) {
    let bus = start(target);
    let mut cast = cast(&bus);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let connection = runtime.block_on(busway::connect(bus.address())).unwrap();
    let rule = format!("{FROM_POOL},type='signal'");
    let mut tap = runtime.block_on(Tap::open(&connection, &[&rule], MAX_KEPT)).unwrap();
    let mut inline = 0;
    assert_follows(&bus, &mut cast, || {
        let mut members = Vec::new();
        let Ok(()) = tap.drain(|record| {
            inline += usize::from(record.is_inline);
            members.push(Message::decode(record.bytes).member().into());
            Ok::<_, Infallible>(())
        });
        is_tick(&members)
    });
    assert!(inline > 0, "the router recorded none of them");
}

/// What a monitor with a rule for `End` has seen of other members, by now.
fn seen(monitor: &mut Client, marker: &mut Client) -> Vec<String> {
    marker.send(Message::signal("End"));
    let messages = std::iter::repeat_with(|| monitor.recv()).filter(|message| message.sender() != DRIVER);
    messages.map(|message| message.member().into()).take_while(|member| member != "End").collect()
}

fn a_monitor_follows_the_members(target: Target) {
    let bus = start(target);
    let (mut cast, mut marker) = (cast(&bus), bus.client());
    let mut monitor = monitor(&bus, &[&format!("{FROM_POOL},type='signal'"), "member='End'"]);
    assert_follows(&bus, &mut cast, || is_tick(&seen(&mut monitor, &mut marker)));
}

fn a_monitor_sees_the_calls_to_every_member(target: Target) {
    let bus = start(target);
    let (mut members, mut caller) = (members::<2>(&bus), bus.client());
    let mut monitor = monitor(&bus, &[&format!("destination='{POOL}'"), "member='End'"]);
    let chosen = [(); 2].map(|()| served_by(&mut caller, &mut members, work()));
    assert_ne!(chosen[0], chosen[1]);
    assert_eq!(seen(&mut monitor, &mut caller), ["Work", "Work"]);
}

/// A feed without the filter has no such bound.
fn a_feed_ends_if_a_pool_takes_its_rules_beyond_the_filter(target: Target) {
    let bus = start(target);
    let ([_first], mut subscriber) = (members(&bus), bus.client());
    let long = (0..10).map(|number| format!("{FROM_POOL},arg0='{number:900}'"));
    let rules: Vec<_> = long.chain([FROM_POOL.into()]).collect();
    let large = Feed::open(&mut subscriber, &rules.iter().map(String::as_str).collect::<Vec<_>>());
    let small = Feed::open(&mut subscriber, &[FROM_POOL]);

    let [mut second] = members(&bus);
    second.send(Message::signal("Tick"));
    assert_eq!(small.after(&mut second), ["Tick"]);
    assert_eq!(large.after(&mut second), [if target.is_accelerated() { "end 0" } else { "Tick" }]);
    if target.is_accelerated() {
        await_log(&bus, "a pool among their senders has too many members");
    }
    assert_eq!(large.close(&mut subscriber), "");
    assert_eq!(bus.totals("Feeds")["open"], 1);
}
