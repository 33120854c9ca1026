//! `busdctl quota`: what each user has of its quota, and which peers hold it.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::process::ExitCode;

use anyhow::{Context, Result};
use busway_core::Resource;
use serde::Serialize;

use crate::bus::{Bus, ask_busway};
use crate::output::{self, BAD, Cell, DOUBTFUL, Table};
use crate::survey::{self, Directory, INSPECT, Process};

#[derive(clap::Args)]
pub struct Quota {
    /// Only this peer and its user: a unique or a well-known name
    #[arg(value_parser = survey::peer_name)]
    peer: Option<String>,
}

/// The reply to GetQuotas: each user, with what it uses of each resource and may use, and whether those are all.
type Quotas = (Vec<(u32, BTreeMap<String, (u64, u64)>)>, bool);

/// A row of ListCharges: the peer, what it holds, and how often it was refused and slowed.
type Listed = (String, BTreeMap<String, u64>, u64, u64);

#[derive(Serialize)]
struct Report<'a> {
    complete: bool,
    users: Vec<User<'a>>,
    /// Those that hold the most bytes come first.
    peers: Vec<Holder<'a>>,
}

#[derive(Serialize)]
struct User<'a> {
    uid: Option<u32>,
    user: Option<&'a str>,
    quota: BTreeMap<String, Share>,
}

#[derive(Serialize)]
struct Share {
    used: u64,
    max: Option<u64>,
}

#[derive(Serialize)]
struct Holder<'a> {
    connection: &'a str,
    #[serde(flatten)]
    process: &'a Process,
    uid: Option<u32>,
    user: Option<&'a str>,
    holds: &'a BTreeMap<String, u64>,
    refused: u64,
    slowed: u64,
}

impl Quota {
    pub fn execute(self, bus: &Bus) -> Result<ExitCode> {
        let (quotas, charges, directory) = bus.with_connection(async |connection| {
            let refusal = |error| survey::refusal("the quotas", &error);
            let absent =
                "this bus does not tell of quotas, as Busway does; `busdctl status PEER` shows what it has";
            let peer = survey::resolve(connection, self.peer.as_deref()).await?;
            let charges = survey::pages::<Listed>(connection, "ListCharges", peer.as_deref()).await;
            let charges = charges.map_err(refusal)?.context(absent)?;
            let quotas: Option<Quotas> =
                ask_busway(connection, INSPECT, "GetQuotas", &()).await.map_err(refusal)?;
            Ok((quotas.context(absent)?.0, charges, Directory::read(connection, peer.as_deref()).await?))
        })?;
        let holders = charges.rows.iter().map(|(connection, holds, refused, slowed)| {
            let peer = directory.peer(connection);
            let (process, uid, user) = (&peer.process, peer.uid, peer.user.as_deref());
            Holder { connection, process, uid, user, holds, refused: *refused, slowed: *slowed }
        });
        let mut peers: Vec<_> = holders.collect();
        peers.sort_by_cached_key(|peer| {
            let order = [Resource::Bytes, Resource::UnfinishedBytes, Resource::Calls, Resource::Rules];
            Reverse(order.map(|resource| peer.held(resource)))
        });

        let names: BTreeMap<_, _> = peers.iter().map(|peer| (peer.uid, peer.user)).collect();
        let users = quotas.into_iter().filter_map(|(uid, quota)| {
            let uid = Some(uid).filter(|&uid| uid != u32::MAX);
            let user = names.get(&uid).copied().or(self.peer.is_none().then_some(None))?;
            let share = |(used, max)| Share { used, max: Some(max).filter(|&max| max != u64::MAX) };
            Some(User { uid, user, quota: quota.into_iter().map(|(key, it)| (key, share(it))).collect() })
        });
        let report = Report { complete: charges.is_complete, users: users.collect(), peers };
        output::show(&report, || report.users_text() + "\n" + &report.peers_text())?;
        charges.warn_if_partial("quotas");
        Ok(ExitCode::SUCCESS)
    }
}

impl Holder<'_> {
    fn held(&self, resource: Resource) -> Option<u64> {
        self.holds.get(resource.key()).copied()
    }
}

fn user_cell(user: Option<&str>, uid: Option<u32>) -> Cell {
    user.map_or_else(|| uid.into(), Into::into)
}

fn flagged(count: u64) -> Cell {
    if count > 0 { Cell::from(count).styled(BAD) } else { count.into() }
}

impl Report<'_> {
    fn users_text(&self) -> String {
        let mut table = Table::new(["USER", "QUOTA", ">USED", ">MAX"]);
        for User { uid, user, quota } in &self.users {
            for (key, &Share { used, max }) in
                Resource::ALL.iter().filter_map(|it| quota.get_key_value(it.key()))
            {
                let is_high = max.is_some_and(|max| used > max / 2);
                let used = if is_high { Cell::from(used).styled(DOUBTFUL) } else { used.into() };
                table.row([user_cell(*user, *uid), key.into(), used, max.into()]);
            }
        }
        table.text()
    }

    fn peers_text(&self) -> String {
        let mut table = Table::new([
            "CONNECTION",
            ">PID",
            "PROCESS",
            "USER",
            ">BYTES",
            ">FDS",
            ">UNFINISHED",
            ">WINDOW",
            ">RULES",
            ">NAMES",
            ">CALLS",
            ">REFUSED",
            ">SLOWED",
        ]);
        for peer in &self.peers {
            let held = |resource| peer.held(resource).into();
            table.row([
                peer.connection.into(),
                peer.process.pid.into(),
                peer.process.name.as_ref().into(),
                user_cell(peer.user, peer.uid),
                held(Resource::Bytes),
                held(Resource::Descriptors),
                held(Resource::UnfinishedBytes),
                held(Resource::WindowBytes),
                held(Resource::Rules),
                held(Resource::Names),
                held(Resource::Calls),
                flagged(peer.refused),
                flagged(peer.slowed),
            ]);
        }
        table.text()
    }
}
