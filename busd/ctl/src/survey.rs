//! What a bus can tell about its peers and their rules: Busway through `org.busway.Inspect1`, and other buses
//! through their statistics. A figure that the bus does not give is `None`, never zero.

mod peers;
mod process;
mod rule;
mod statistics;

use std::collections::HashMap;

use anyhow::{Error, Result, anyhow, bail};
use serde::Serialize;
use serde::de::DeserializeOwned;
use zbus::{Connection, Type, fdo};

pub use self::peers::{Peer, is_local, peers, process};
pub use self::process::{Process, command_line};
pub use self::rule::{Keys, Subject};
use crate::bus::{DRIVER, ask_busway, ask_driver, bus_name, is_denial, standard};
use crate::output;

pub const INSPECT: &str = "org.busway.Inspect1";

pub const RIGHT: &str = "that takes the right to monitor the bus: run busdctl as root, or as the bus's user";

const POLICY: &str = "the bus's policy denies org.busway.Inspect1: install Busway's org.busway.conf in \
                      /usr/share/dbus-1/system.d, and reload the bus";

pub struct Listing<T> {
    pub rows: Vec<T>,
    /// Whether the bus kept nothing back for want of the right to see it.
    pub is_complete: bool,
}

impl<T> Listing<T> {
    /// Tells the reader that other users' `things` are missing, if they are.
    pub fn warn_if_partial(&self, things: &str) {
        if !self.is_complete {
            output::complain(&format!("other users' {things} are not shown; {RIGHT}"));
        }
    }

    fn map<U>(self, convert: impl FnMut(T) -> U) -> Listing<U> {
        Listing { rows: self.rows.into_iter().map(convert).collect(), is_complete: self.is_complete }
    }
}

/// One match rule of one peer.
#[derive(Serialize)]
pub struct Rule {
    pub connection: String,
    #[serde(rename = "rule")]
    pub text: String,
    /// How many times the peer has added it.
    pub count: u32,
    pub hits: Option<u64>,
    /// `held`, or why the kernel does not hold it.
    pub kernel: Option<String>,
}

/// A rule as a reader can see it. The empty one matches everything.
pub fn rule_text(text: &str) -> &str {
    if text.is_empty() { "(empty)" } else { text }
}

/// Checks a peer's name on the command line.
pub fn peer_name(text: &str) -> Result<String, &'static str> {
    bus_name(text).map(|_| text.into())
}

/// Orders unique names by the age of their connections.
pub fn seniority(name: &str) -> (usize, &str) {
    (name.len(), name)
}

/// The error for a question about `what` that the bus refused.
pub fn refusal(what: &str, error: &zbus::Error) -> Error {
    if is_shut_out(error) {
        anyhow!("cannot get {what}: {POLICY} ({error})")
    } else if is_denial(error) {
        anyhow!("cannot get {what}: {RIGHT} ({error})")
    } else {
        anyhow!("cannot get {what}: {error}")
    }
}

/// Whether the policy stopped the question itself, as a stock system bus does even for root.
fn is_shut_out(error: &zbus::Error) -> bool {
    is_denial(error) && error.to_string().contains(&format!("interface=\"{INSPECT}\""))
}

/// The unique name of a name's owner.
pub async fn owner(connection: &Connection, name: &str) -> Result<Option<String>> {
    match ask_driver(connection, DRIVER, "GetNameOwner", &name).await {
        Ok(owner) => Ok(Some(owner)),
        Err(error) if matches!(standard(&error), Some(fdo::Error::NameHasNoOwner(_))) => Ok(None),
        Err(error) => Err(refusal(&format!("the owner of {name}"), &error)),
    }
}

/// As [`owner`], for a peer that the user named and that must exist.
pub async fn resolve(connection: &Connection, name: Option<&str>) -> Result<Option<String>> {
    let Some(name) = name else { return Ok(None) };
    match owner(connection, name).await? {
        Some(owner) => Ok(Some(owner)),
        // A monitor has lost its name, but Busway goes on listing it under that.
        None if peers::is_listed(connection, name).await => Ok(Some(name.into())),
        None => bail!("nobody on this bus has the name {name}; `busdctl list` shows who is there"),
    }
}

/// The reply to ListNames or ListActivatableNames.
pub async fn names(connection: &Connection, method: &str) -> Result<Vec<String>> {
    ask_driver(connection, DRIVER, method, &()).await.map_err(|error| refusal("the bus's names", &error))
}

/// All pages of one of Busway's lists, or `None` on another bus.
pub async fn pages<T: DeserializeOwned + Type>(
    connection: &Connection,
    method: &str,
    peer: Option<&str>,
) -> zbus::Result<Option<Listing<T>>> {
    let (mut rows, mut cursor) = (Vec::new(), String::new());
    loop {
        let arguments = (peer.unwrap_or_default(), cursor);
        let page: Option<(Vec<T>, String, bool)> =
            ask_busway(connection, INSPECT, method, &arguments).await?;
        let Some((page, next, sees_all)) = page else { return Ok(None) };
        rows.extend(page);
        if next.is_empty() {
            return Ok(Some(Listing { rows, is_complete: sees_all || peer.is_some() }));
        }
        cursor = next;
    }
}

/// The rules of all peers, or of the one with this unique name, by peer and then by text.
pub async fn rules(connection: &Connection, peer: Option<&str>) -> Result<Listing<Rule>> {
    let listed = pages(connection, "ListRules", peer).await;
    let mut rules = match listed.map_err(|error| refusal("the match rules", &error))? {
        Some(listing) => listing.map(|(connection, text, count, hits, kernel)| Rule {
            connection,
            text,
            count,
            // The bus does not count a feed's.
            hits: (kernel != "feed").then_some(hits),
            kernel: Some(kernel),
        }),
        None => Listing { rows: statistics::rules(connection, peer).await?, is_complete: true },
    };
    rules.rows.sort_unstable_by(|a, b| {
        (seniority(&a.connection), &a.text).cmp(&(seniority(&b.connection), &b.text))
    });
    Ok(rules)
}

/// All rules as they were at one moment: that of the call to GetAllMatchRules.
pub async fn rules_at_once(connection: &Connection) -> Result<Vec<Rule>> {
    statistics::rules(connection, None).await
}

/// Who each connection is.
pub struct Directory {
    peers: HashMap<String, Peer>,
    /// Stands for a peer that has left.
    nobody: Peer,
}

impl Directory {
    pub async fn read(connection: &Connection, peer: Option<&str>) -> Result<Self> {
        let peers =
            peers(connection, peer).await?.rows.into_iter().map(|peer| (peer.connection.clone(), peer));
        Ok(Self { peers: peers.collect(), nobody: Peer::default() })
    }

    pub fn peer(&self, name: &str) -> &Peer {
        self.peers.get(name).unwrap_or(&self.nobody)
    }

    pub fn process(&self, name: &str) -> &Process {
        &self.peer(name).process
    }
}
