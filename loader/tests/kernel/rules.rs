//! Broadcasts: the router finds the subscribers that the specification names, or declines.

use crate::rig::Fate::{Declined, Delivered, Dropped, Multicast};
use crate::rig::{A, B, C, PEERS, Rig, broadcast, name, pause, sample_count};
use crate::samples::generate::pick;
use crate::samples::message::Value;
use crate::samples::rules;
use busway_shared::frame::field;
use busway_shared::lane::maps::MAX_SHAPES;
use busway_shared::lane::{Decline, LaneId};
use busway_shared::rule::Condition;
use fastrand::Rng;
use std::collections::BTreeSet;

#[test]
fn the_router_matches_rules_as_user_space_does() {
    let Some(mut rig) = Rig::new() else { return };
    let (mut rng, mut seen) = (Rng::with_seed(2), [0; 3]);
    for _ in 0..sample_count(600) {
        rig.forget_rules();
        let count = rng.usize(1..20);
        let subscription = |_| {
            (pick(&mut rng, &PEERS), pick(&mut rng, &[None, None, Some(A), Some(B)]), rules::rule(&mut rng))
        };
        let subscriptions: Vec<_> = (0..count).map(subscription).collect();
        subscriptions.iter().for_each(|(subscriber, sender, rule)| rig.subscribe(*subscriber, *sender, rule));
        for _ in 0..30 {
            let from = pick(&mut rng, &PEERS);
            let signal = rules::signal(&mut rng).with_text(field::SENDER, name(from));
            let matching = subscriptions.iter().filter(|(_, sender, rule)| {
                sender.is_none_or(|sender| sender == from) && rules::matches(rule, &signal)
            });
            let subscribers =
                Vec::from_iter(matching.map(|(subscriber, ..)| *subscriber).collect::<BTreeSet<_>>());
            let expected = match subscribers[..] {
                [] => Dropped,
                [only] => Delivered(only),
                _ => {
                    pause();
                    Multicast(PEERS.map(|lane| subscribers.contains(&lane)))
                }
            };
            assert_eq!(rig.offer(from, &signal), expected, "{subscriptions:?} on {signal:?}");
            seen[subscribers.len().min(2)] += 1;
        }
    }
    assert!(seen.iter().all(|&count| count > 50), "none, one and several subscribers: {seen:?}");
}

#[test]
fn a_rule_too_long_for_the_kernel_declines_only_the_signals_in_its_bucket() {
    let Some(mut rig) = Rig::new() else { return };
    let text = |len| "x".repeat(len);
    rig.subscribe(B, None, &[Condition::Argument(0, &text(408))]);
    rig.subscribe(B, None, &[Condition::Argument(0, &text(409))]);
    let fates =
        [408, 409, 410].map(|len| rig.offer(A, &broadcast(A).with_body(vec![Value::text(b's', text(len))])));
    assert_eq!(fates, [Delivered(B), Declined(Decline::Tables), Dropped]);
}

#[test]
fn too_many_candidates_decline_but_rules_for_other_signals_are_none() {
    let Some(mut rig) = Rig::new() else { return };
    (0..300).for_each(|number| rig.subscribe(C, None, &[Condition::Member(&format!("Other{number}"))]));
    (0..255).for_each(|_| rig.subscribe(C, None, &[Condition::Member("C"), Condition::ArgumentPath(0, "/")]));
    rig.subscribe(B, None, &[Condition::Member("C")]);
    assert_eq!(rig.offer(A, &broadcast(A)), Delivered(B));
    rig.subscribe(B, None, &[Condition::Member("C")]);
    assert_eq!(rig.offer(A, &broadcast(A)), Declined(Decline::Budget));
}

#[test]
fn a_search_that_runs_out_of_steps_declines_rather_than_drops() {
    let Some(mut rig) = Rig::new() else { return };
    let arguments = |len| broadcast(A).with_body(vec![Value::text(b's', "x".repeat(len)); 30]);
    for number in 0..30 {
        rig.subscribe(C, None, &[Condition::Argument(number, "y")]);
        rig.subscribe(C, Some(B), &[Condition::Argument(number, "y")]);
    }
    assert_eq!([10, 1000].map(|len| rig.offer(A, &arguments(len))), [Dropped, Declined(Decline::Budget)]);
}

#[test]
fn broadcasts_decline_while_the_kernel_lacks_a_shape() {
    let Some(mut rig) = Rig::new() else { return };
    (0..).take(MAX_SHAPES).for_each(|number| rig.subscribe(B, None, &[Condition::Argument(number, "y")]));
    assert_eq!(rig.offer(A, &broadcast(A)), Dropped);
    rig.subscribe(B, None, &[Condition::Member("Other")]);
    assert_eq!(rig.offer(A, &broadcast(A)), Declined(Decline::Tables));
}

#[test]
fn a_signal_for_a_subscriber_without_a_lane_declines() {
    let Some(mut rig) = Rig::new() else { return };
    rig.subscribe(LaneId::NONE, None, &[]);
    assert_eq!(rig.offer(A, &broadcast(A)), Declined(Decline::Destination));
}
