//! What `busdctl capture` costs a call on the inline lane.

use std::process::Command;
use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::Value;

use super::report::{self, Row, Sample};
use super::routes::Route;
use super::{Bench, Part, Workload, sd_bus};
use crate::bus;
use crate::privileges::Privileges;
use crate::process::CommandExt;
use crate::tether::Tethered;

pub(super) const PARTS: &[Part] = &[Part { name: "capture", load: sd_bus::LOAD, run: measure }];

const CALLS: Workload = Workload { kind: "call", count: 10_000, bytes: 200, width: 1 };

fn measure(bench: &mut Bench, name: &'static str) -> Result<Vec<Row>> {
    let rows = bench.compare(name, &[Route::Inline, Route::Busd("captured")], |bench, route| {
        if route == Route::Inline { sd_bus::sample(bench, CALLS, route) } else { captured(bench) }
    })?;
    report::with_surcharge(rows, "capture-added")
}

fn captured(bench: &mut Bench) -> Result<Sample> {
    let directory = bus::directory()?;
    let file = directory.path().join("calls.pcapng");
    let mut capture = Tethered::command(Privileges::Inherited);
    capture.arg(bench.binaries.busdctl()).args([
        "--no-legend",
        "--address",
        bench.buses.address(Route::Inline),
    ]);
    let mut capture = Tethered::start(capture.args(["capture", "--output"]).arg(&file))?;
    // It makes the file once it is watching.
    while !file.exists() {
        ensure!(capture.ended()?.is_none(), "busdctl cannot capture");
        thread::sleep(Duration::from_millis(10));
    }
    let sample = sd_bus::sample(bench, CALLS, Route::Inline)?;
    capture.stop()?;

    let stats = Command::new(bench.binaries.busdctl()).args(["stats", "--json"]).arg(&file).read()?;
    let kept = serde_json::from_str::<Value>(&stats)?["total"]["messages"].as_u64().unwrap_or(0);
    let sent = 2 * u64::from(CALLS.count);
    ensure!(kept >= sent, "the capture has only {kept} of {sent} messages, so its cost would seem too low");
    Ok(sample)
}
