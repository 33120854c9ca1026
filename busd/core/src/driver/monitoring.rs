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

fn become_monitor(bus: &mut Bus, call: &mut Call<'_>) -> Result<Writer, Error> {
    let limit = bus.settings.limits.max_match_rules_per_connection;
    let mut texts = (call.arguments.array(4, limit, Reader::string))
        .ok_or_else(|| Error::TooManyRules(bus.unique_name(call.from).unwrap_or_default().into(), limit))?;
    if call.arguments.u32() != 0 {
        return Err(Error::MonitorFlags);
    }
    if texts.is_empty() {
        texts.push("");
    }
    let rules = texts.into_iter().map(|text| Rule::parse(text, bus.settings.hash_seed));
    call.sequel = Sequel::Monitor(rules.collect::<Result<_, _>>()?);
    bus.watchers.monitors.insert(call.from, Vec::new());
    bus.count_watchers(Some(call.from), call.host);
    Ok(Writer::default())
}
