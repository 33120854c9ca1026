//! `busdctl list`: one line for each peer.

use std::process::ExitCode;

use anyhow::Result;
use serde::Serialize;

use crate::bus::Bus;
use crate::output::{self, BAD, Cell, GOOD, Table};
use crate::survey::{self, Peer};

/// From this percentage of a limit on, the figure stands out.
const NEARLY_FULL: u64 = 80;

#[derive(clap::Args)]
#[command(after_help = "QUEUE is in bytes, and LIMITS is the use of the peer's fullest limit.")]
pub struct List {}

#[derive(Serialize)]
struct Report<'a> {
    complete: bool,
    peers: &'a [Peer],
}

impl List {
    pub fn execute(self, bus: &Bus) -> Result<ExitCode> {
        let peers = bus.with_connection(async |connection| survey::peers(connection, None).await)?;
        output::show(&Report { complete: peers.is_complete, peers: &peers.rows }, || text(&peers.rows))?;
        peers.warn_if_partial("figures");
        Ok(ExitCode::SUCCESS)
    }
}

fn text(peers: &[Peer]) -> String {
    let mut table = Table::new([
        "CONNECTION",
        ">PID",
        "PROCESS",
        "USER",
        "UNIT",
        "LANE",
        ">QUEUE",
        ">RULES",
        ">LIMITS",
        "DECLINES",
        "NAMES",
    ]);
    for peer in peers {
        table.row([
            (&peer.connection).into(),
            peer.process.pid.into(),
            peer.process.name.as_ref().into(),
            peer.user.as_ref().map_or_else(|| peer.uid.into(), Cell::from),
            peer.process.unit.as_ref().into(),
            match (&peer.lane, &peer.reason) {
                (Some(lane), Some(reason)) => format!("{lane}:{reason}").into(),
                (Some(lane), None) => Cell::from(lane).styled(GOOD),
                (None, _) => output::UNKNOWN.into(),
            },
            peer.queue.bytes.into(),
            peer.limits.get("max_match_rules_per_connection").map(|limit| limit.used).into(),
            fullest_limit(peer).into(),
            declines(peer).into(),
            peer.names.join(",").into(),
        ]);
    }
    table.text()
}

fn fullest_limit(peer: &Peer) -> Option<Cell> {
    // The window's figure is only an upper bound, which a healthy peer reaches too.
    let limits = peer.limits.iter().filter(|(name, _)| *name != "window");
    let percent =
        limits.filter_map(|(_, limit)| limit.used.saturating_mul(100).checked_div(limit.max?)).max()?;
    let cell = Cell::from(format!("{percent}%"));
    Some(if percent >= NEARLY_FULL { cell.styled(BAD) } else { cell })
}

fn declines(peer: &Peer) -> Option<String> {
    let happened = peer.declines.as_ref()?.iter().filter(|&(_, &count)| count != 0);
    let reasons: Vec<_> = happened.map(|(reason, count)| format!("{reason}:{count}")).collect();
    Some(if reasons.is_empty() { "0".into() } else { reasons.join(",") })
}
