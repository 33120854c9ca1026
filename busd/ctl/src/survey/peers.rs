//! The peers of a bus. Those that Busway does not describe get what the standard methods tell anyone.

use std::collections::{BTreeMap, HashMap};

use anyhow::Result;
use nix::unistd::{Uid, User};
use serde::Serialize;
use zbus::{Connection, DeserializeDict, Type};

use super::{Listing, POLICY, Process, is_shut_out, names, owner, pages, refusal, seniority, statistics};
use crate::bus::{DRIVER, ask_driver, is_denial};
use crate::output;

/// In the shape of its JSON.
#[derive(Default, Serialize)]
pub struct Peer {
    pub connection: String,
    pub names: Vec<String>,
    pub queued_names: Option<Vec<String>>,
    #[serde(flatten)]
    pub process: Process,
    pub uid: Option<u32>,
    pub user: Option<String>,
    pub monitor: Option<bool>,
    pub lane: Option<String>,
    /// Why it is not inline: a code, and a sentence.
    pub reason: Option<String>,
    pub why: Option<String>,
    pub queue: Queue,
    pub limits: BTreeMap<String, Limit>,
    pub kernel_messages: Option<u64>,
    pub declines: Option<BTreeMap<String, u64>>,
}

/// What the bus has yet to write to a peer.
#[derive(Default, Serialize)]
pub struct Queue {
    pub messages: Option<u64>,
    pub bytes: Option<u64>,
    pub descriptors: Option<u64>,
}

#[derive(Serialize)]
pub struct Limit {
    pub used: u64,
    /// `None` if the bus sets none, or does not tell.
    pub max: Option<u64>,
}

/// A row of ListPeers.
#[derive(DeserializeDict, Type)]
#[zbus(signature = "a{sv}", rename_all = "PascalCase")]
struct Row {
    unique_name: String,
    names: Vec<String>,
    queued_names: Option<Vec<String>>,
    #[zbus(rename = "ProcessID")]
    pid: Option<u32>,
    #[zbus(rename = "UnixUserID")]
    uid: Option<u32>,
    monitor: Option<bool>,
    lane: Option<String>,
    reason: Option<String>,
    why: Option<String>,
    queued_messages: Option<u64>,
    queued_bytes: Option<u64>,
    queued_descriptors: Option<u64>,
    limits: BTreeMap<String, (u64, u64)>,
    kernel_messages: Option<u64>,
    declines: Option<BTreeMap<String, u64>>,
}

#[derive(Default, DeserializeDict, Type)]
#[zbus(signature = "a{sv}")]
struct Credentials {
    #[zbus(rename = "ProcessID")]
    pid: Option<u32>,
    #[zbus(rename = "UnixUserID")]
    uid: Option<u32>,
}

impl From<Row> for Peer {
    fn from(row: Row) -> Self {
        let limit = |(used, max)| Limit { used, max: (max != u64::MAX).then_some(max) };
        let limits = row.limits.into_iter().map(|(name, figures)| (name, limit(figures)));
        Self {
            connection: row.unique_name,
            names: row.names,
            queued_names: row.queued_names,
            process: Process { pid: row.pid, ..Process::default() },
            uid: row.uid,
            user: None,
            monitor: row.monitor,
            lane: row.lane,
            reason: row.reason,
            why: row.why,
            queue: Queue {
                messages: row.queued_messages,
                bytes: row.queued_bytes,
                descriptors: row.queued_descriptors,
            },
            limits: limits.collect(),
            kernel_messages: row.kernel_messages,
            declines: row.declines,
        }
    }
}

/// All peers, the oldest first, or the one with this unique name.
pub async fn peers(connection: &Connection, only: Option<&str>) -> Result<Listing<Peer>> {
    let mut peers = match pages::<Row>(connection, "ListPeers", only).await {
        Ok(Some(listing)) => listing.map(Peer::from),
        Ok(None) => {
            let mut rows = in_public(connection, only).await?;
            Listing { is_complete: statistics::fill(connection, &mut rows).await, rows }
        }
        Err(error) if is_denial(&error) => {
            if is_shut_out(&error) {
                output::complain(POLICY);
            }
            Listing { rows: Vec::new(), is_complete: false }
        }
        Err(error) => return Err(refusal("the peers", &error)),
    };
    if !peers.is_complete {
        peers.rows.extend(in_public(connection, only).await?);
    }
    // The sort is stable, so a peer's full description stays.
    peers.rows.sort_by(|a, b| seniority(&a.connection).cmp(&seniority(&b.connection)));
    peers.rows.dedup_by(|a, b| a.connection == b.connection);

    let is_local = is_local(connection).await;
    let mut users = HashMap::new();
    for peer in &mut peers.rows {
        peer.names.sort_unstable();
        if is_local {
            peer.process = peer.process.pid.map(Process::read).unwrap_or_default();
            peer.user = peer.uid.and_then(|uid| users.entry(uid).or_insert_with(|| user_name(uid)).clone());
        }
    }
    Ok(peers)
}

/// Across TCP, a proxy or a PID namespace, the bus's numbers name other processes than they do here.
pub async fn is_local(connection: &Connection) -> bool {
    let own_name = connection.unique_name().map_or("", |name| name.as_str());
    credentials(connection, own_name).await.is_ok_and(|own| own.pid == Some(std::process::id()))
}

/// The process of one peer, for the price of one call.
pub async fn process(connection: &Connection, name: &str, is_local: bool) -> Process {
    match credentials(connection, name).await.unwrap_or_default().pid {
        Some(pid) if is_local => Process::read(pid),
        pid => Process { pid, ..Process::default() },
    }
}

pub(super) async fn is_listed(connection: &Connection, name: &str) -> bool {
    matches!(pages::<Row>(connection, "ListPeers", Some(name)).await, Ok(Some(_)))
}

fn user_name(uid: u32) -> Option<String> {
    Some(User::from_uid(Uid::from_raw(uid)).ok()??.name)
}

async fn credentials(connection: &Connection, name: &str) -> zbus::Result<Credentials> {
    ask_driver(connection, DRIVER, "GetConnectionCredentials", &name).await
}

async fn in_public(connection: &Connection, only: Option<&str>) -> Result<Vec<Peer>> {
    let (unique, well_known): (Vec<_>, Vec<_>) =
        names(connection, "ListNames").await?.into_iter().partition(|name| name.starts_with(':'));
    let mut peers = HashMap::new();
    for name in unique.into_iter().filter(|name| only.is_none_or(|only| only == name)) {
        // It may have left by now.
        let Credentials { pid, uid } = credentials(connection, &name).await.unwrap_or_default();
        let process = Process { pid, ..Process::default() };
        peers.insert(name.clone(), Peer { connection: name, process, uid, ..Peer::default() });
    }
    for name in well_known {
        if let Some(peer) = owner(connection, &name).await?.and_then(|owner| peers.get_mut(&owner)) {
            peer.names.push(name);
        }
    }
    Ok(peers.into_values().collect())
}
