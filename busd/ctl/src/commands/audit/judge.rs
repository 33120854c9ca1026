//! What is wrong with a match rule. A rule gets at most one verdict on what it asks for, the gravest, and one
//! for being a duplicate. The better rule mends all of its faults, and not only that one.

use std::collections::HashSet;

use serde::Serialize;

use crate::bus::{DRIVER, DRIVER_PATH};
use crate::survey::{Keys, Rule, Subject, seniority};

const NAME_OWNER_CHANGED: &str = "NameOwnerChanged";

/// All that the bus itself sends.
const BUS_SIGNALS: [&str; 6] = [
    NAME_OWNER_CHANGED,
    "NameAcquired",
    "NameLost",
    "ActivatableServicesChanged",
    "PropertiesChanged",
    "ActivationRequest",
];

/// The checks of a rule that something can match.
const CHECKS: [fn(&Keys, &Names) -> Option<Verdict>; 5] =
    [eavesdropping, catch_all, forgeable, misaddressed, every_name];

/// Rules that lack a sender for a good reason: a key, how its value begins, and the reason.
const OPEN_BY_DESIGN: [(&str, &str, &str); 4] = [
    (
        "interface",
        "org.freedesktop.systemd1.Agent",
        "systemd checks for itself that this signal comes from root.",
    ),
    ("interface", "ca.desrt.dconf.Writer", "The signal only makes dconf read its database again."),
    ("interface", "org.a11y.atspi.Event", "Every application sends these events."),
    ("path", "/org/mpris/MediaPlayer2", "Every media player sends these signals."),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Unsafe,
    Wasteful,
    Harmless,
}

#[derive(Serialize)]
pub struct Verdict {
    pub severity: Severity,
    pub kind: &'static str,
    pub reason: String,
    /// `None` if the rule should go. What only the program's author knows stands in angle brackets.
    pub better: Option<String>,
}

fn verdict(severity: Severity, kind: &'static str, reason: &str, better: Option<Keys>) -> Verdict {
    Verdict { severity, kind, reason: reason.into(), better: better.map(|keys| keys.to_string()) }
}

/// The names that have an owner or can be started.
pub struct Names {
    known: HashSet<String>,
    /// A unique name from before `known` was read. Later ones may be missing there.
    horizon: String,
}

impl Names {
    pub fn new(known: Vec<String>, horizon: &str) -> Self {
        Self { known: known.into_iter().collect(), horizon: horizon.into() }
    }

    fn has_left(&self, name: &str) -> bool {
        name.starts_with(':') && !self.known.contains(name) && seniority(name) < seniority(&self.horizon)
    }

    /// The service after which the rule's interface, first argument or path is named.
    fn likely_sender(&self, keys: &Keys) -> Option<String> {
        let is_generic = |interface: &&str| interface.starts_with("org.freedesktop.DBus.");
        let path = keys.get("path").or(keys.get("path_namespace"));
        let path = path.map(|path| path.trim_start_matches('/').replace('/', "."));
        let interface = keys.get("interface");
        let hints = [
            interface.filter(|it| !is_generic(it)),
            path.as_deref(),
            interface.filter(is_generic).and(keys.get("arg0")),
        ];
        let stems = |hint| std::iter::successors(Some(hint), |name: &&str| Some(name.rsplit_once('.')?.0));
        hints.into_iter().flatten().flat_map(stems).find_map(|name| self.known.get(name)).cloned()
    }
}

pub fn verdicts(rule: &Rule, names: &Names) -> impl Iterator<Item = Verdict> {
    // A monitor is meant to see everything.
    let keys = Keys::parse(&rule.text).filter(|_| rule.kernel.as_deref() != Some("monitor"));
    let fault = keys.as_ref().and_then(|keys| gravest(keys, names));
    let fault = fault.map(|fault| Verdict { better: fault.better.and_then(|it| mend(it, names)), ..fault });
    let duplicate = keys.filter(|_| rule.count > 1).map(|keys| {
        let reason = format!(
            "The peer has added it {} times, and once is enough. If the count grows, a RemoveMatch is missing.",
            rule.count
        );
        let better = fault.as_ref().map_or_else(|| Some(keys.to_string()), |fault| fault.better.clone());
        Verdict { severity: Severity::Wasteful, kind: "duplicate", reason, better }
    });
    fault.into_iter().chain(duplicate)
}

fn gravest(keys: &Keys, names: &Names) -> Option<Verdict> {
    let faults = CHECKS.iter().filter_map(|check| check(keys, names));
    unreachable(keys, names).or_else(|| faults.min_by_key(|fault| fault.severity))
}

/// The rule without the faults that it still has, or `None` if it should go.
fn mend(mut rule: String, names: &Names) -> Option<String> {
    for _ in CHECKS {
        match Keys::parse(&rule).and_then(|keys| gravest(&keys, names)) {
            Some(fault) if fault.severity != Severity::Harmless => rule = fault.better?,
            _ => break,
        }
    }
    Some(rule)
}

fn never(reason: &str, better: Option<Keys>) -> Option<Verdict> {
    Some(verdict(Severity::Wasteful, "never-matches", reason, better))
}

/// Rules that not even a forger can match.
fn unreachable(keys: &Keys, names: &Names) -> Option<Verdict> {
    if [keys.get("interface"), keys.get("sender")].contains(&Some("org.freedesktop.DBus.Local"))
        || keys.get("path") == Some("/org/freedesktop/DBus/Local")
    {
        return never("The D-Bus library makes up the Local signals itself. They never cross a bus.", None);
    }
    if !admits_broadcasts(keys) && !keys.eavesdrops() {
        return never(
            "Rules select only broadcast signals. What is addressed to a peer arrives without one.",
            None,
        );
    }
    let watched =
        keys.get("arg0").filter(|_| is_from_bus(keys) && keys.get("member") == Some(NAME_OWNER_CHANGED));
    let gone = keys.get("sender").into_iter().chain(watched).find(|name| names.has_left(name))?;
    never(&format!("{gone} has left the bus, and a unique name never returns."), None)
}

fn eavesdropping(keys: &Keys, _: &Names) -> Option<Verdict> {
    let reason = "It asks for other peers' private messages. On Busway it keeps everybody off the inline lane. \
                  A debugger should call BecomeMonitor.";
    let better = || admits_broadcasts(keys).then(|| keys.clone().without("eavesdrop"));
    keys.eavesdrops().then(|| verdict(Severity::Wasteful, "eavesdrop", reason, better()))
}

fn catch_all(keys: &Keys, _: &Names) -> Option<Verdict> {
    let reason = "Every broadcast on the bus wakes the process, whoever sends it.";
    let better =
        || keys.clone().with("type", "signal").with("sender", "<service>").with("interface", "<interface>");
    is_catch_all(keys).then(|| verdict(Severity::Wasteful, "catch-all", reason, Some(better())))
}

fn forgeable(keys: &Keys, names: &Names) -> Option<Verdict> {
    // A catch-all has a verdict of its own, and a rule for calls is about no signal.
    if keys.get("sender").is_some() || is_catch_all(keys) || !admits_broadcasts(keys) {
        return None;
    }
    let is_about_bus = keys.get("interface") == Some(DRIVER) || keys.get("path") == Some(DRIVER_PATH);
    if asks_for_owner_changes(keys) || is_about_bus && admits_owner_changes(keys) {
        let reason = "Any peer can forge NameOwnerChanged, and so make the process believe that a client or \
                      a service has come or gone.";
        return Some(verdict(Severity::Unsafe, "forgeable-owner-change", reason, Some(from_bus(keys))));
    }
    let sender = names.likely_sender(keys);
    let better = keys.clone().with("sender", sender.as_deref().unwrap_or("<service>"));
    let excuse = OPEN_BY_DESIGN.iter().find(|(key, stem, _)| {
        let rest = keys.get(key).and_then(|value| value.strip_prefix(stem));
        rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
    });
    Some(match excuse {
        Some((.., reason)) => verdict(Severity::Harmless, "no-sender", reason, Some(keys.clone())),
        None => {
            let reason = "Any peer can send such a signal. Unless the process checks the sender, it takes a \
                          forged one for real.";
            verdict(Severity::Unsafe, "no-sender", reason, Some(better))
        }
    })
}

/// Rules with a sender that never says what they ask for.
fn misaddressed(keys: &Keys, _: &Names) -> Option<Verdict> {
    if keys.get("interface") == Some(DRIVER) && asks_for_owner_changes(keys) && !is_from_bus(keys) {
        let better = from_bus(keys);
        let better =
            if keys.get("arg0").is_some() { better } else { better.with("arg0", keys.get("sender")?) };
        return never(
            "NameOwnerChanged comes from the bus, and not from the name that it is about.",
            Some(better),
        );
    }
    if !is_from_bus(keys) {
        return None;
    }
    if keys.get("member") == Some(NAME_OWNER_CHANGED) && !admits_owner_changes(keys) {
        let better = from_bus(keys).with("interface", DRIVER);
        return never("The bus sends NameOwnerChanged with another path or interface.", Some(better));
    }
    // The bus also sends systemd its ActivationRequest.
    let is_foreign = |name: &str| !name.starts_with(DRIVER) && name != "org.freedesktop.systemd1.Activator";
    let elsewhere = keys.clone().with("sender", "<service>");
    if keys.get("interface").is_some_and(is_foreign) {
        return never("The bus itself sends nothing on this interface.", Some(elsewhere));
    }
    let member =
        keys.get("member").filter(|member| !BUS_SIGNALS.contains(member) && admits_broadcasts(keys))?;
    let better = (keys.get("interface") != Some(DRIVER)).then_some(elsewhere);
    never(&format!("The bus itself has no signal {member}."), better)
}

fn every_name(keys: &Keys, _: &Names) -> Option<Verdict> {
    let reason = "Every peer that comes or goes wakes the process. Add a rule for each name that matters, or \
                  arg2='' to hear only of departures.";
    let is_narrowed = keys.iter().any(|(key, _)| key.starts_with("arg"));
    (is_from_bus(keys) && admits_owner_changes(keys) && !is_narrowed).then(|| {
        let better = keys.clone().with("member", NAME_OWNER_CHANGED).with("arg0", "<name>");
        verdict(Severity::Wasteful, "every-owner-change", reason, Some(better))
    })
}

fn admits_broadcasts(keys: &Keys) -> bool {
    keys.get("destination").is_none() && keys.get("type").is_none_or(|kind| kind == "signal")
}

fn is_catch_all(keys: &Keys) -> bool {
    keys.iter().all(|pair| matches!(pair, ("type" | "eavesdrop", _) | ("path_namespace", "/")))
}

fn is_from_bus(keys: &Keys) -> bool {
    keys.get("sender") == Some(DRIVER)
}

fn asks_for_owner_changes(keys: &Keys) -> bool {
    keys.get("member") == Some(NAME_OWNER_CHANGED) && keys.get("interface").is_none_or(|name| name == DRIVER)
}

/// Whether the header of the bus's own NameOwnerChanged meets the rule.
fn admits_owner_changes(keys: &Keys) -> bool {
    let arguments = keys.iter().map(|(key, _)| key).filter(|key| key.starts_with("arg"));
    arguments.fold(keys.clone(), Keys::without).matches(&Subject {
        kind: "signal",
        senders: &[DRIVER.into()],
        destinations: &[],
        path: Some(DRIVER_PATH),
        interface: Some(DRIVER),
        member: Some(NAME_OWNER_CHANGED),
        arguments: &[],
    })
}

/// The rule with the bus as its sender, and without a path that the bus does not use.
fn from_bus<'a>(keys: &Keys<'a>) -> Keys<'a> {
    let better = keys.clone().with("sender", DRIVER);
    if admits_owner_changes(&better) {
        better
    } else {
        better.without("path_namespace").with("path", DRIVER_PATH)
    }
}

#[cfg(test)]
mod tests;
