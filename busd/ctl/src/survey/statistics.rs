//! `org.freedesktop.DBus.Debug.Stats`, as dbus-daemon and dbus-broker each fill it.

use std::collections::HashMap;

use anyhow::{Result, bail};
use zbus::{Connection, DeserializeDict, OwnedVariant, Type};

use super::peers::{Limit, Queue};
use super::{Peer, Rule, refusal};
use crate::bus::{ask_driver, is_denial};

const STATS: &str = "org.freedesktop.DBus.Debug.Stats";

/// Each limit, and what dbus-daemon and dbus-broker call its use. Neither tells the maximum.
const USES: [(&str, &[&str]); 7] = [
    ("max_names_per_connection", &["BusNames", "NameObjects"]),
    ("max_match_rules_per_connection", &["MatchRules", "Matches"]),
    ("max_replies_per_connection", &["ReplyObjects"]),
    ("max_incoming_bytes", &["IncomingBytes"]),
    ("max_incoming_unix_fds", &["IncomingFDs", "IncomingFds"]),
    ("max_outgoing_bytes", &["OutgoingBytes"]),
    ("max_outgoing_unix_fds", &["OutgoingFDs", "OutgoingFds"]),
];

type Figures = HashMap<String, u32>;
type Dictionary = HashMap<String, OwnedVariant>;

/// The reply to GetStats.
#[derive(DeserializeDict, Type)]
#[zbus(signature = "a{sv}")]
struct Totals {
    /// dbus-broker's: each peer's name, credentials and figures.
    #[zbus(rename = "org.bus1.DBus.Debug.Stats.PeerAccounting")]
    accounts: Option<Vec<(String, Dictionary, Figures)>>,
}

pub(super) async fn rules(connection: &Connection, only: Option<&str>) -> Result<Vec<Rule>> {
    let all: HashMap<String, Vec<String>> = match ask_driver(connection, STATS, "GetAllMatchRules", &()).await
    {
        Ok(all) => all,
        Err(error) if is_denial(&error) => return Err(refusal("the match rules", &error)),
        Err(error) => bail!(
            "this bus does not list its match rules, as Busway and dbus-daemon do ({error}); \
             on dbus-broker, `busdctl list` counts them"
        ),
    };
    let mut rules = Vec::new();
    // dbus-daemon repeats a peer's rules under each of its names.
    let is_wanted = |name: &str| only.map_or(name.starts_with(':'), |only| only == name);
    for (peer, texts) in all.into_iter().filter(|(name, _)| is_wanted(name)) {
        let mut counts = HashMap::new();
        texts.into_iter().for_each(|text| *counts.entry(text).or_default() += 1);
        let rule = |(text, count)| Rule { connection: peer.clone(), text, count, hits: None, kernel: None };
        rules.extend(counts.into_iter().map(rule));
    }
    Ok(rules)
}

/// Gives the peers what figures the bus has. Returns false if it keeps them from this user.
pub(super) async fn fill(connection: &Connection, peers: &mut [Peer]) -> bool {
    let totals: Totals = match ask_driver(connection, STATS, "GetStats", &()).await {
        Ok(totals) => totals,
        Err(error) => return !is_denial(&error),
    };
    let mut accounts: Option<HashMap<_, _>> = totals
        .accounts
        .map(|accounts| accounts.into_iter().map(|(name, _, figures)| (name, figures)).collect());
    for peer in peers {
        let figures = match &mut accounts {
            Some(accounts) => accounts.remove(&peer.connection),
            None => of_connection(connection, &peer.connection).await,
        };
        let figure =
            |keys: &[&str]| keys.iter().find_map(|key| figures.as_ref()?.get(*key).copied().map(u64::from));
        let limit = |(name, keys): &(&str, &[&str])| {
            Some((name.to_string(), Limit { used: figure(keys)?, max: None }))
        };
        peer.limits = USES.iter().filter_map(limit).collect();
        peer.queue = Queue {
            messages: figure(&["OutgoingMessages"]),
            bytes: figure(&["OutgoingBytes"]),
            descriptors: figure(&["OutgoingFDs", "OutgoingFds"]),
        };
    }
    true
}

async fn of_connection(connection: &Connection, name: &str) -> Option<Figures> {
    let reply: Dictionary = ask_driver(connection, STATS, "GetConnectionStats", &name).await.ok()?;
    Some(reply.into_iter().filter_map(|(key, value)| Some((key, u32::try_from(value).ok()?))).collect())
}
