//! `busdctl rules` over 100,000 rules: how long it takes, and how long the bus keeps others waiting meanwhile.

use anyhow::Result;

use super::report::{Row, Sample};
use super::routes::Route;
use super::{Bench, Part, Workload};

const LOAD: &str = "rules-load";

pub(super) const PARTS: &[Part] = &[
    Part { name: "rules-list", load: LOAD, run: |bench, name| measure(bench, name, "list") },
    Part { name: "rules-stall", load: LOAD, run: |bench, name| measure(bench, name, "stall") },
];

/// Only busd: dbus-broker does not list its rules, and dbus-daemon may not get through so many by the deadline.
fn measure(bench: &mut Bench, name: &'static str, kind: &'static str) -> Result<Vec<Row>> {
    let workload = Workload { kind, count: 1, bytes: 0, width: 100_000 };
    bench.compare(name, &[Route::Busd("busd")], |bench, route| {
        let mut load = bench.command(workload, bench.buses.address(route));
        let figure = bench.time(load.env("BUSWAY_BENCH_BUSDCTL", bench.binaries.busdctl()))?;
        Ok(Sample::of(figure))
    })
}
