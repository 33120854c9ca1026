//! The longest pause that a client sees while a bus with 1,000 connections is re-executed.

use std::io::Read;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::report::{self, Row, Sample};
use super::routes::Route;
use super::{Bench, Part, Workload, sd_bus};
use crate::process::CommandExt;

pub(super) const PARTS: &[Part] = &[Part { name: "reexec", load: sd_bus::LOAD, run: measure }];

const CROWD: Workload = Workload { kind: "crowd", count: 1000, bytes: 0, width: 10 };
const PAUSE: Workload = Workload { kind: "pause", count: 1, bytes: 200, width: 1 };

fn measure(bench: &mut Bench, name: &'static str) -> Result<Vec<Row>> {
    let (mut all, mut worst) = (Vec::new(), Vec::new());
    for route in [Route::Daemon, Route::Inline] {
        let pauses = beside_a_crowd(bench, route).with_context(|| format!("on {}", route.name()))?;
        worst.push((
            route,
            pauses.iter().copied().max_by(|a, b| a.figure.total_cmp(&b.figure)).into_iter().collect(),
        ));
        all.push((route, pauses));
    }
    let rows = report::summarise(name, &all).into_iter().chain(report::summarise("reexec-worst", &worst));
    Ok(rows.map(|row| row.counting("ms")).collect())
}

/// Each round's pause, in ms.
fn beside_a_crowd(bench: &mut Bench, route: Route) -> Result<Vec<Sample>> {
    // It leaves at the end of its input.
    let mut crowd = bench.preloaded(CROWD, route).stdin(Stdio::piped()).stdout(Stdio::piped()).start()?;
    crowd
        .stdout
        .as_mut()
        .context("no pipe from the crowd")?
        .read_exact(&mut [0])
        .context("the crowd failed")?;
    let mut pauses = Vec::new();
    for _ in 0..bench.rounds {
        let mut load = bench.preloaded(PAUSE, route);
        let sample = bench.sample(load.env("BUSWAY_BENCH_BUSDCTL", bench.binaries.busdctl()), 1, route)?;
        // The processes whose wake-ups were counted at the start are gone.
        pauses.push(Sample { figure: sample.figure / 1e3, wakeups: None, ..sample });
    }
    let mut status = Command::new(bench.binaries.busdctl());
    let status = status.args(["--address", bench.buses.address(route), "status", "--json"]).read()?;
    let peers = &serde_json::from_str::<Value>(&status)?["peers"];
    let present = peers[if route == Route::Inline { "inline" } else { "total" }].as_u64();
    ensure!(present >= Some(CROWD.count.into()), "the crowd is not all on that lane: {peers}");
    ensure!(crowd.wait()?.success(), "the crowd failed");
    Ok(pauses)
}
