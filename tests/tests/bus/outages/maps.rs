//! When one of the kernel's tables is full, the daemon carries what that would have, and says so.
//!
//! Clients would need long to fill them, so each test fills a map of its own bus with keys that match nothing.

use aya::maps::{HashMap, Map, MapData};
use busway_shared::lane::maps::{Atom, Decision, Name, Rule, RuleKey};
use busway_tests::*;

use crate::cells::maps_of;
use crate::denial::{Bystanders, assert_another_process_is_answered, await_log, start_with_1024_descriptors};
use crate::policy::{default_policy, enforce};

pub fn register(suite: &mut Suite) {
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
        (0..self.count.min(100)).for_each(|number| self.map.remove(&Self::key(number)).unwrap());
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

fn without_room_for_a_rule_the_daemon_carries_broadcasts(target: Target) {
    let bus = Bus::start(target);
    let (mut bystanders, [mut sender, mut listener]) = (Bystanders::new(&bus), bus.clients());
    let mut broadcast =
        |listener: &mut Client| assert_eq!(sender.send(Message::signal("News")), listener.recv().serial);
    let full = Filled::<{ size_of::<RuleKey>() }, { size_of::<Rule>() }>::new(&bus, "RULES");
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
