//! Calls of zbus, which gets the inline lane from the `busway` crate.

use anyhow::{Result, ensure};

use super::report::{Row, Sample};
use super::routes::Route;
use super::{Bench, Part, Workload};

pub(super) const LOAD: &str = "zbus-load";

pub(super) const PARTS: &[Part] = &[
    Part { name: "zbus-call", load: LOAD, run: |bench, name| measure(bench, name, "call") },
    Part { name: "zbus-threads", load: LOAD, run: |bench, name| measure(bench, name, "threads") },
];

fn measure(bench: &mut Bench, name: &'static str, kind: &'static str) -> Result<Vec<Row>> {
    let workload = Workload { kind, count: 4000, bytes: 200, width: 1 };
    bench.compare(name, &Route::BUSES, |bench, route| {
        let sample = sample(bench, workload, route)?;
        ensure!(route != Route::Inline || sample.kernel_share > Some(0.0), "the kernel carried no call");
        Ok(sample)
    })
}

pub(super) fn sample(bench: &mut Bench, workload: Workload, route: Route) -> Result<Sample> {
    let mut load = bench.command(workload, bench.buses.address(route));
    if route == Route::Daemon {
        load.env("BUSWAY_INLINE", "off");
    }
    bench.sample(&mut load, workload.count, route)
}
