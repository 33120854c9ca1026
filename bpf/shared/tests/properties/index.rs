//! The index of rules: a signal looks wherever a rule for it may be, and nowhere else.

use crate::samples::message::{Message, Value};
use crate::samples::rules;
use busway_shared::frame::field;
use busway_shared::index::{Bucket, MAX_RULE, Probes, Shape};
use busway_shared::rule::Condition;
use busway_shared::validate::Validator;
use fastrand::Rng;
use std::collections::{BTreeSet, HashSet};

const SEED: u64 = 0x5eed;

/// `sender` is 0 for a rule without one.
fn file(rule: &[Condition<'_>], sender: u64) -> (Shape, Bucket) {
    let (shape, hash) = Shape::of(SEED, sender != 0, rule.iter().copied());
    (shape, Bucket { hash, sender })
}

fn probed(message: &Message, sender: u64, shapes: &[Shape]) -> HashSet<Bucket> {
    let (bytes, mut validator, mut buckets) = (message.bytes(), Validator::new(SEED), HashSet::new());
    Probes::each(&bytes, validator.check(&bytes).unwrap(), sender, shapes, |bucket| {
        assert!(buckets.insert(bucket), "a bucket is searched twice for {message:?}");
    });
    buckets
}

/// The conditions that select a rule: all but `argNpath`, its later `argN` and the lesser of two namespaces.
fn indexed<'a>(rule: &[Condition<'a>]) -> Vec<Condition<'a>> {
    let first_argument = rule.iter().find(|condition| matches!(condition, Condition::Argument(..)));
    let by_path =
        rule.iter().any(|condition| matches!(condition, Condition::PathNamespace(path) if *path != "/"));
    let selects = |condition: &&Condition<'_>| match condition {
        Condition::ArgumentPath(..) => false,
        Condition::Argument(..) => first_argument == Some(condition),
        Condition::Namespace(_) => !by_path,
        _ => true,
    };
    rule.iter().filter(selects).copied().collect()
}

#[test]
fn a_signal_probes_every_rule_that_matches_and_none_that_differs_in_an_indexed_key() {
    let mut rng = Rng::with_seed(6);
    let all: Vec<_> = (0..600).map(|_| (rules::rule(&mut rng), rng.u64(..3))).chain([(vec![], 0)]).collect();
    let shapes = Vec::from_iter(all.iter().map(|(rule, from)| file(rule, *from).0).collect::<BTreeSet<_>>());
    let mut matched = 0;
    for _ in 0..600 {
        let (signal, sender) = (rules::signal(&mut rng), rng.u64(1..3));
        let buckets = probed(&signal, sender, &shapes);
        for (rule, from) in &all {
            let meets = |conditions| [0, sender].contains(from) && rules::matches(conditions, &signal);
            let (keys, found) = (indexed(rule), buckets.contains(&file(rule, *from).1));
            assert!(found || !meets(rule), "{rule:?} is missed for {signal:?}");
            assert_eq!(found, meets(&keys), "{rule:?} for {signal:?}");
            matched += usize::from(meets(rule));
        }
    }
    assert!(matched > 10_000, "only {matched} matched");
}

#[test]
fn the_longest_value_that_a_rule_can_hold_is_found_in_a_longer_text() {
    for len in MAX_RULE - 9..=MAX_RULE {
        let (path, name) = (format!("/{}", "x".repeat(len - 1)), "x".repeat(len));
        for tail in [0, 1, 8, 3000] {
            let extended = |text: &str, separator: &str| text.to_owned() + &separator.repeat(tail);
            let signal = Message::signal()
                .with_text(field::PATH, extended(&path, "/y"))
                .with_body(vec![Value::text(b's', extended(&name, ".y")), Value::text(b's', &name)]);
            for rule in
                [Condition::PathNamespace(&path), Condition::Namespace(&name), Condition::Argument(1, &name)]
            {
                let (shape, bucket) = file(&[rule], 0);
                assert!(
                    probed(&signal, 1, &[shape]).contains(&bucket),
                    "{len} bytes and {tail} more elements"
                );
            }
        }
    }
}
