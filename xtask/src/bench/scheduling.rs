//! What the scheduler makes of a bus: the slowest calls on a busy machine, and the context switches of a broadcast.

use anyhow::{Result, bail};
use rustix::process::{getpriority_process, setpriority_process};

use super::report::{Row, Sample};
use super::routes::Route;
use super::sd_bus::LOAD;
use super::{Bench, Part, Workload, staged};
use crate::usage;

pub(super) const PARTS: &[Part] = &[
    Part { name: "tail", load: LOAD, run: |bench, _| tail(bench) },
    Part {
        name: "switches-single",
        load: LOAD,
        run: |bench, name| switches(bench, [name, "switches-single-raised"], "fan-1", 200),
    },
    Part {
        name: "switches-flood",
        load: LOAD,
        run: |bench, name| switches(bench, [name, "switches-flood-raised"], "flood", 1600),
    },
];

/// As in the package's unit.
const RAISED: i32 = -10;

fn tail(bench: &mut Bench) -> Result<Vec<Row>> {
    let workload = Workload { kind: "tail", count: 10_000, bytes: 200, width: 1 };
    let figures = [("tail-p50", "us"), ("tail-p99", "us"), ("tail-p99.9", "us")];
    bench.compare_all(figures, &Route::BUSES, |bench, route| {
        match staged::run(bench, workload, route)?.figures[..] {
            [median, slow, slowest] => Ok([median, slow, slowest].map(Sample::of)),
            _ => bail!("the load printed no percentiles"),
        }
    })
}

fn switches(bench: &mut Bench, names: [&'static str; 2], kind: &'static str, count: u32) -> Result<Vec<Row>> {
    if super::lacks_root(names[0], "to raise a bus's priority") {
        return Ok(Vec::new());
    }
    let normal = getpriority_process(None)?;
    bench.compare_all(names.map(|name| (name, "switches")), &Route::BUSES, |bench, route| {
        let mut take = |niceness| {
            let threads = usage::threads(bench.buses.bus(route).server.0.id())?;
            let renice =
                |niceness| threads.iter().try_for_each(|&id| setpriority_process(Some(id), niceness));
            renice(niceness)?;
            let run = staged::run(bench, Workload { kind, count, bytes: 200, width: 10 }, route)?;
            renice(normal)?;
            anyhow::Ok(Sample {
                figure: (run.bus.wakeups + run.clients.wakeups) as f64 / f64::from(count),
                ..run.sample
            })
        };
        Ok([take(normal)?, take(RAISED)?])
    })
}
