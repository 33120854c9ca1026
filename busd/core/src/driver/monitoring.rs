//! `org.freedesktop.DBus.Monitoring`.

use super::{Call, Interface, Sequel, method};
use crate::Bus;
use crate::error::Error;
use crate::marshal::{Reader, Writer};
use crate::rule::Rule;

pub(super) const INTERFACE: Interface = Interface {
    name: "org.freedesktop.DBus.Monitoring",
    any_path: false,
    optional: true,
    methods: &[method("BecomeMonitor", &["as", "u"], "", become_monitor).privileged()],
    signals: &[],
    properties: &[],
};

/// Reads the first argument of a monitor or a tap.
pub(super) fn texts<'a>(bus: &Bus, call: &mut Call<'a>) -> Result<Vec<&'a str>, Error> {
    let limit = bus.settings.limits.max_match_rules_per_connection;
    (call.arguments.array(4, limit, Reader::string))
        .ok_or_else(|| Error::TooManyRules(bus.unique_name(call.from).unwrap_or_default().into(), limit))
}

/// No rule at all asks for everything.
pub(super) fn rules(bus: &Bus, mut texts: Vec<&str>) -> Result<Vec<Rule>, Error> {
    if texts.is_empty() {
        texts.push("");
    }
    texts.into_iter().map(|text| Rule::parse(text, bus.settings.hash_seed)).collect()
}

fn become_monitor(bus: &mut Bus, call: &mut Call<'_>) -> Result<Writer, Error> {
    let texts = texts(bus, call)?;
    if call.arguments.u32() != 0 {
        return Err(Error::MonitorFlags);
    }
    call.sequel = Sequel::Monitor(rules(bus, texts)?);
    bus.watchers.monitors.insert(call.from, Vec::new());
    bus.count_watchers(Some(call.from), call.host);
    Ok(Writer::default())
}
