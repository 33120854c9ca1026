//! Keeps the fuzz targets working between runs of the fuzzer.

use busway_fuzz::TARGETS;
use fastrand::Rng;

#[test]
fn each_parser_accepts_its_seeds() {
    for target in TARGETS {
        for seed in (target.seeds)() {
            assert!((target.check)(&seed), "{}: {}", target.name, seed.escape_ascii());
        }
    }
}

#[test]
fn each_parser_bears_damaged_seeds_and_refuses_some() {
    for target in TARGETS {
        let (mut rng, seeds) = (Rng::with_seed(1), (target.seeds)());
        let refused = (0..500).filter(|round| {
            let mut input = seeds[round % seeds.len()].clone();
            let at = rng.usize(..input.len());
            input[at] = rng.u8(..);
            !(target.check)(&input)
        });
        assert!(refused.count() > 0, "{}", target.name);
    }
}
