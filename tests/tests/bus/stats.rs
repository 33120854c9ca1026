//! `org.freedesktop.DBus.Debug.Stats`.

use busway_tests::*;

pub const STATS: &str = "org.freedesktop.DBus.Debug.Stats";

pub fn register(suite: &mut Suite) {
    add!(
        suite,
        Target::BUSES,
        [
            the_buss_counts_follow_its_clients,
            a_connection_has_counts_and_peaks,
            all_match_rules_are_listed_by_connection,
        ]
    );
}

fn stats(member: &str) -> Message {
    Message::driver(member).interface(STATS)
}

#[track_caller]
fn count(stats: &Value, key: &str) -> u64 {
    stats.get(key).unwrap_or_else(|| panic!("no {key} in {stats:?}")).number()
}

#[track_caller]
pub fn connection_count(bus: &Bus, name: &str, key: &str) -> u64 {
    count(&bus.ask(stats("GetConnectionStats").arg(name)).value(), key)
}

fn the_buss_counts_follow_its_clients(target: Target) {
    let bus = Bus::start(target);
    let counts = |keys: [&str; 4]| {
        let stats = bus.ask(stats("GetStats")).value();
        keys.map(|key| count(&stats, key))
    };
    let current = ["ActiveConnections", "IncompleteConnections", "MatchRules", "BusNames"];
    assert_eq!(counts(current), [1, 0, 0, 1]);
    let (mut client, mut halting) = (bus.client(), Link::connect(bus.address(), bus.next_via()));
    halting.authenticate(false);
    client.own("com.example.Counted");
    client.add_match("member='One'");
    client.add_match("member='Two'");
    assert_eq!(counts(current), [2, 1, 2, 3]);
    drop((client, halting));
    eventually("the counts are as before", || counts(current) == [1, 0, 0, 1]);
    let peaks =
        ["PeakMatchRules", "PeakMatchRulesPerConnection", "PeakBusNames", "PeakBusNamesPerConnection"];
    assert_eq!(counts(peaks), [2, 2, 3, 2]);
}

fn a_connection_has_counts_and_peaks(bus: &Bus) {
    let mut client = bus.client();
    client.own("com.example.Counted");
    client.add_match("member='One'");
    client.add_match("member='Two'");
    client.remove_match("member='One'");
    let shown = bus.ask(stats("GetConnectionStats").arg("com.example.Counted")).value();
    assert_eq!(shown.get("UniqueName").unwrap().text(), client.name());
    let keys = ["MatchRules", "PeakMatchRules", "BusNames", "PeakBusNames", "OutgoingBytes", "OutgoingFDs"];
    assert_eq!(keys.map(|key| count(&shown, key)), [1, 2, 2, 2, 0, 0]);
    assert_eq!(bus.ask(stats("GetConnectionStats").arg("com.example.Nobody")).error_name(), "NameHasNoOwner");
}

fn all_match_rules_are_listed_by_connection(bus: &Bus) {
    let [mut listener, idle] = bus.clients();
    let rules = ["type='signal',member='One'", r"arg0='it'\''s',arg1path='/a/'"];
    rules.iter().for_each(|rule| listener.add_match(rule));
    let all = bus.ask(stats("GetAllMatchRules")).value();
    assert_eq!(all.get(&idle.name()).unwrap().texts(), [""; 0]);
    let listed = all.get(&listener.name()).unwrap().texts();
    assert_eq!(listed.len(), 2, "{listed:?}");
    // Each is written so that it means the same again.
    listed.iter().for_each(|rule| listener.remove_match(rule));
}
