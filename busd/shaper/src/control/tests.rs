use super::simulation::{Player, Reports, World};
use super::*;

/// Runs a story in worlds that differ in their noise.
fn in_worlds(speed: f64, players: &[Player], story: impl Fn(&mut World)) {
    for seed in 0..20 {
        println!("seed {seed}");
        let mut world = World::new(seed, speed, players.iter().cloned());
        story(&mut world);
        assert_eq!(world.stalls(), 0);
    }
}

/// Lets the players start, and checks the next two minutes.
#[track_caller]
fn plays_well(world: &mut World, usage: f64, fill: f64) {
    world.run(20.0);
    assert!(world.players.iter().all(|player| player.is_playing));
    let outcome = world.run(120.0);
    assert!(outcome.usage > usage && outcome.lowest_fill > fill, "{outcome:?}");
}

#[test]
fn without_a_stream_nothing_is_limited_and_a_player_stalls() {
    let mut world = World::new(1, 3.0, [Player::new(1.5).with(|it| it.reports = Reports::Never)]);
    assert_eq!(world.run(45.0).lowest_limit, None);
    assert!(world.stalls() > 5);
}

#[test]
fn a_stream_starts_soon_and_the_link_stays_busy() {
    for starts_at in [0.25, 0.999] {
        in_worlds(3.0, &[Player::new(1.5).with(|it| it.starts_at = starts_at)], |world| {
            world.run(4.0);
            assert!(world.players[0].is_playing);
            plays_well(world, 0.93, 0.7);
        });
    }
}

#[test]
fn the_limit_follows_a_link_that_slows_down_and_speeds_up() {
    in_worlds(3.0, &[Player::new(1.5)], |world| {
        world.run(20.0);
        for speed in [2.0, 3.0, 50.0, 2.0, 6.0] {
            world.speed = speed;
            let change = world.run(15.0);
            let after = world.run(15.0);
            assert!(change.lowest_fill > 0.15 && after.usage > 0.9, "at {speed}: {change:?} {after:?}");
        }
    });
}

#[test]
fn no_stream_stalls_on_a_link_that_wanders() {
    for seed in 0..100 {
        let mut random = fastrand::Rng::with_seed(seed);
        let players: Vec<_> = (0..random.usize(1..6))
            .map(|_| {
                Player::new(0.2 + 4.0 * random.f64()).with(|it| {
                    it.size = 3.0 + 12.0 * random.f64();
                    it.reports = if random.bool() { Reports::Always } else { Reports::Changes };
                    it.stated = it.stated.filter(|_| random.bool());
                })
            })
            .collect();
        let need: f64 = players.iter().map(|player| player.bitrate).sum();
        let mut world = World::new(seed, 3.0 * need, players);
        world.run(40.0);
        let mut usage = 0.0;
        for _ in 0..20 {
            (world.speed, world.downloads) = (need * (1.4 + 2.0 * random.f64()), random.u32(1..30));
            usage += world.run(10.0).usage / 20.0;
        }
        assert!(world.players.iter().all(|player| player.is_playing), "seed {seed}");
        assert!(world.stalls() == 0 && usage > 0.85, "seed {seed}: {} stalls, {usage}", world.stalls());
    }
}

#[test]
fn streams_of_different_bitrates_all_play() {
    in_worlds(3.0, &[Player::new(1.5), Player::new(0.6), Player::new(0.1)], |world| {
        plays_well(world, 0.9, 0.5)
    });
}

#[test]
fn a_bitrate_may_be_unknown_or_far_off_and_reports_sparse() {
    for stated in [None, Some(0.128), Some(1.5), Some(6.0)] {
        for reports in [Reports::Always, Reports::Changes] {
            let player =
                Player::new(1.5).with(|it| (it.stated, it.reports, it.starts_at) = (stated, reports, 0.999));
            in_worlds(3.0, &[player], |world| plays_well(world, 0.9, 0.5));
        }
    }
}

#[test]
fn a_stream_with_only_a_bitrate_gets_it() {
    in_worlds(3.0, &[Player::new(1.5).with(|it| it.reports = Reports::OnlyBitrate)], |world| {
        plays_well(world, 0.8, 0.6);
        world.speed = 2.0;
        plays_well(world, 0.8, 0.5);
    });
}

#[test]
fn a_client_that_stops_reporting_neither_stalls_nor_starves_the_background() {
    for silent_from in [0.5, 20.0] {
        in_worlds(3.0, &[Player::new(1.5)], |world| {
            world.run(silent_from);
            world.players[0].reports = Reports::Never;
            plays_well(world, 0.8, 0.5);
        });
    }
}

#[test]
fn a_paused_player_leaves_the_whole_link_and_resumes_without_a_stall() {
    in_worlds(3.0, &[Player::new(1.5)], |world| {
        world.run(20.0);
        world.players[0].is_paused = true;
        world.run(5.0);
        assert_eq!(world.run(30.0).lowest_limit, None);
        world.players[0].is_paused = false;
        assert!(world.run(30.0).lowest_fill > 0.6);
    });
}

#[test]
fn a_player_that_fetches_in_bursts_plays() {
    let player = Player::new(1.5).with(|it| (it.size, it.refills_at) = (10.0, 0.6));
    in_worlds(5.0, &[player], |world| plays_well(world, 0.8, 0.4));
}

#[test]
fn a_live_stream_whose_buffer_never_fills_does_not_keep_the_background_down() {
    let live = Player::new(1.5).with(|it| (it.held, it.is_playing, it.source) = (2.4, true, 1.58));
    in_worlds(50.0, &[live], |world| {
        world.run(15.0);
        let outcome = world.run(120.0);
        assert!(outcome.usage > 0.6, "{outcome:?}");
    });
}

#[test]
fn nothing_is_limited_where_there_is_room_for_all() {
    in_worlds(100.0, &[Player::new(1.5)], |world| {
        world.run(15.0);
        assert_eq!(world.run(60.0).lowest_limit, None);
    });
    in_worlds(3.0, &[Player::new(1.5)], |world| {
        world.downloads = 0;
        world.run(15.0);
        assert_eq!(world.run(10.0).lowest_limit, None);
        world.downloads = 8;
        assert!(world.run(30.0).lowest_fill > 0.6);
    });
}

#[test]
fn the_background_keeps_its_floor_beside_a_stream_that_the_link_cannot_carry() {
    for (speed, floor) in [(0.3, MIN_RATE), (8.0, 40_000)] {
        let mut world = World::new(1, speed, [Player::new(20.0)]);
        world.run(5.0);
        let outcome = world.run(120.0);
        assert!(outcome.lowest_limit.is_some_and(|limit| limit >= floor), "{outcome:?}");
    }
}

/// Half a second in which a stream gets 10 kB/s on the second of two links, beside 1 MB/s of background on both.
fn limits(controller: &mut Controller, stream: Option<StreamId>, from_tick: u32) -> [Option<u64>; 2] {
    let busy = Sample { background: 100_000, ..Sample::default() };
    let samples =
        [busy.clone(), Sample { streams: stream.map(|id| (id, 1_000)).into_iter().collect(), ..busy }];
    let tick = |tick| [0, 1].map(|at| controller.handle_sample(at, &samples[at], PERIOD * tick));
    (from_tick..from_tick + 5).map(tick).collect::<Vec<_>>()[4]
}

#[test]
fn only_the_interface_on_which_a_stream_arrives_is_limited_and_only_while_the_stream_lasts() {
    let (mut controller, id) = (Controller::new(2), StreamId(1));
    controller.set(id, Policy::Adaptive { bitrate: Some(1_000_000), fill: Some(0.0) }, Duration::ZERO);
    assert_eq!((limits(&mut controller, None, 1), controller.stream(id)), ([None, None], None));
    assert!(matches!(limits(&mut controller, Some(id), 6), [None, Some(_)]));
    assert!(matches!(controller.stream(id), Some((1, State::Filling, 1..=10_000))));
    controller.remove(id);
    assert_eq!(limits(&mut controller, Some(id), 11), [None, None]);
}

#[test]
fn the_queue_is_vented_now_and_then_unless_a_stream_cannot_afford_it() {
    let vented = |fill: Option<f64>| {
        let (mut controller, id) = (Controller::new(1), StreamId(1));
        let sample = Sample { streams: [(id, 10_000)].into(), background: 20_000, interactive: 0 };
        let is_vented = |&tick: &u32| {
            let fill = if tick == 1 { fill.map(|_| 1.0) } else { fill };
            controller.set(id, Policy::Adaptive { bitrate: Some(1_000_000), fill }, PERIOD * tick);
            controller.handle_sample(0, &sample, PERIOD * tick) != controller.rates(0).limit
        };
        (1..=400).filter(is_vented).count()
    };
    assert!(matches!([Some(0.85), Some(0.5), None].map(vented), [10..=30, 0, 0]));
}

#[test]
fn the_lowest_fixed_policy_holds_but_not_below_the_floor() {
    let (mut controller, [one, two]) = (Controller::new(2), [1, 2].map(StreamId));
    let fixed = |background, is_trusted| Policy::Fixed { background, is_trusted };
    controller.set(one, fixed(80_000, true), Duration::ZERO);
    assert_eq!(limits(&mut controller, None, 1), [Some(80_000); 2]);
    assert_eq!(limits(&mut controller, Some(one), 6), [None, Some(80_000)]);

    controller.set(two, fixed(0, false), PERIOD * 10);
    assert_eq!(limits(&mut controller, Some(one), 11), [None, Some(80_000)]);
    assert!(matches!(limits(&mut controller, Some(two), 16), [None, Some(50_000..52_000)]));
    controller.set(two, fixed(0, true), PERIOD * 20);
    assert_eq!(limits(&mut controller, Some(two), 21), [None, Some(MIN_RATE)]);
}

#[test]
fn no_reports_or_samples_take_a_limit_below_the_floor() {
    let mut random = fastrand::Rng::with_seed(7);
    let (mut controller, mut now) = (Controller::new(1), Duration::ZERO);
    for _ in 0..50_000 {
        let mut wild = || random.u64(..) >> random.u32(..64);
        let (bitrate, bytes, background, gap) = (wild(), wild(), wild(), wild() % 3_000_000_000);
        let id = StreamId(random.u64(..3));
        let fill = random.bool().then(|| random.f64());
        match random.u8(..20) {
            0 => controller.remove(id),
            1..10 => controller.set(id, Policy::Adaptive { bitrate: Some(bitrate), fill }, now),
            _ => {}
        }
        now += Duration::from_nanos(gap);
        let sample = Sample { streams: [(id, bytes)].into(), background, interactive: 0 };
        assert!(controller.handle_sample(0, &sample, now).is_none_or(|limit| limit >= MIN_RATE));
    }
}
