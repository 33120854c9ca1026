//! `busdctl pools`: the names that several connections own together, and how their calls are shared out.

use std::process::ExitCode;

use anyhow::{Context, Result};
use serde::Serialize;

use crate::bus::{Bus, ask_busway};
use crate::output::{self, Table};
use crate::survey::{self, Directory, INSPECT, Listing, Process};

#[derive(clap::Args)]
pub struct Pools {}

/// A row of ListPools: a name, and each member with its pending calls and those that each lane gave it.
type Listed = (String, Vec<(String, u64, u64, u64)>);

#[derive(Serialize)]
struct Report<'a> {
    complete: bool,
    pools: Vec<Pool<'a>>,
}

#[derive(Serialize)]
struct Pool<'a> {
    name: &'a str,
    /// The first is the name's owner to whoever asks for one.
    members: Vec<Member<'a>>,
}

#[derive(Serialize)]
struct Member<'a> {
    connection: &'a str,
    #[serde(flatten)]
    process: &'a Process,
    pending: u64,
    kernel_calls: u64,
    daemon_calls: u64,
}

impl Pools {
    pub fn execute(self, bus: &Bus) -> Result<ExitCode> {
        let (listing, directory) = bus.with_connection(async |connection| {
            let reply = ask_busway::<(Vec<Listed>, bool)>(connection, INSPECT, "ListPools", &()).await;
            let (rows, is_complete) = reply
                .map_err(|error| survey::refusal("the pools", &error))?
                .context("this bus has no pools, as Busway does; `busdctl list` shows who owns each name")?;
            Ok((Listing { rows, is_complete }, Directory::read(connection, None).await?))
        })?;
        let pools = listing.rows.iter().map(|(name, members)| {
            let members = members.iter().map(|&(ref connection, pending, kernel_calls, daemon_calls)| {
                let process = directory.process(connection);
                Member { connection, process, pending, kernel_calls, daemon_calls }
            });
            Pool { name, members: members.collect() }
        });
        let report = Report { complete: listing.is_complete, pools: pools.collect() };
        output::show(&report, || report.text())?;
        listing.warn_if_partial("pools");
        Ok(ExitCode::SUCCESS)
    }
}

impl Report<'_> {
    fn text(&self) -> String {
        let mut table =
            Table::new(["POOL", "MEMBER", ">PID", "PROCESS", "UNIT", ">PENDING", ">KERNEL", ">DAEMON"]);
        for Pool { name, members } in &self.pools {
            // A pool without members has a row all the same.
            for member in members.iter().map(Some).chain(members.is_empty().then_some(None)) {
                let process = member.map(|member| member.process);
                table.row([
                    (*name).into(),
                    member.map(|member| member.connection).into(),
                    process.and_then(|process| process.pid).into(),
                    process.and_then(|process| process.name.as_ref()).into(),
                    process.and_then(|process| process.unit.as_ref()).into(),
                    member.map(|member| member.pending).into(),
                    member.map(|member| member.kernel_calls).into(),
                    member.map(|member| member.daemon_calls).into(),
                ]);
            }
        }
        table.text()
    }
}
