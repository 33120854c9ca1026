//! GetPrograms, against what the kernel itself says.

use std::collections::BTreeSet;
use std::fs;

use aya::maps::{HashMap, Map, MapData, MapInfo};
use busway_shared::lane::maps::{Name, Rule, RuleKey, SINKS};
use busway_tests::*;

use super::inspect;
use crate::cells::{children, maps_of};

pub fn register(suite: &mut Suite) {
    add!(suite, Target::INLINE, [the_programs_and_maps_are_those_of_the_kernel]);
    add!(suite, Target::DAEMON, [without_acceleration_nothing_is_loaded]);
}

fn loaded(bus: &Bus) -> [Vec<Vec<Value>>; 2] {
    let answer = bus.ask(inspect("GetPrograms")).value();
    [0, 1].map(|part| answer.items()[part].items().iter().map(|row| row.items().to_vec()).collect())
}

fn id(row: &[Value]) -> u32 {
    row[1].number().try_into().unwrap()
}

fn count_keys<const KEY: usize, const VALUE: usize>(id: u32) -> Value {
    let map = Map::HashMap(MapData::from_id(id).unwrap());
    Value::I64(
        HashMap::<_, [u8; KEY], [u8; VALUE]>::try_from(map).unwrap().keys().count().try_into().unwrap(),
    )
}

fn the_programs_and_maps_are_those_of_the_kernel(target: Target) {
    let bus = Bus::start(target);
    let held_maps: BTreeSet<_> = maps_of(&bus).iter().map(|map| map.info().unwrap().id()).collect();
    let [mut listener, _idle] = bus.clients();
    listener.own("com.example.Name");
    ["/a", "/b", "/c", "/d"].iter().for_each(|path| listener.add_match(&format!("arg0path='{path}'")));
    // The last of the bucket replaces it.
    listener.remove_match("arg0path='/a'");
    let [programs, maps] = loaded(&bus);

    let facts =
        children(&bus).into_iter().flat_map(|child| fs::read_dir(format!("/proc/{child}/fdinfo")).unwrap());
    let facts: String = facts.filter_map(|entry| fs::read_to_string(entry.ok()?.path()).ok()).collect();
    let held = facts.lines().filter_map(|line| line.strip_prefix("prog_id:")?.trim().parse().ok());
    assert_eq!(programs.iter().map(|row| id(row)).collect::<BTreeSet<_>>(), held.collect(), "{programs:?}");
    assert_eq!(maps.iter().map(|row| id(row)).collect::<BTreeSet<_>>(), held_maps, "{maps:?}");
    assert!(bpf_descriptors(bus.pid()).iter().all(|kind| !kind.contains("prog") && !kind.contains("link")));
    let router = programs.iter().find(|row| row[0].text() == "busway_router").unwrap();
    assert!(router[2].text() == "sk_msg" && router[3].text().contains("SOCKETS"), "{router:?}");

    for row in &maps {
        let info = MapInfo::from_id(id(row)).unwrap();
        assert!(row[0].text().starts_with(info.name_as_str().unwrap()), "{row:?}");
        assert_eq!(row[4].number(), u64::from(info.max_entries()), "{row:?}");
    }
    let map = |name| maps.iter().find(|row| row[0].text() == name).unwrap();
    let (rules, names) = (map("RULES"), map("NAMES"));
    assert_eq!(rules[3], count_keys::<{ size_of::<RuleKey>() }, { size_of::<Rule>() }>(id(rules)));
    assert_eq!(names[3], count_keys::<8, { size_of::<Name>() }>(id(names)));
    let used = ["RULES", "NAMES", "CELLS", "SOCKETS"].map(|name| map(name)[3].clone());
    assert_eq!(used, [3, 3, 2, 2 + i64::try_from(SINKS).unwrap()].map(Value::I64));
    assert!(rules[2].text() == "hash" && rules[5].number() > 0, "{rules:?}");
}

fn without_acceleration_nothing_is_loaded(bus: &Bus) {
    assert!(loaded(bus).iter().all(Vec::is_empty));
}
