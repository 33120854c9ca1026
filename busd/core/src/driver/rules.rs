//! The methods of `org.freedesktop.DBus` that add and remove match rules.

use super::Call;
use crate::error::Error;
use crate::marshal::Writer;
use crate::rule::Rule;
use crate::{Bus, Resource};

pub(super) fn add(bus: &mut Bus, call: &mut Call<'_>) -> Result<Writer, Error> {
    let limit = bus.settings.limits.max_match_rules_per_connection;
    if bus.matches.count(call.from) + bus.feeds.rules_of(call.from).count() >= limit {
        return Err(Error::TooManyRules(bus.unique_name(call.from).unwrap_or_default().into(), limit));
    }
    let rule = Rule::parse(call.arguments.string(), bus.settings.hash_seed)?;
    let eavesdrops = rule.eavesdrop;
    if eavesdrops {
        bus.check_privileged(call.from, "AddMatch", call.host)?;
    }
    let holder = (call.from, bus.peers.uid(call.from));
    bus.matches.holdings.check(holder, Resource::Rules, &bus.quotas)?;
    bus.matches.holdings.add(holder);
    bus.matches.add(call.from, rule, &bus.names, call.host);
    bus.raise_peaks(call.from);
    if eavesdrops {
        bus.count_watchers(Some(call.from), call.host);
    }
    Ok(Writer::default())
}

pub(super) fn remove(bus: &mut Bus, call: &mut Call<'_>) -> Result<Writer, Error> {
    let rule = Rule::parse(call.arguments.string(), bus.settings.hash_seed)?;
    bus.matches.remove(call.from, &rule, call.host)?;
    if rule.eavesdrop {
        bus.count_watchers(None, call.host);
    }
    Ok(Writer::default())
}
