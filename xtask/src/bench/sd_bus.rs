//! Calls, signals and connections of stock sd-bus, which gets the inline lane from `libbusway.so`.

use anyhow::{Result, ensure};

use super::report::{Row, Sample};
use super::routes::Route;
use super::{Bench, Part, Workload};

pub(super) const LOAD: &str = "bench-load";

macro_rules! parts {
    ($($name:literal: $kind:literal, $count:literal, $bytes:literal, $width:literal;)*) => {
        &[$(Part {
            name: $name,
            load: LOAD,
            run: |bench, name| {
                measure(bench, name, Workload { kind: $kind, count: $count, bytes: $bytes, width: $width })
            },
        }),*]
    };
}

// Kind, count, bytes and width.
pub(super) const PARTS: &[Part] = parts! {
    "call": "call", 4000, 200, 1;
    "call-7k": "call", 2500, 6900, 1;
    "call-200k": "call", 200, 200_000, 1;
    "pipelined": "call", 10_000, 200, 32;
    "unmatched": "signal", 20_000, 200, 0;
    "signal-1": "signal", 10_000, 200, 1;
    "signal-2": "signal", 6000, 200, 2;
    "signal-4": "signal", 4000, 200, 4;
    "signal-10": "signal", 2000, 200, 10;
    "signal-32": "signal", 800, 200, 32;
    "connect": "connect", 400, 0, 0;
};

pub(super) fn check_lane(bench: &mut Bench) -> Result<()> {
    let trial = sample(bench, Workload { kind: "call", count: 200, bytes: 200, width: 1 }, Route::Inline)?;
    ensure!(
        trial.kernel_share > Some(0.0),
        "the kernel carried no call of a client with libbusway.so, so there is no inline lane to time"
    );
    Ok(())
}

fn measure(bench: &mut Bench, name: &'static str, workload: Workload) -> Result<Vec<Row>> {
    // Without a bus there is no broadcast, and nothing to connect to.
    let direct = (workload.kind == "call").then_some(Route::Direct);
    let routes: Vec<_> = direct.into_iter().chain(Route::BUSES).collect();
    bench.compare(name, &routes, |bench, route| sample(bench, workload, route))
}

pub(super) fn sample(bench: &mut Bench, workload: Workload, route: Route) -> Result<Sample> {
    bench.sample(&mut bench.preloaded(workload, route), workload.count, route)
}
