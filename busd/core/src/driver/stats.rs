//! `org.freedesktop.DBus.Debug.Stats`. As in dbus-daemon, only the policy says who may call it.

use serde::{Deserialize, Serialize};

use super::{Call, Interface, NAME, method};
use crate::error::Error;
use crate::marshal::{Value, Writer, wire_len};
use crate::{Bus, PeerId};

pub(super) const INTERFACE: Interface = Interface {
    name: "org.freedesktop.DBus.Debug.Stats",
    any_path: false,
    optional: true,
    methods: &[
        method("GetStats", &[], "a{sv}", of_bus),
        method("GetConnectionStats", &["s"], "a{sv}", of_connection),
        method("GetAllMatchRules", &[], "a{sas}", match_rules),
    ],
    signals: &[],
    properties: &[],
};

/// The most match rules, and the most names, that there have been at once.
#[derive(Clone, Copy, Default, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Peaks {
    rules: usize,
    names: usize,
}

impl Peaks {
    fn raise(&mut self, rules: usize, names: usize) {
        *self = Self { rules: self.rules.max(rules), names: self.names.max(names) };
    }
}

#[derive(Default, Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Statistics {
    /// How many times statistics were asked for.
    serial: usize,
    overall: Peaks,
    per_connection: Peaks,
}

impl Bus {
    /// A peer has gained a rule or a name.
    pub(super) fn raise_peaks(&mut self, peer: PeerId) {
        let (rules, names) = (self.matches.count(peer), self.names.count(peer));
        self.statistics.overall.raise(self.matches.total(), self.names.total());
        self.statistics.per_connection.raise(rules, names);
        if let Some(peer) = self.peers.get_mut(peer) {
            peer.peaks.raise(rules, names);
        }
    }

    fn next_statistics(&mut self) -> usize {
        self.statistics.serial += 1;
        self.statistics.serial - 1
    }
}

fn entry((key, count): (&str, usize)) -> (&str, Option<Value<'_>>) {
    (key, Some(Value::U32(wire_len(count))))
}

fn of_bus(bus: &mut Bus, _: &mut Call<'_>) -> Result<Writer, Error> {
    let Statistics { overall, per_connection, .. } = bus.statistics;
    let counts = [
        ("Serial", bus.next_statistics()),
        ("ActiveConnections", bus.peers.named()),
        ("IncompleteConnections", bus.peers.nameless()),
        ("MatchRules", bus.matches.total()),
        ("PeakMatchRules", overall.rules),
        ("PeakMatchRulesPerConnection", per_connection.rules),
        ("BusNames", bus.names.total()),
        ("PeakBusNames", overall.names),
        ("PeakBusNamesPerConnection", per_connection.names),
    ];
    Ok(Writer::dictionary(counts.map(entry)))
}

fn of_connection(bus: &mut Bus, call: &mut Call<'_>) -> Result<Writer, Error> {
    let name = call.arguments.string();
    if name == NAME {
        return Err(Error::DriverStatistics);
    }
    let peer = bus.names.owner(name).ok_or_else(|| Error::NoOwner("statistics", name.into()))?;
    let peaks = bus.peers.get(peer).map(|peer| peer.peaks).unwrap_or_default();
    let backlog = call.host.backlog(peer);
    let counts = [
        ("Serial", bus.next_statistics()),
        ("MatchRules", bus.matches.count(peer)),
        ("PeakMatchRules", peaks.rules),
        ("BusNames", bus.names.count(peer)),
        ("PeakBusNames", peaks.names),
        ("OutgoingBytes", backlog.bytes),
        ("OutgoingFDs", backlog.descriptors),
    ];
    let unique_name = ("UniqueName", bus.unique_name(peer).map(Value::Str));
    Ok(Writer::dictionary(counts.map(entry).into_iter().chain([unique_name])))
}

fn match_rules(bus: &mut Bus, _: &mut Call<'_>) -> Result<Writer, Error> {
    let peers = bus.peers.all().into_iter().filter_map(|peer| Some((peer, bus.unique_name(peer)?)));
    let mut body = Writer::default();
    body.array(8, peers.filter(|(_, name)| bus.names.owner(name).is_some()), |body, (peer, name)| {
        body.string(name);
        body.array(4, bus.matches.of(peer), |body, rule| {
            // Such a reply is refused anyway, and all peers' rules can be many times as long.
            if !body.is_too_long() {
                body.string(&rule.to_string());
            }
        });
    });
    Ok(body)
}
