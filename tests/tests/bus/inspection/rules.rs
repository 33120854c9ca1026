//! ListRules: what the kernel holds, and hits.

use std::collections::{BTreeMap, HashSet};

use aya::maps::{HashMap, Map};
use busway_shared::lane::maps::{Rule, RuleKey};
use busway_tests::*;

use super::{become_monitor, inspect, lanes, list, over_tcp, pages, with_tcp};
use crate::cells::maps_of;
use crate::lane::Frozen;
use crate::policy::{default_policy, enforce};

pub fn register(suite: &mut Suite) {
    add!(
        suite,
        lanes(),
        [
            a_rule_says_whether_the_kernel_holds_it_and_why_not,
            each_message_counts_once_for_each_rule_whichever_lane_it_takes,
            hits_follow_a_rule_that_moves_and_do_not_pass_to_the_next,
            a_signal_that_the_policy_withholds_is_no_hit,
        ]
    );
    add!(suite, Target::INLINE, [a_signal_that_matches_more_rules_than_the_router_counts_goes_to_the_daemon]);
    suite.full_only(|suite| {
        add!(
            suite,
            Target::BUSD,
            [
                the_rules_of_watchers_have_hits_too,
                others_are_served_between_pages_that_were_asked_for_in_one_write,
                what_follows_a_page_keeps_its_order_and_outlives_its_sender,
            ]
        );
        add!(
            suite,
            Target::INLINE,
            [
                a_rule_that_differs_in_the_map_is_not_called_held,
                a_hundred_thousand_rules_are_read_back_in_small_pages
            ]
        );
    });
}

/// Each rule's count, hits and place in the kernel, by its text.
pub fn rules_of(bus: &Bus, peer: &str) -> BTreeMap<String, (u64, u64, String)> {
    let entry = |row: &Value| {
        let [connection, rule, count, hits, kernel] = row.items() else { panic!("{row:?}") };
        assert_eq!(connection.text(), peer);
        (rule.text().into(), (count.number(), hits.number(), kernel.text().into()))
    };
    list(bus, "ListRules", peer).iter().map(entry).collect()
}

fn hits<const N: usize>(bus: &Bus, client: &Client, rules: [&str; N]) -> [u64; N] {
    let all = rules_of(bus, &client.name());
    rules.map(|rule| all[rule].1)
}

/// Has a signal reach a listener, by the kernel on `inline`. Returns how many it took.
fn carry(bus: &Bus, sender: &mut Client, listener: &mut Client, signal: &Message) -> u64 {
    let mut sent = 0;
    bus.expect_carried(1, || {
        sender.send(signal.clone());
        assert_eq!(listener.recv().member(), signal.member());
        sent += 1;
    });
    sent
}

fn a_rule_says_whether_the_kernel_holds_it_and_why_not(bus: &Bus) {
    let (mut listener, plain) = (bus.client(), bus.client_via(Via::Unix));
    let long = format!("arg0='{}'", "x".repeat(500));
    let cases = [
        ("type='signal',member='One'".into(), "held"),
        (format!("sender='{}'", listener.name()), "held"),
        ("type='method_call'".into(), "unicast"),
        ("destination='com.example.Name'".into(), "unicast"),
        (format!("sender='{DRIVER}'"), "driver"),
        ("sender='com.example.Nobody'".into(), "no-owner"),
        (format!("sender='{}'", plain.name()), "sender-lane"),
        (long, "too-long"),
    ];
    cases.iter().for_each(|(rule, _)| listener.add_match(rule));
    listener.add_match("member=One,type=signal");
    let expected = cases.into_iter().enumerate().map(|(number, (rule, kernel))| {
        let kernel = if bus.target().is_accelerated() { kernel } else { "off" };
        (rule, (if number == 0 { 2 } else { 1 }, 0, kernel.into()))
    });
    assert_eq!(rules_of(bus, &listener.name()), expected.collect());
}

fn a_rule_that_differs_in_the_map_is_not_called_held(target: Target) {
    let bus = Bus::start(target);
    let mut listener = bus.client();
    listener.add_match("member='One'");
    let kernel = || rules_of(&bus, &listener.name())["member='One'"].2.clone();
    let map = maps_of(&bus).into_iter().find(|map| map.info().unwrap().name_as_str() == Some("RULES"));
    let mut map: HashMap<_, [u8; size_of::<RuleKey>()], [u8; size_of::<Rule>()]> =
        Map::HashMap(map.unwrap()).try_into().unwrap();
    let (key, rule) = map.iter().next().unwrap().unwrap();
    let mut other = rule;
    other[16] ^= 1;
    for (value, expected) in [(other, "differs"), (rule, "held")] {
        map.insert(key, value, 0).unwrap();
        assert_eq!(kernel(), expected);
    }
    map.remove(&key).unwrap();
    assert_eq!(kernel(), "differs");
}

fn each_message_counts_once_for_each_rule_whichever_lane_it_takes(bus: &Bus) {
    let [mut sender, mut listener, mut second] = bus.clients();
    let rules = ["member='Tick'", "interface='com.example.Test'", "member='Other'"];
    rules.iter().chain(&rules[..1]).for_each(|rule| listener.add_match(rule));
    let tick = Message::signal("Tick");
    let direct = tick.clone().to(&listener.name());
    let mut sent = carry(bus, &mut sender, &mut listener, &tick);
    // Neither a message to the listener itself, nor the one before it, counts again.
    carry(bus, &mut sender, &mut listener, &direct);
    assert_eq!(hits(bus, &listener, rules), [sent, sent, 0]);

    // A multicast counts for each recipient.
    second.add_match(rules[0]);
    let earlier = sent;
    bus.expect_carried(1, || {
        sender.send(tick.clone());
        assert_eq!([listener.recv().member(), second.recv().member()], ["Tick"; 2]);
        sent += 1;
    });
    carry(bus, &mut sender, &mut listener, &direct);
    assert_eq!(hits(bus, &listener, rules), [sent, sent, 0]);
    assert_eq!(hits(bus, &second, [rules[0]]), [sent - earlier]);

    // More than the window holds, so that the lanes take turns.
    second.remove_match(rules[0]);
    let flood = bus.measure(|| (0..300).for_each(|_| _ = sender.send(tick.clone())));
    assert_eq!(listener.received_from(&mut sender).len(), 300);
    assert!(bus.target() != Target::Inline || (1..300).contains(&flood.kernel), "{flood:?}");
    assert_eq!(hits(bus, &listener, rules), [sent + 300, sent + 300, 0]);
}

fn hits_follow_a_rule_that_moves_and_do_not_pass_to_the_next(bus: &Bus) {
    const NAME: &str = "com.example.Ticker";
    let [mut sender, mut listener, mut heir] = bus.clients();
    sender.own(NAME);
    // `argNpath` has no say in the bucket, so these share one.
    let rule = |path| format!("sender='{NAME}',arg0path='{path}'");
    let (first, last, next) = (rule("/a"), rule("/b"), rule("/c"));
    [&first, &last].iter().for_each(|rule| listener.add_match(rule));
    carry(bus, &mut sender, &mut listener, &Message::signal("Tick").arg("/a"));
    let tick = Message::signal("Tick").arg("/b");
    let mut sent = carry(bus, &mut sender, &mut listener, &tick);

    listener.remove_match(&first);
    listener.add_match(&next);
    sent += carry(bus, &mut sender, &mut listener, &tick);
    assert_eq!(hits(bus, &listener, [&last, &next]), [sent, 0]);

    sender.release_name(NAME);
    assert_eq!(hits(bus, &listener, [&last]), [sent]);
    heir.own(NAME);
    sent += carry(bus, &mut heir, &mut listener, &tick);
    assert_eq!(hits(bus, &listener, [&last, &next]), [sent, 0]);
}

/// A count would let the listener guess at what it may not read.
fn a_signal_that_the_policy_withholds_is_no_hit(bus: &Bus) {
    let [mut sender, mut listener] = bus.clients();
    enforce(bus, &default_policy(r#"<deny receive_interface="com.example.Test" receive_member="Secret"/>"#));
    listener.add_match("arg0='guess'");
    for member in ["Secret", "Open", "Secret", "Open"] {
        sender.send(Message::signal(member).arg("guess"));
        sender.sync();
    }
    assert_eq!(listener.received_from(&mut sender).len(), 2);
    assert_eq!(hits(bus, &listener, ["arg0='guess'"]), [2]);
}

fn a_signal_that_matches_more_rules_than_the_router_counts_goes_to_the_daemon(bus: &Bus) {
    let [mut sender, mut listener] = bus.clients();
    let rule = |depth| format!("arg0path='/{}'", "a/".repeat(depth));
    let tick = Message::signal("Tick").arg(&*format!("/{}", "a/".repeat(70)));
    (0..64).for_each(|depth| listener.add_match(&rule(depth)));
    let (inline, mut declined) = (carry(bus, &mut sender, &mut listener, &tick), 0);
    listener.add_match(&rule(64));
    bus.expect_declined("budget", || {
        sender.send(tick.clone());
        listener.recv();
        declined += 1;
    });
    let all = rules_of(bus, &listener.name());
    assert!((0..64).all(|depth| all[&rule(depth)].1 == inline + declined), "{all:?}");
    assert_eq!(all[&rule(64)].1, declined);
}

fn the_rules_of_watchers_have_hits_too(bus: &Bus) {
    let [mut caller, mut callee, mut spy, mut monitor] = bus.clients();
    spy.add_match("member='Echo',eavesdrop='true'");
    assert_eq!(become_monitor(&mut monitor, &["member='Echo'", "member='Other'"]).kind, kind::RETURN);
    (0..3).for_each(|_| caller.round_trip(&mut callee));
    assert_eq!(hits(bus, &spy, ["member='Echo',eavesdrop='true'"]), [3]);
    let expected = [("member='Echo'", 3), ("member='Other'", 0)];
    let expected = expected.map(|(rule, hits)| (rule.into(), (1, hits, "monitor".into())));
    assert_eq!(rules_of(bus, &monitor.name()), expected.into());
}

fn others_are_served_between_pages_that_were_asked_for_in_one_write(bus: &Bus) {
    let (mut greedy, mut other) = (bus.client_via(Via::Unix), bus.client_via(Via::Unix));
    let calls: Vec<_> = (0..50).map(|_| greedy.number(inspect("ListRules").arg("").arg(""))).collect();
    let frozen = Frozen::new(bus);
    greedy.link().write(&calls.iter().flat_map(Message::encode).collect::<Vec<_>>(), &[]).unwrap();
    other.send(Message::driver("AddMatch").arg("member='Late'"));
    drop(frozen);
    let rows: Vec<_> =
        calls.iter().map(|call| greedy.answer(call.serial).value().items()[0].items().len()).collect();
    assert_eq!(rows[10..], [1; 40]);
}

fn what_follows_a_page_keeps_its_order_and_outlives_its_sender(target: Target) {
    let bus = with_tcp(target).start();
    let mut listener = bus.client();
    listener.add_match("member='Tick'");
    let page = inspect("ListRules").arg("").arg("").flags(flag::NO_REPLY_EXPECTED);
    for mut sender in [bus.client(), over_tcp(&bus)] {
        let frozen = Frozen::new(&bus);
        for number in 0..20 {
            sender.send(page.clone());
            sender.send(Message::signal("Tick").arg(number));
        }
        drop((sender, frozen));
        (0..20).for_each(|number| assert_eq!(listener.recv().args[0].number(), number));
    }
}

fn a_hundred_thousand_rules_are_read_back_in_small_pages(target: Target) {
    let bus = Bus::start(target);
    let mut listeners: [_; 10] = bus.clients();
    for (peer, listener) in listeners.iter_mut().enumerate() {
        for rule in 0..10_000 {
            let rule = format!("type='signal',interface='{INTERFACE}',member='Tick',path='/p{peer}/r{rule}'");
            listener.send(Message::driver("AddMatch").arg(&*rule).flags(flag::NO_REPLY_EXPECTED));
        }
        listener.sync();
    }
    let ask = |call| {
        let page = bus.ask(call);
        assert!(page.encode().len() < 260 * 1024);
        page
    };
    let pages = pages(ask, "ListRules", "");
    assert!(pages.iter().all(|page| page.len() <= 1024));
    let rows = pages.concat();
    assert!(rows.iter().all(|row| row.items()[4].text() == "held"));
    let different: HashSet<_> = rows.iter().map(|row| row.items()[1].text()).collect();
    assert_eq!((rows.len(), different.len()), (100_000, 100_000));
    assert_eq!(bus.ask(inspect("ListRules").arg("").arg("next")).error_name(), "InvalidArgs");
}
