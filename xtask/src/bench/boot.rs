//! A replay of a Debian boot. The capture is made on first use, and stays in the cache.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::report::{Row, Sample};
use super::routes::Route;
use super::{Bench, Part, sd_bus};
use crate::process::{CommandExt, XTASK};
use crate::{packages, vm};

pub(super) const PARTS: &[Part] = &[Part { name: "boot", load: sd_bus::LOAD, run: measure }];

/// For each sample, since the machine's CPU time comes in ticks of 10 ms.
const REPLAYS: u32 = 10;

/// Each row, and the seconds of the replay's report that it adds up.
const FIGURES: [(&str, &[&str]); 4] = [
    ("boot-time", &["/time"]),
    ("boot-bus-cpu", &["/cpu/bus"]),
    ("boot-all-cpu", &["/cpu/bus", "/cpu/stand_ins"]),
    ("boot-machine-cpu", &["/cpu/machine"]),
];

fn measure(bench: &mut Bench, name: &'static str) -> Result<Vec<Row>> {
    let capture = packages::cache()?.join("boot.pcap");
    if !capture.exists() {
        if let Err(lack) = vm::capture::check() {
            eprintln!("xtask: leaving out {name}, which has no capture yet: {lack}");
            return Ok(Vec::new());
        }
        record(&capture).context("cannot capture a boot")?;
    }
    let mut delivered = None;
    bench.compare_all(FIGURES.map(|(name, _)| (name, "ms")), &Route::BUSES, |bench, route| {
        let (mut sums, mut carried, mut all) = (FIGURES.map(|_| 0.0), 0.0, 0.0);
        for _ in 0..REPLAYS {
            let report = replay(bench, &capture, route)?;
            let received = &report["messages"]["received"];
            let first = delivered.get_or_insert_with(|| received.clone());
            ensure!(received == first, "the peers got {received} messages, and {first} in the first replay");
            let number = |key: &&str| report.pointer(key).and_then(Value::as_f64);
            for (sum, (name, keys)) in sums.iter_mut().zip(FIGURES) {
                *sum += keys
                    .iter()
                    .map(number)
                    .sum::<Option<f64>>()
                    .with_context(|| format!("the replay gave no {name}"))?;
            }
            let [kernel, daemon] = ["/lanes/kernel", "/lanes/daemon"].map(|key| number(&key).unwrap_or(0.0));
            (carried, all) = (carried + kernel, all + kernel + daemon);
        }
        let kernel_share = (all > 0.0).then(|| carried / all);
        Ok(sums.map(|sum| Sample { kernel_share, ..Sample::of(sum * 1e3 / f64::from(REPLAYS)) }))
    })
}

fn record(capture: &Path) -> Result<()> {
    let cache = packages::cache()?;
    fs::create_dir_all(&cache)?;
    let new = tempfile::NamedTempFile::new_in(cache)?;
    // In a process of its own, because a guest's output is its process's.
    Command::new(&*XTASK).args(["bench", "--capture-boot"]).stdout(new.reopen()?).run()?;
    new.persist(capture)?;
    Ok(())
}

fn replay(bench: &mut Bench, capture: &Path, route: Route) -> Result<Value> {
    bench.signals.check()?;
    let mut replay = Command::new(bench.binaries.busdctl());
    replay.args(["replay", "--json", "--address", bench.buses.address(route)]).arg(capture);
    replay.args((route != Route::Inline).then_some("--no-inline")).env_remove("BUSWAY_INLINE");
    let report: Value = serde_json::from_str(&replay.read()?)?;
    ensure!(report["complete"] == true, "{} is damaged: delete it", capture.display());
    ensure!(report["peers"]["disconnected"] == 0, "the bus threw a peer out: {report}");
    Ok(report)
}
