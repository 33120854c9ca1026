//! PropertiesChanged and GetManagedObjects under the system bus's policy, through four client libraries.

use anyhow::Result;

use super::policy::Policy;
use super::report::{Row, Sample};
use super::routes::Route;
use super::{Bench, Part, Workload, sd_bus, zbus};

macro_rules! parts {
    ($($library:literal: $load:expr, $sample:expr;)*) => {
        &[$(
            Part {
                name: concat!("changed-", $library),
                load: $load,
                run: |bench, name| measure(bench, name, $sample, concat!($library, ":changed"), 3200, 1200),
            },
            Part {
                name: concat!("objects-", $library),
                load: $load,
                run: |bench, name| measure(bench, name, $sample, concat!($library, ":objects"), 100, 50_000),
            },
        )*]
    };
}

pub(super) const PARTS: &[Part] = parts! {
    "sd-bus": sd_bus::LOAD, sd_bus::sample;
    "libdbus": sd_bus::LOAD, sd_bus::sample;
    "gdbus": sd_bus::LOAD, sd_bus::sample;
    "zbus": zbus::LOAD, zbus::sample;
};

fn measure(
    bench: &mut Bench,
    name: &'static str,
    sample: fn(&mut Bench, Workload, Route) -> Result<Sample>,
    kind: &'static str,
    count: u32,
    bytes: u32,
) -> Result<Vec<Row>> {
    let workload = Workload { kind, count, bytes, width: 1 };
    bench.under(Policy::System, |bench| {
        bench.compare(name, &Route::BUSES, |bench, route| sample(bench, workload, route))
    })
}
