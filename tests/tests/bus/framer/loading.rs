//! Which buses have a framer, and what they say about it.

use std::process::Command;

use busway_tests::*;

use super::rig::{ANONYMOUS, Rig, get_status, handshake, totals, unwanted};
use super::{Story, stories};

pub const STORIES: &[Story] =
    stories! { Target::INLINE => [busdctl_shows_the_totals_the_programs_and_the_maps] };

pub fn register(suite: &mut Suite) {
    add!(suite, Target::INLINE, [a_bus_with_only_a_tcp_listener_has_a_framer, a_bus_without_one_loads_none]);
}

fn busdctl(bus: &Bus, command: &str) -> serde_json::Value {
    let address = bus.address().split(';').find(|address| address.starts_with("unix:")).unwrap();
    let printed = run(Command::new(binary("busdctl")).args(["--address", address, "--json", command]));
    serde_json::from_str(&printed.success()).unwrap()
}

fn busdctl_shows_the_totals_the_programs_and_the_maps(rig: &Rig) {
    let mut remote = rig.remote();
    rig.expect(&[("dropped", 1)], || remote.send(unwanted()));
    assert_eq!(busdctl(&rig.bus, "status")["framer"], serde_json::json!(rig.totals()));
    let loaded = busdctl(&rig.bus, "programs").to_string();
    for name in ["busway_parser", "busway_verdict", "sk_skb", "MAILBOXES", "FRAMED"] {
        assert!(loaded.contains(name), "no {name} in {loaded}");
    }
}

fn a_bus_with_only_a_tcp_listener_has_a_framer(target: Target) {
    let mut setup = Setup::new(target).with(ANONYMOUS);
    setup.listen = vec!["tcp:host=127.0.0.1,port=0".into()];
    let mut bus = Process::spawn(&mut setup.command());
    let mut link =
        Link::loopback(address_value(&bus.line(), "port").unwrap().to_str().unwrap().parse().unwrap());
    link.write(&handshake(), &[]).unwrap();
    link.line();
    let mut client = Client::new(link);
    client.hello();
    client.send(unwanted());
    assert_eq!(totals(&client.call(get_status()).value()).unwrap()["dropped"], 1);
}

fn a_bus_without_one_loads_none(bus: &Bus) {
    assert_eq!(totals(&bus.ask(get_status()).value()), None);
    let loaded = busdctl(bus, "programs").to_string();
    assert!(loaded.contains("busway_router") && !loaded.contains("busway_parser"), "{loaded}");
}
