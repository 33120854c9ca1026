//! When one of the kernel's tables is full, the daemon carries what that would have, and says so.
//!
//! Clients would need long to fill them, so each test fills a map of its own bus with keys that match nothing.

use aya::maps::{HashMap, Map, MapData};
use busway_shared::lane::maps::{Atom, Decision, FEW_RULES, Name, Rule, RuleKey};
use busway_tests::*;

use crate::cells::maps_of;
use crate::denial::{Bystanders, assert_another_process_is_answered, await_log, start_with_1024_descriptors};
use crate::inspection::rules::rules_of;
use crate::policy::{default_policy, enforce};

pub fn register(suite: &mut Suite) {
    add!(suite, Target::INLINE, [the_table_of_rules_grows_when_it_is_full]);
    suite.full_only(|suite| {
        add!(
            suite,
            Target::INLINE,
            [
                without_room_for_a_name_the_daemon_carries_its_messages,
                without_room_for_a_rule_the_daemon_carries_broadcasts,
                without_room_for_the_policy_the_daemon_carries_what_it_restricts,
                without_room_for_a_lane_a_newcomer_gets_the_daemon_lane,
            ]
        );
    });
}

fn map_named(bus: &Bus, name: &str) -> MapData {
    maps_of(bus).into_iter().find(|map| map.info().unwrap().name_as_str() == Some(name)).unwrap()
}

/// How many keys each of the router's tables has, by the kernel's own word.
pub fn keys_in_tables(bus: &Bus) -> [usize; 4] {
    fn count<const KEY: usize, const VALUE: usize>(bus: &Bus, name: &str) -> usize {
        let map = HashMap::<_, [u8; KEY], [u8; VALUE]>::try_from(Map::HashMap(map_named(bus, name)));
        map.unwrap().keys().count()
    }
    [
        count::<8, { size_of::<Name>() }>(bus, "NAMES"),
        count::<{ size_of::<RuleKey>() }, { size_of::<Rule>() }>(bus, "RULES"),
        count::<8, { size_of::<Atom>() }>(bus, "ATOMS"),
        count::<{ size_of::<Decision>() }, 8>(bus, "DECISIONS"),
    ]
}

/// A map that is full until this is dropped.
struct Filled<const KEY: usize, const VALUE: usize> {
    map: HashMap<MapData, [u8; KEY], [u8; VALUE]>,
    count: u32,
}

impl<const KEY: usize, const VALUE: usize> Filled<KEY, VALUE> {
    fn new(bus: &Bus, name: &str) -> Self {
        let map = map_named(bus, name);
        let capacity = map.info().unwrap().max_entries();
        let mut map = HashMap::try_from(Map::HashMap(map)).unwrap();
        let count = (0..).find(|&number| map.insert(Self::key(number), [0; VALUE], 0).is_err()).unwrap();
        assert!(count > capacity - 100, "{name} took only {count} of {capacity}");
        Self { map, count }
    }

    fn key(number: u32) -> [u8; KEY] {
        let mut key = [0xee; KEY];
        key[..4].copy_from_slice(&number.to_ne_bytes());
        key
    }
}

impl<const KEY: usize, const VALUE: usize> Drop for Filled<KEY, VALUE> {
    fn drop(&mut self) {
        (0..self.count.min(100)).for_each(|number| _ = self.map.remove(&Self::key(number)));
    }
}

fn without_room_for_a_name_the_daemon_carries_its_messages(target: Target) {
    let bus = Bus::start(target);
    let mut bystanders = Bystanders::new(&bus);
    let full = Filled::<8, { size_of::<Name>() }>::new(&bus, "NAMES");
    let mut newcomer = bus.client();
    bus.expect_declined("destination", || bystanders.caller.round_trip(&mut newcomer));
    await_log(&bus, "the kernel takes no more names");
    bystanders.assert_served();
    drop(full);
    Bystanders::new(&bus).assert_served();
}

/// Adds a rule for `News` once the first table is full.
fn outgrow(bus: &Bus, listener: &mut Client) {
    for start in (0..FEW_RULES).step_by(64) {
        let add = |number| Message::driver("AddMatch").arg(&*format!("member='N{number}'"));
        let serials: Vec<_> = (start..start + 64).map(|number| listener.send(add(number))).collect();
        assert!(serials.into_iter().all(|serial| listener.answer(serial).kind == kind::RETURN));
    }
    assert_eq!(keys_in_tables(bus)[1], FEW_RULES);
    listener.add_match("member='News'");
    eventually("the rules have moved", || keys_in_tables(bus)[1] == 0);
    listener.sync();
}

fn the_table_of_rules_grows_when_it_is_full(target: Target) {
    let bus = Bus::start(target);
    let [mut sender, mut listener] = bus.clients();
    outgrow(&bus, &mut listener);
    for member in ["N0", "News"] {
        bus.expect_carried(1, || assert_eq!(sender.send(Message::signal(member)), listener.recv().serial));
    }
    let rules = rules_of(&bus, &listener.name());
    assert!(rules.values().all(|(.., kernel)| kernel == "held"));
    assert_eq!(["N0", "N1", "News"].map(|member| rules[&format!("member='{member}'")].1), [1, 0, 1]);

    if scaled(true, false) {
        crate::reexec::reexecute(&bus);
        eventually("the rules have moved", || rules_of(&bus, &listener.name())["member='News'"].2 == "held");
        bus.expect_carried(1, || assert_eq!(sender.send(Message::signal("News")), listener.recv().serial));
    }
}

fn without_room_for_a_rule_the_daemon_carries_broadcasts(target: Target) {
    let bus = Bus::start(target);
    let (mut bystanders, [mut sender, mut listener]) = (Bystanders::new(&bus), bus.clients());
    let mut broadcast =
        |listener: &mut Client| assert_eq!(sender.send(Message::signal("News")), listener.recv().serial);
    let fill = Filled::<{ size_of::<RuleKey>() }, { size_of::<Rule>() }>::new;
    let _small = fill(&bus, "RULES");
    listener.add_match("member='Other'");
    eventually("the rules have moved", || keys_in_tables(&bus)[1] == 0);
    let full = fill(&bus, "standalone_hash");
    listener.add_match("member='News'");
    bus.expect_declined("tables", || broadcast(&mut listener));
    await_log(&bus, "the kernel takes no more match rules");
    bystanders.assert_served();
    drop(full);
    listener.remove_match("member='News'");
    listener.add_match("member='News'");
    bus.expect_carried(1, || broadcast(&mut listener));
}

fn without_room_for_the_policy_the_daemon_carries_what_it_restricts(target: Target) {
    let bus = Bus::start(target);
    let mut pair = Bystanders::new(&bus);
    let policy = default_policy(r#"<deny send_path="/secret"/>"#);
    let mut assert_the_daemon_decides = |words| {
        enforce(&bus, &policy);
        for _ in 0..2 {
            bus.expect_declined("policy", || pair.caller.round_trip(&mut pair.callee));
            let secret = Message::call(&pair.callee.name(), "Tell").path("/secret");
            assert_eq!(pair.caller.call(secret).error_name(), "AccessDenied");
        }
        await_log(&bus, words);
    };
    let atoms = Filled::<8, { size_of::<Atom>() }>::new(&bus, "ATOMS");
    assert_the_daemon_decides("the policy does not fit in the kernel");
    drop(atoms);
    let decisions = Filled::<{ size_of::<Decision>() }, 8>::new(&bus, "DECISIONS");
    assert_the_daemon_decides("the kernel takes no more decisions");
    drop(decisions);
    pair.caller.round_trip(&mut pair.callee);
    pair.assert_served();
}

/// The limit on open files allows 306 lanes.
fn without_room_for_a_lane_a_newcomer_gets_the_daemon_lane(target: Target) {
    let bus = start_with_1024_descriptors(Setup::new(target));
    let mut bystanders = Bystanders::new(&bus);
    let tenants: Vec<_> = (2..306).map(|_| Hand::connect(bus.address()).1.unix()).collect();
    assert!(!Hand::is_granted(bus.address()));
    await_log(&bus, "were used up");
    assert_another_process_is_answered(&bus);
    bystanders.assert_served();
    drop(tenants);
    eventually("lanes are granted again", || Hand::is_granted(bus.address()));
}
