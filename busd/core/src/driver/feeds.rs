//! `org.busway.Feeds1`: opening feeds, changing their rules and closing them.

use busway_shared::feed::{MAX_FILTER, encode_rule};
use busway_shared::index::Bucket;

use super::{Call, Interface, Sequel, method};
use crate::Bus;
use crate::error::Error;
use crate::feed::OPENED;
use crate::marshal::{Reader, Writer};
use crate::rule::Rule;

/// The most rules of one feed.
const MAX_RULES: usize = 128;

pub(super) const INTERFACE: Interface = Interface {
    name: "org.busway.Feeds1",
    any_path: false,
    optional: true,
    methods: &[
        method("Open", &["as"], OPENED, open),
        method("SetRules", &["t", "as"], "", set_rules),
        method("Close", &["t"], "", close),
    ],
    signals: &[],
    properties: &[],
};

fn open(bus: &mut Bus, call: &mut Call<'_>) -> Result<Writer, Error> {
    let rules = rules(bus, call, None)?;
    bus.open_feed(call.asker, rules, call.host)?;
    call.sequel = Sequel::AnswerLater;
    Ok(Writer::default())
}

fn set_rules(bus: &mut Bus, call: &mut Call<'_>) -> Result<Writer, Error> {
    let number = call.arguments.u64();
    let (slot, rules) = (bus.feeds.find(call.from, number)?, rules(bus, call, Some(number))?);
    bus.set_feed_rules(slot, rules, call.host);
    Ok(Writer::default())
}

fn close(bus: &mut Bus, call: &mut Call<'_>) -> Result<Writer, Error> {
    bus.close_feed(bus.feeds.find(call.from, call.arguments.u64())?, call.host);
    Ok(Writer::default())
}

/// Reads the rules for a new feed, or those that are to replace a feed's.
fn rules(bus: &Bus, call: &mut Call<'_>, replaced: Option<u64>) -> Result<Vec<Rule>, Error> {
    let too_many = || Error::FeedTooLarge(MAX_RULES, MAX_FILTER);
    let texts = call.arguments.array(4, MAX_RULES, Reader::string).ok_or_else(too_many)?;
    let kept = bus.feeds.rules_of(call.from).filter(|&(feed, _)| Some(feed) != replaced).count();
    let limit = bus.settings.limits.max_match_rules_per_connection;
    if bus.matches.count(call.from) + kept + texts.len() > limit {
        return Err(Error::TooManyRules(bus.unique_name(call.from).unwrap_or_default().into(), limit));
    }
    let (mut rules, mut encoded) = (Vec::new(), Vec::new());
    for text in texts {
        let rule = Rule::parse(text, bus.settings.hash_seed)?;
        if rule.eavesdrop || !rule.selects_broadcasts() {
            return Err(Error::NoFeedRule(text.into()));
        }
        encode_rule(Bucket::default(), &rule.conditions, &mut encoded);
        rules.push(rule);
    }
    (encoded.len() <= MAX_FILTER).then_some(rules).ok_or_else(too_many)
}
