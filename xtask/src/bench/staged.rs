//! Multicast and pools, through stock sd-bus. Their loads wait for the word, so connecting counts for nothing.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use anyhow::{Context, Result, ensure};

use super::report::{MICROS, Row, Sample};
use super::routes::Route;
use super::sd_bus::LOAD;
use super::{Bench, Part, Workload};
use crate::process::CommandExt;
use crate::usage::{Meter, Used};

/// The name that the load's members ask for.
pub(super) const POOL: &str = "org.busway.Pool";

const DAEMON_POOL: Route = Route::Busd("daemon-pool");
const INLINE_POOL: Route = Route::Busd("inline-pool");
const MEMBERS: u32 = 4;

macro_rules! fan {
    ($name:literal, $kind:literal, $count:literal, $width:literal) => {
        Part {
            name: $name,
            load: LOAD,
            run: |bench, name| {
                let workload = Workload { kind: $kind, count: $count, bytes: 200, width: $width };
                bench.compare(name, &Route::BUSES, |bench, route| Ok(run(bench, workload, route)?.sample))
            },
        }
    };
}

pub(super) const PARTS: &[Part] = &[
    fan!("fan-2", "fan-1", 1000, 2),
    fan!("fan-4", "fan-1", 1000, 4),
    fan!("fan-10", "fan-1", 600, 10),
    fan!("fan-16", "fan-1", 400, 16),
    fan!("fan-32", "fan-1", 300, 32),
    fan!("fan-64", "fan-1", 150, 64),
    fan!("burst-2", "fan-2", 600, 10),
    fan!("burst-4", "fan-4", 800, 10),
    fan!("burst-8", "fan-8", 800, 10),
    fan!("burst-16", "fan-16", 960, 10),
    Part { name: "pool-work", load: LOAD, run: |bench, name| pool(bench, name, "pool-work-p99") },
    Part { name: "pool-block", load: LOAD, run: |bench, name| pool(bench, name, "pool-block-p99") },
];

/// One member on each route, and several on each of busd's lanes.
fn pool(bench: &mut Bench, name: &'static str, tail_name: &'static str) -> Result<Vec<Row>> {
    let routes = [&Route::BUSES[..], &[DAEMON_POOL, INLINE_POOL]].concat();
    bench.compare_all([(name, MICROS), (tail_name, MICROS)], &routes, |bench, route| {
        let (lane, width) = match route {
            DAEMON_POOL => (Route::Daemon, MEMBERS),
            INLINE_POOL => (Route::Inline, MEMBERS),
            _ => (route, 1),
        };
        let run = run(bench, Workload { kind: name, count: 6400, bytes: 200, width }, lane)?;
        Ok([run.sample, Sample::of(*run.figures.get(1).context("the load printed no percentile")?)])
    })
}

pub(super) struct Run {
    pub sample: Sample,
    /// All that the load prints. The first is the sample's.
    pub figures: Vec<f64>,
    /// What each side used between the word and the figures.
    pub bus: Used,
    pub clients: Used,
}

pub(super) fn run(bench: &mut Bench, workload: Workload, route: Route) -> Result<Run> {
    let mut load = bench.preloaded(workload, route).stdin(Stdio::piped()).stdout(Stdio::piped()).start()?;
    let (mut input, output) = load.stdin.take().zip(load.stdout.take()).context("no pipes to the load")?;
    let (mut lines, mut figures) = (BufReader::new(output).lines(), Vec::new());
    lines.next().context("the load failed")??;
    let (sides, mut used) = ([bench.buses.bus(route).server.0.id(), load.id()], [Used::default(); 2]);
    let sample = bench.observe(workload.count, route, |_| {
        let meters = [Meter::start(sides[0])?, Meter::start(sides[1])?];
        input.write_all(b"\n")?;
        let line = lines.next().context("the load failed")??;
        used = [meters[0].read()?, meters[1].read()?];
        figures = line.split(' ').map(str::parse).collect::<Result<_, _>>()?;
        figures.first().copied().context("the load printed nothing")
    });
    drop(input);
    let status = bench.signals.relay_to(&mut load)?;
    bench.signals.check()?;
    ensure!(status.success(), "the load failed ({status})");
    Ok(Run { sample: sample?, figures, bus: used[0], clients: used[1] })
}
