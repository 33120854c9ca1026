//! Pools: joining, the choice of a member, and what the host is told.

use busway_core::{Backlog, PeerId};
use busway_shared::frame::field;
use fastrand::Rng;

use crate::codec::{Arg, Draft};
use crate::fake::{BUS_UID, NOTHING, World, user};

const POOL: &str = "a.pool";

impl World {
    pub fn set_pools(&mut self, names: &[&str]) {
        self.bus.set_pools(names.iter().copied(), &mut self.host);
    }

    /// Who has a name, as the router would see it.
    pub fn published_owners(&self, name: &str) -> Vec<PeerId> {
        self.host
            .pools
            .get(name)
            .cloned()
            .unwrap_or_else(|| Vec::from_iter(self.host.owners.get(name).copied()))
    }

    /// Calls the pool, and tells which of these got the call.
    fn chosen(&mut self, caller: PeerId, serial: u32, members: &[PeerId]) -> PeerId {
        self.send(caller, Draft::call(POOL, serial));
        let got: Vec<_> = members.iter().copied().filter(|&member| !self.take(member).is_empty()).collect();
        assert_eq!(got.len(), 1, "{got:?}");
        got[0]
    }
}

fn pool<const N: usize>() -> (World, [PeerId; N]) {
    let mut world = World::new();
    world.set_pools(&[POOL]);
    let members = world.join();
    for member in members {
        assert_eq!(world.request(member, POOL, 0), ["NameAcquired(a.pool)", "return(1)"]);
    }
    (world, members)
}

#[test]
fn the_host_learns_of_each_member_and_at_last_that_there_is_none() {
    let (mut world, [a, b, c]) = pool();
    assert_eq!(world.host.pools[POOL], [a, b, c]);
    assert_eq!(world.ask_about(b, "ReleaseName", POOL), ["NameLost(a.pool)", "return(1)"]);
    assert_eq!(world.host.pools[POOL], [a, c]);
    world.leave(a);
    assert_eq!((&world.host.pools[POOL][..], world.host.owners[POOL]), (&[c][..], c));
    assert_eq!(world.heard(c), NOTHING);
    world.leave(c);
    assert!(world.host.pools.is_empty() && !world.host.owners.contains_key(POOL));
}

#[test]
fn the_calls_in_reply_slots_and_in_the_daemon_add_up() {
    let (mut world, members @ [a, b]) = pool();
    let [caller] = world.join();
    world.host.inline_calls.extend([(caller, a, 101), (caller, a, 102)]);
    // Even serials would go to the first among equals.
    assert_eq!([2, 4, 6, 8].map(|serial| world.chosen(caller, serial, &members)), [b, b, a, b]);
    assert_eq!((world.host.owed[&a], world.host.owed[&b]), (1, 3));
}

#[test]
fn a_call_stops_counting_when_it_is_answered_or_times_out_or_its_caller_leaves() {
    let (mut world, [member]) = pool();
    world.bus.reload(
        crate::policy::open([]),
        busway_core::Limits { reply_timeout: Some(std::time::Duration::from_secs(1)), ..Default::default() },
        Default::default(),
        &mut world.host,
    );
    let [caller] = world.join();
    (1..=3).for_each(|serial| world.send(caller, Draft::call(POOL, serial)));
    assert_eq!(world.host.owed[&member], 3);
    world.send(member, Draft::reply(":1.1", 1));
    assert_eq!(world.host.owed[&member], 2);
    let timer = *world.host.timers.keys().next().unwrap();
    world.bus.timer_expired(timer, &mut world.host);
    assert_eq!(world.host.owed[&member], 1);
    world.leave(caller);
    assert_eq!(world.host.owed[&member], 0);
}

#[test]
fn a_call_that_is_refused_is_pending_nowhere() {
    let (mut world, [member]) = pool();
    let [caller] = world.join();
    world.fill_queue(member);
    assert_eq!(world.ask(caller, Draft::call(POOL, 1)), ["LimitsExceeded"]);
    assert_eq!(world.host.owed[&member], 0);
}

#[test]
fn anonymous_peers_are_not_one_user() {
    let (mut world, []) = pool();
    let anonymous = || busway_core::Credentials { uid: None, ..user(0) };
    let [a, b] = [(); 2].map(|()| world.join_as(anonymous(), true));
    world.request(a, POOL, 0);
    assert_eq!(world.request(b, POOL, 0), ["return(2)"]);
}

#[test]
fn an_anonymous_peer_does_not_see_how_busy_another_is() {
    let (mut world, []) = pool();
    let [a, b] = [(); 2].map(|()| world.join_as(busway_core::Credentials { uid: None, ..user(0) }, true));
    world.request(a, POOL, 0);
    let shown = [a, b].map(|peer| world.ask(peer, Draft::driver("org.busway.Inspect1.ListPools")).remove(0));
    assert_eq!(shown.each_ref().map(|list| list.contains(":1.0")), [true, false], "{shown:?}");
}

#[test]
fn a_member_whose_queue_is_full_does_not_draw_the_calls() {
    assert_the_other_member_gets_the_calls(World::fill_queue);
}

#[test]
fn nor_does_one_in_whose_queue_the_caller_has_had_its_share() {
    assert_the_other_member_gets_the_calls(|world, stuck| {
        world.host.backlogs.insert(stuck, Backlog { bytes: 1 << 20, descriptors: 0 });
        world.host.exhausted.insert(stuck);
    });
}

fn assert_the_other_member_gets_the_calls(block: impl FnOnce(&mut World, PeerId)) {
    let (mut world, [stuck, healthy]) = pool();
    let [caller] = world.join();
    block(&mut world, stuck);
    (1..=10).for_each(|serial| world.send(caller, Draft::call(POOL, serial)));
    assert_eq!(world.heard(caller), NOTHING);
    assert_eq!(world.take(healthy).len(), 10);
}

#[test]
fn a_reply_to_the_name_that_lost_its_descriptors_fails_the_call_of_the_member_that_waits() {
    let (mut world, [oldest, waiting]) = pool();
    let [service] = world.join();
    world.send(waiting, Draft::call(":1.2", 7));
    let reply = Draft::reply(POOL, 7).with(field::UNIX_FDS, Arg::U(1));
    world.bus.handle_stripped(service, reply.encode(), &mut world.host).unwrap();
    assert_eq!(world.heard(waiting), ["LimitsExceeded"]);
    assert_eq!(world.heard(oldest), NOTHING);
}

#[test]
fn a_former_pool_of_one_is_an_ordinary_name_again() {
    let (mut world, [a]) = pool();
    let [b] = world.join();
    world.set_pools(&[]);
    assert!(world.host.pools.is_empty() && world.host.owners[POOL] == a);
    assert_eq!(world.request(b, POOL, 0), ["return(2)"]);
    world.set_pools(&[POOL]);
    assert_eq!(world.heard(b), ["NameAcquired(a.pool)"]);
}

/// Each peer keeps track of its signals, as a service does.
#[test]
fn in_any_history_the_members_are_those_who_were_told_so_and_of_one_user() {
    let mut shared = 0;
    for seed in 0..20 {
        let (mut rng, (mut world, [])) = (Rng::with_seed(seed), pool());
        let uids = [BUS_UID, BUS_UID, BUS_UID, 7, 7];
        let mut peers = uids.map(|uid| world.join_as(user(uid), true));
        let (mut owns, mut is_pool) = ([false; 5], true);
        for _ in 0..400 {
            let seat = rng.usize(..peers.len());
            let mut heard = match rng.u8(..10) {
                0 => {
                    world.leave(peers[seat]);
                    (peers[seat], owns[seat]) = (world.join_as(user(uids[seat]), true), false);
                    Vec::new()
                }
                1 => {
                    is_pool = rng.u8(..3) > 0;
                    world.set_pools(is_pool.then_some(POOL).as_slice());
                    Vec::new()
                }
                2..4 => world.ask_about(peers[seat], "ReleaseName", POOL),
                _ => world.request(peers[seat], POOL, rng.u32(..8)),
            };
            let answer = heard.pop();
            for (other, &peer) in peers.iter().enumerate() {
                let signals =
                    if other == seat && answer.is_some() { heard.clone() } else { world.heard(peer) };
                for signal in signals {
                    owns[other] = !owns[other];
                    let expected = if owns[other] { "NameAcquired(a.pool)" } else { "NameLost(a.pool)" };
                    assert_eq!(signal, expected, "seed {seed}");
                }
            }

            let members = world.published_owners(POOL);
            assert_eq!(peers.map(|peer| members.contains(&peer)), owns, "seed {seed}");
            let users: Vec<_> = uids.iter().zip(owns).filter_map(|(uid, owns)| owns.then_some(uid)).collect();
            assert!(users.iter().all(|&uid| uid == users[0]), "seed {seed}");
            if is_pool && answer.as_deref() == Some("return(2)") && !users.is_empty() {
                assert_ne!(uids[seat], *users[0], "seed {seed}: one of the pool's user waits");
            }
            shared += usize::from(members.len() > 1);
        }
    }
    assert!(shared > 1000);
}
