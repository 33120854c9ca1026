//! The bus's CPU time for each signal, with 100 subscribers: through feeds, and through AddMatch.

use anyhow::{Context, Result};

use super::report::{Row, Sample};
use super::routes::Route;
use super::{Bench, Part, Workload};

const LOAD: &str = "feed-load";
const FEED: Route = Route::Busd("busd-feed");
const SUBSCRIBERS: u32 = 100;

pub(super) const PARTS: &[Part] = &[
    Part { name: "feed-paced-cpu", load: LOAD, run: |bench, name| measure(bench, name, "paced", 300) },
    Part { name: "feed-burst-cpu", load: LOAD, run: |bench, name| measure(bench, name, "burst", 1024) },
    Part { name: "feed-flood-cpu", load: LOAD, run: |bench, name| measure(bench, name, "flood", 1024) },
    Part { name: "feed-few-cpu", load: LOAD, run: |bench, name| measure(bench, name, "few", 5000) },
];

/// Says on standard error how much the feeds lost. The time is per signal that arrived, so a loss gains nothing.
fn measure(bench: &mut Bench, name: &'static str, kind: &'static str, count: u32) -> Result<Vec<Row>> {
    let (workload, mut losses) = (Workload { kind, count, bytes: 100, width: SUBSCRIBERS }, Vec::new());
    let rows = bench.compare(
        name,
        &[Route::DbusDaemon, Route::DbusBroker, Route::Daemon, FEED],
        |bench, route| {
            let mut load = bench.command(workload, bench.buses.address(route));
            load.env_remove("BUSWAY_BENCH_FEED").envs((route == FEED).then_some(("BUSWAY_BENCH_FEED", "1")));
            let before = bench.buses.busd.status(&bench.binaries)?;
            let mut figure = bench.time(&mut load)?;
            if route == FEED {
                let after = bench.buses.busd.status(&bench.binaries)?;
                let gain = |key| Some(after.feeds[key].as_f64()? - before.feeds[key].as_f64()?);
                let (delivered, lost) =
                    gain("delivered").zip(gain("lost")).context("busdctl shows no feeds")?;
                let share = lost / (delivered + lost);
                figure /= 1.0 - share;
                losses.push(format!("{:.1}%", share * 100.0));
            }
            Ok(Sample::of(figure))
        },
    )?;
    eprintln!("{name}: in each round the feeds lost {}", losses.join(" "));
    Ok(rows)
}
