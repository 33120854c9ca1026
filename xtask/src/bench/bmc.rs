//! A BMC's load, under the system bus's policy: sensors that change every second, while a mapper introspects.

use anyhow::Result;

use super::policy::Policy;
use super::report::{Row, Sample};
use super::routes::Route;
use super::{Bench, Part, Workload, sd_bus, staged};

pub(super) const PARTS: &[Part] =
    &[Part { name: "bmc", load: sd_bus::LOAD, run: |bench, _| bench.under(Policy::System, measure) }];

pub(super) const SERVICES: u32 = 30;
const SECONDS: u32 = 1;

fn measure(bench: &mut Bench) -> Result<Vec<Row>> {
    let workload = Workload { kind: "bmc", count: SECONDS, bytes: 0, width: SERVICES };
    let figures = [("bmc-walk", "ms"), ("bmc-bus-cpu", "ms"), ("bmc-all-cpu", "ms")];
    bench.compare_all(figures, &Route::BUSES, |bench, route| {
        let staged::Run { sample, bus, clients, .. } = staged::run(bench, workload, route)?;
        let [of_bus, of_all] =
            [bus.cpu, bus.cpu + clients.cpu].map(|cpu| Sample::of((cpu / SECONDS).as_secs_f64() * 1e3));
        Ok([Sample { figure: sample.figure / 1e3, ..sample }, of_bus, of_all])
    })
}
