//! `busdctl pending`: the calls that await a reply, and those among them that wait for each other.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::process::ExitCode;

use anyhow::{Context, Result};
use petgraph::algo::kosaraju_scc;
use petgraph::graphmap::DiGraphMap;
use serde::Serialize;

use crate::bus::Bus;
use crate::output::{self, BAD, Cell, Table};
use crate::survey::{self, Directory, Process};

#[derive(clap::Args)]
pub struct Pending {}

/// A row of ListCalls: caller, callee, serial, age, member and lane.
type Listed = (String, String, u32, u64, String, String);

#[derive(Serialize)]
struct Report<'a> {
    complete: bool,
    calls: Vec<Call<'a>>,
    /// Each cycle's peers. The cycle with the oldest call comes first.
    cycles: Vec<Vec<Party<'a>>>,
}

#[derive(Serialize)]
struct Call<'a> {
    caller: Party<'a>,
    callee: Party<'a>,
    serial: u32,
    age_microseconds: u64,
    member: &'a str,
    lane: &'a str,
    /// Counted from 1.
    cycle: Option<usize>,
}

#[derive(Serialize)]
struct Party<'a> {
    connection: &'a str,
    names: &'a [String],
    #[serde(flatten)]
    process: &'a Process,
}

impl Pending {
    pub fn execute(self, bus: &Bus) -> Result<ExitCode> {
        let (mut listing, directory) = bus.with_connection(async |connection| {
            let listing = survey::pages::<Listed>(connection, "ListCalls", None).await;
            let listing = listing.map_err(|error| survey::refusal("the pending calls", &error))?.context(
                "this bus does not list its pending calls, as Busway does; \
                 on dbus-broker, `busdctl status PEER` counts them",
            )?;
            Ok((listing, Directory::read(connection, None).await?))
        })?;
        listing.rows.sort_by_key(|&(_, _, serial, age, ..)| (Reverse(age), serial));

        let party = |connection| {
            let peer = directory.peer(connection);
            Party { connection, names: &peer.names, process: &peer.process }
        };
        let waits: Vec<_> = listing.rows.iter().map(|(caller, callee, ..)| (&**caller, &**callee)).collect();
        let (marks, cycles) = cycles(&waits);
        let calls =
            listing.rows.iter().zip(marks).map(|((caller, callee, serial, age, member, lane), cycle)| {
                let (caller, callee) = (party(caller), party(callee));
                Call { caller, callee, serial: *serial, age_microseconds: *age, member, lane, cycle }
            });
        let cycles = cycles.into_iter().map(|peers| peers.into_iter().map(party).collect());
        let report =
            Report { complete: listing.is_complete, calls: calls.collect(), cycles: cycles.collect() };
        output::show(&report, || report.text())?;
        listing.warn_if_partial("calls");
        Ok(ExitCode::SUCCESS)
    }
}

/// The number of the cycle that each wait of a caller for a callee is part of, and each cycle's peers.
/// Cycles that share a peer count as one.
fn cycles<'a>(waits: &[(&'a str, &'a str)]) -> (Vec<Option<usize>>, Vec<Vec<&'a str>>) {
    let mut groups = kosaraju_scc(&DiGraphMap::<_, ()>::from_edges(waits));
    let group_of: HashMap<_, _> = groups
        .iter()
        .enumerate()
        .flat_map(|(group, peers)| peers.iter().map(move |&peer| (peer, group)))
        .collect();
    let (mut numbers, mut cycles) = (HashMap::new(), Vec::new());
    let mark = |(caller, callee): &(&str, &str)| {
        let group = group_of[caller];
        (group == group_of[callee]).then(|| {
            *numbers.entry(group).or_insert_with(|| {
                groups[group].sort_by_key(|peer| survey::seniority(peer));
                cycles.push(std::mem::take(&mut groups[group]));
                cycles.len()
            })
        })
    };
    (waits.iter().map(mark).collect(), cycles)
}

impl Party<'_> {
    fn name(&self) -> &str {
        self.names.first().map_or(self.connection, String::as_str)
    }
}

impl Report<'_> {
    fn text(&self) -> String {
        let mut table = Table::new([
            ">AGE", "CALLER", "PROCESS", "CALLEE", "PROCESS", "MEMBER", ">SERIAL", "LANE", "CYCLE",
        ]);
        for call in &self.calls {
            let milliseconds = call.age_microseconds / 1000;
            table.row([
                format!("{}.{:03}s", milliseconds / 1000, milliseconds % 1000).into(),
                call.caller.name().into(),
                call.caller.process.name.as_ref().into(),
                call.callee.name().into(),
                call.callee.process.name.as_ref().into(),
                call.member.into(),
                call.serial.into(),
                call.lane.into(),
                call.cycle.map_or_else(|| "".into(), |cycle| Cell::from(cycle).styled(BAD)),
            ]);
        }
        let mut text = table.text();
        for (peers, number) in self.cycles.iter().zip(1..).filter(|_| output::wants_legend()) {
            let what =
                if peers.len() == 1 { "this peer waits for itself" } else { "these wait for each other" };
            text += &format!("\n{}: {what}\n", output::paint(BAD, &format!("Cycle {number}")));
            for peer in peers {
                text += &format!("  {}\n", output::printable(&peer.process.introduce(peer.name())));
            }
        }
        text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_calls_on_a_cycle_are_marked_and_the_oldest_cycle_is_the_first() {
        let waits =
            [("x", "a"), ("d", "e"), ("a", "b"), ("b", "c"), ("c", "a"), ("c", "d"), ("e", "d"), ("s", "s")];
        let (marks, cycles) = cycles(&waits);
        assert_eq!(marks, [None, Some(1), Some(2), Some(2), Some(2), None, Some(1), Some(3)]);
        assert_eq!(cycles, [&["d", "e"][..], &["a", "b", "c"], &["s"]]);
    }
}
