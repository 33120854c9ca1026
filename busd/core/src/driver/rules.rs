//! The methods of `org.freedesktop.DBus` that add and remove match rules.

use super::Call;
use crate::Bus;
use crate::error::Error;
use crate::marshal::Writer;
use crate::rule::Rule;

pub(super) fn add(bus: &mut Bus, call: &mut Call<'_>) -> Result<Writer, Error> {
    let limit = bus.settings.limits.max_match_rules_per_connection;
    if bus.matches.count(call.from) >= limit {
        return Err(Error::TooManyRules(bus.unique_name(call.from).unwrap_or_default().into(), limit));
    }
    let rule = Rule::parse(call.arguments.string(), bus.settings.hash_seed)?;
    if rule.eavesdrop && !bus.is_privileged(call.from) {
        return Err(Error::Unprivileged("AddMatch"));
    }
    bus.matches.add(call.from, rule, &bus.names, call.host);
    Ok(Writer::default())
}

pub(super) fn remove(bus: &mut Bus, call: &mut Call<'_>) -> Result<Writer, Error> {
    let rule = Rule::parse(call.arguments.string(), bus.settings.hash_seed)?;
    bus.matches.remove(call.from, &rule, call.host)?;
    Ok(Writer::default())
}
