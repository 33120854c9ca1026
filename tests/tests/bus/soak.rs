//! After a long churn of clients, names, rules and calls, the bus holds what it held before.
//!
//! `BUSWAY_TEST_SOAK` gives the seconds. A few show leaks of descriptors and map entries; memory takes minutes.

use std::time::{Duration, Instant};

use busway_tests::*;

use crate::differential::Session;
use crate::outages::keys_in_tables;

pub fn register(suite: &mut Suite) {
    suite.full_only(|suite| {
        add!(
            suite,
            &[Target::Daemon, Target::Mixed],
            [churn_leaves_no_memory_descriptor_or_map_entry_behind]
        );
    });
}

/// What the allocator may keep of a peak that the warm-up did not reach.
const SLACK_KB: u64 = 1024;

fn churn_leaves_no_memory_descriptor_or_map_entry_behind(target: Target) {
    let length =
        Duration::from_secs(std::env::var("BUSWAY_TEST_SOAK").map_or(2, |text| text.parse().unwrap()));
    let bus = Bus::start(target);
    let held = || (descriptors_of(bus.pid()).len(), map_entries(&bus));
    let mut seeds = 0..;
    let mut churn = |length: Duration| {
        let started = Instant::now();
        while started.elapsed() < length {
            let mut session = Session::new(&bus, seeds.next().unwrap());
            (0..100).for_each(|_| drop(session.step()));
            session.end();
        }
    };
    // The bus keeps some lanes ready, and opens some files on their first use.
    churn(length / 10);
    let (memory_before, before) = (memory_kb(&bus), settled(held));
    churn(length);
    eventually(&format!("the bus holds {before:?} again"), || held() <= before && held().1 == before.1);
    let (memory, status) = (memory_kb(&bus), bus.status());
    eprintln!("{target}: {seeds:?} sessions, {memory_before} kB, then {memory} kB, {before:?}, {status:?}");
    assert!(memory <= memory_before + SLACK_KB, "it grew from {memory_before} kB to {memory} kB");
    assert_eq!(status.kernel > 0, target.is_accelerated());
}

/// A value, once it has stayed the same for a while.
fn settled<T: PartialEq>(read: impl Fn() -> T) -> T {
    loop {
        let value = read();
        std::thread::sleep(Duration::from_millis(500));
        if read() == value {
            return value;
        }
    }
}

/// The anonymous memory of the bus and its helper.
fn memory_kb(bus: &Bus) -> u64 {
    let resident = |pid| -> Option<u64> {
        status_of(pid).split_once("RssAnon:")?.1.split_whitespace().next()?.parse().ok()
    };
    children_of(bus.pid()).into_iter().chain([bus.pid()]).map(|pid| resident(pid).unwrap()).sum()
}

/// Each map's name and entries as the bus counts them, and then the keys that the kernel has.
fn map_entries(bus: &Bus) -> Vec<String> {
    let loaded = bus.ask(Message::driver("GetPrograms").interface("org.busway.Inspect1")).value();
    let maps = loaded.items()[1].items().iter().map(Value::items);
    let keys = bus.target().is_accelerated().then(|| format!("{:?}", keys_in_tables(bus)));
    maps.map(|map| format!("{} {:?}", map[0].text(), map[3])).chain(keys).collect()
}
