//! Seeded random histories, checked against simple models.

use std::collections::{BTreeSet, HashMap};

use busway_core::PeerId;
use busway_shared::frame::field;
use busway_shared::index::Probes;
use busway_shared::rule::Matcher;
use busway_shared::validate::Validator;
use fastrand::Rng;

use crate::codec::{Arg, Draft, s};
use crate::fake::{SEED, World};

const NAMES: [&str; 2] = ["a.one", "a.two"];
const MEMBERS: [&str; 2] = ["One", "Two"];

fn pick<T: Copy>(rng: &mut Rng, options: &[T]) -> T {
    options[rng.usize(..options.len())]
}

/// Whom the kernel would find for a broadcast, in the tables that the host was given.
fn mirrored_subscribers(world: &World, from: PeerId, signal: &[u8]) -> BTreeSet<PeerId> {
    let mut validator = Validator::new(SEED);
    let summary = validator.check(signal).unwrap();
    let mut found = BTreeSet::new();
    Probes::each(signal, summary, from.0.get(), &world.host.shapes, |bucket| {
        let rules = world.host.buckets.get(&bucket).into_iter().flatten();
        found.extend(
            rules.filter(|rule| Matcher::default().matches(&*rule.1, signal, summary)).map(|rule| rule.0),
        );
    });
    found
}

#[test]
fn the_bus_and_its_mirror_select_the_same_peers_as_a_list_of_rules() {
    let mut deliveries = 0;
    for seed in 0..20 {
        let (mut rng, mut world) = (Rng::with_seed(seed), World::new());
        let mut peers: [_; 4] = world.join();
        let mut rules = Vec::new();
        for _ in 0..400 {
            let seat = rng.usize(..peers.len());
            let (peer, name, member) = (peers[seat], pick(&mut rng, &NAMES), pick(&mut rng, &MEMBERS));
            let rule = (peer, (rng.u8(..4) > 0).then_some(name), member);
            let text =
                format!("member={member},{}", rule.1.map_or(String::new(), |it| format!("sender={it}")));
            match rng.u8(..21) {
                20 => world.set_pools(&NAMES[..rng.usize(..=NAMES.len())]),
                0 => {
                    world.leave(peer);
                    rules.retain(|rule: &(PeerId, _, _)| rule.0 != peer);
                    [peers[seat]] = world.join();
                }
                1..5 => drop(world.request(peer, name, rng.u32(..8))),
                5..7 => drop(world.ask_about(peer, "ReleaseName", name)),
                7..11 => {
                    world.subscribe(peer, &text);
                    rules.push(rule);
                }
                11..15 => {
                    let removed = rules.iter().position(|other| *other == rule).map(|at| rules.remove(at));
                    assert_eq!(
                        world.ask_about(peer, "RemoveMatch", &text) == ["return()"],
                        removed.is_some()
                    );
                }
                _ => {
                    let owns = |name: &str| world.published_owners(name).contains(&peer);
                    let matching = rules.iter().filter(|rule| rule.2 == member && rule.1.is_none_or(owns));
                    let expected: BTreeSet<_> = matching.map(|rule| rule.0).collect();
                    let signal = Draft::signal("/", "a.b", member);
                    assert_eq!(mirrored_subscribers(&world, peer, &signal.encode()), expected, "seed {seed}");
                    world.send(peer, signal);
                    for peer in peers {
                        assert_eq!(
                            world.take(peer).len(),
                            usize::from(expected.contains(&peer)),
                            "seed {seed}"
                        );
                    }
                    deliveries += expected.len();
                }
            }
            world.host.inboxes.values_mut().for_each(Vec::clear);
        }
        peers.into_iter().for_each(|peer| world.leave(peer));
        assert!(
            world.host.buckets.is_empty() && world.host.shapes.is_empty() && world.host.owners.is_empty()
        );
    }
    assert!(deliveries > 1000);
}

#[test]
fn every_call_is_answered_exactly_once() {
    for seed in 0..20 {
        let mut rng = Rng::with_seed(seed);
        let mut world = World::with(|it| it.limits.max_replies_per_connection = 8);
        let [caller] = world.join();
        let mut callees: [_; 3] = world.join();
        world.set_pools(&NAMES);
        let mut calls = Vec::new();
        for serial in 1..300 {
            let seat = rng.usize(..callees.len());
            let callee = callees[seat];
            match rng.u8(..20) {
                0 => {
                    world.leave(callee);
                    [callees[seat]] = world.join();
                }
                1 => world.fill_queue(pick(&mut rng, &[caller, callee])),
                2..4 => world.host.backlogs.clear(),
                4 => drop(world.request(callee, NAMES[0], 0)),
                5..11 => {
                    let name = if rng.bool() { NAMES[0] } else { &world.host.named[&callee] };
                    world.send(caller, Draft::call(name, serial));
                    calls.push(serial);
                }
                _ => world.send(callee, Draft::reply(":1.0", serial.saturating_sub(rng.u32(..8)).max(1))),
            }
        }
        callees.into_iter().for_each(|peer| world.leave(peer));
        let mut answers = HashMap::new();
        for answer in world.read(caller) {
            *answers.entry(answer.field(field::REPLY_SERIAL).unwrap().parse().unwrap()).or_insert(0) += 1;
        }
        assert_eq!(answers, calls.into_iter().map(|serial| (serial, 1)).collect(), "seed {seed}");
        assert!(world.host.pending.is_empty());
    }
}

/// The fake host validates all that it is given to send.
#[test]
fn a_damaged_message_never_makes_the_bus_send_an_invalid_one() {
    let originals = [
        Draft::call(":1.1", 1).with(99, s("x")).with(field::SENDER, s(":1.0")).args([s("a"), Arg::U(1)]),
        Draft::signal("/a", "a.b", "C").args([s("a.b")]),
        Draft::driver("RequestName").args([s("a.b"), Arg::U(1)]),
        Draft::driver("AddMatch").args([s(r"arg0namespace=a,arg1path='é/',arg0x2=\',sender=a.b")]),
        Draft::driver(".Properties.Get").args([s("org.freedesktop.DBus"), s("Features")]),
    ];
    let (mut rng, mut world) = (Rng::with_seed(1), World::new());
    let [a, b] = world.join();
    world.subscribe(b, "");
    let mut accepted = 0;
    for round in 0..20_000 {
        let mut bytes =
            Draft { big_endian: rng.bool(), ..originals[round % originals.len()].clone() }.encode().to_vec();
        let at = rng.usize(..bytes.len());
        bytes[at] = if rng.bool() { rng.u8(..12) } else { rng.u8(..) };
        accepted +=
            u32::from(world.bus.handle_message(a, bytes.into(), &mut [].into(), &mut world.host).is_ok());
    }
    assert!(accepted > 1000 && world.take(b).len() > 100);
}
