//! The matcher against the specification's meaning of a rule.

use crate::samples::message::Message;
use crate::samples::rules;
use busway_shared::frame::{field, kind};
use busway_shared::lane::LaneId;
use busway_shared::lane::maps::{Name, Rule};
use busway_shared::rule::Matcher;
use busway_shared::validate::Validator;
use fastrand::Rng;

#[test]
fn a_rule_matches_as_the_specification_says_in_the_daemons_form_and_the_kernels() {
    let (mut rng, mut validator, mut matcher) = (Rng::with_seed(5), Validator::new(0), Matcher::default());
    let mut matched = 0;
    for _ in 0..3000 {
        let mut message = rules::signal(&mut rng);
        if rng.u8(..8) == 0 {
            // A message of an unknown type needs no field, and the validator still remembers the last one's.
            message.kind = kind::SIGNAL + 1;
            message.fields.retain(|&(code, _)| code == field::SIGNATURE || rng.bool());
        }
        let bytes = &message.bytes()[..];
        let summary = validator.check(bytes).unwrap();
        assert!(matcher.matches(&[][..], bytes, summary));
        for rule in (0..60).map(|_| rules::rule(&mut rng)) {
            let (encoded, expected) = (rules::encode(&rule), rules::matches(&rule, &message));
            let stored = Rule::new(LaneId(0), &encoded);
            assert_eq!(matcher.matches(&encoded[..], bytes, summary), expected, "{rule:?} on {message:?}");
            assert_eq!(
                matcher.matches(&stored.conditions, bytes, summary),
                expected,
                "{rule:?} on {message:?}"
            );
            matched += usize::from(expected);
        }
    }
    assert!(matched > 10_000, "only {matched} matched");
}

#[test]
fn a_published_name_equals_only_itself() {
    let (mut validator, mut matcher) = (Validator::new(0), Matcher::default());
    for len in (3..40).chain(247..=255) {
        let name = "a.".to_owned() + &"x".repeat(len - 2);
        let bytes = &Message::signal().with_text(field::DESTINATION, &name).bytes()[..];
        let destination = validator.check(bytes).unwrap().field(field::DESTINATION).unwrap();
        let mut equals = |other: &str| {
            let other = Name::new(LaneId(0), other);
            matcher.equals(&other.text, other.len as usize, bytes, destination)
        };
        assert!(equals(&name) && !equals(&name[..len - 1]) && !equals(&format!("{name}x")));
        assert!((0..len).all(|at| !equals(&format!("{}y{}", &name[..at], &name[at + 1..]))));
    }
}
