//! Buses with 5,000 connections and 100,000 rules, beside empty ones and ones a tenth as full.

use std::io::Read;
use std::process::{Child, Command, Stdio};
use std::time::Duration;
use std::{mem, thread};

use anyhow::{Context, Result, ensure};

use super::report::{self, Row, Sample};
use super::routes::{Buses, Route};
use super::{Bench, Part, Workload, sd_bus};
use crate::process::CommandExt;
use crate::usage;

pub(super) const PARTS: &[Part] =
    &[Part { name: "scale", load: sd_bus::LOAD, run: |bench, _| measure(bench) }];

const CONNECTIONS: u32 = 5000;
const RULES_EACH: u32 = 20;
const BUSD: Route = Route::Busd("busd");

fn measure(bench: &mut Bench) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    for (connections, [memory, joining, leaving]) in [
        (CONNECTIONS / 10, ["memory-500", "join-cpu-500", "leave-cpu-500"]),
        (CONNECTIONS, ["memory-5000", "join-cpu-5000", "leave-cpu-5000"]),
    ] {
        let mut buses = Buses::start(&bench.binaries, bench.privileges)?;
        let crowds = [Route::DbusDaemon, Route::DbusBroker, BUSD].map(|route| {
            let workload = Workload { kind: "crowd", count: connections, bytes: 0, width: RULES_EACH };
            Crowd::gather(bench.command(workload, buses.address(route)), &buses, route).context(route.name())
        });
        let mut crowds = crowds.into_iter().collect::<Result<Vec<_>>>()?;
        let mut figures = |name, unit, figure: fn(&mut Crowd) -> Result<f64>| {
            let taken = crowds.iter_mut().map(|crowd| Ok((crowd.route, vec![Sample::of(figure(crowd)?)])));
            let rows = report::summarise(name, &taken.collect::<Result<Vec<_>>>()?);
            anyhow::Ok(rows.into_iter().map(move |row| row.counting(unit)))
        };
        rows.extend(figures(memory, "mb", |crowd| Ok(usage::resident(crowd.bus)? as f64 / 1e6))?);
        rows.extend(figures(joining, "ms", |crowd| Ok(crowd.joining.as_secs_f64() * 1e3))?);
        if connections == CONNECTIONS {
            rows.extend(contrast(bench, &mut buses, "call", ["call-empty", "call-full"])?);
            rows.extend(contrast(bench, &mut buses, "property", ["property-empty", "property-full"])?);
        }
        rows.extend(figures(leaving, "ms", |crowd| Ok(crowd.disperse()?.as_secs_f64() * 1e3))?);
    }
    Ok(rows)
}

/// Times a load on each route, on the empty bus and right afterwards on the full one.
fn contrast(
    bench: &mut Bench,
    full: &mut Buses,
    kind: &'static str,
    names: [&'static str; 2],
) -> Result<Vec<Row>> {
    let mut samples = names.map(|_| Route::BUSES.map(|route| (route, Vec::new())));
    for _ in 0..bench.rounds {
        for (index, route) in Route::BUSES.into_iter().enumerate() {
            // The peers can take milliseconds for each.
            let count = if matches!(route, Route::Daemon | Route::Inline) { 10_000 } else { 500 };
            for taken in &mut samples {
                taken[index].1.push(sd_bus::sample(
                    bench,
                    Workload { kind, count, bytes: 200, width: 1 },
                    route,
                )?);
                mem::swap(&mut bench.buses, full);
            }
        }
    }
    Ok(names.into_iter().zip(samples).flat_map(|(name, taken)| report::summarise(name, &taken)).collect())
}

/// The idle connections of one bus. They leave when this is dropped.
pub(super) struct Crowd {
    route: Route,
    bus: u32,
    load: Child,
    /// The bus's CPU time for taking them in.
    joining: Duration,
}

impl Crowd {
    /// Starts a `load` of the kind `crowd`.
    pub(super) fn gather(mut load: Command, buses: &Buses, route: Route) -> Result<Self> {
        let bus = buses.bus(route).server.0.id();
        let before = when_idle(bus)?;
        let mut load = load.stdin(Stdio::piped()).stdout(Stdio::piped()).start()?;
        load.stdout
            .take()
            .context("no pipe from the load")?
            .read_exact(&mut [0])
            .context("the load failed")?;
        Ok(Self { route, bus, load, joining: when_idle(bus)? - before })
    }

    /// Returns the bus's CPU time for their leaving.
    pub(super) fn disperse(&mut self) -> Result<Duration> {
        let before = when_idle(self.bus)?;
        // This closes its input first.
        ensure!(self.load.wait()?.success(), "the load failed");
        Ok(when_idle(self.bus)? - before)
    }
}

/// A bus's CPU time so far, once it has nothing to do.
fn when_idle(bus: u32) -> Result<Duration> {
    loop {
        let before = usage::cpu(bus)?;
        thread::sleep(Duration::from_millis(300));
        let after = usage::cpu(bus)?;
        if after.saturating_sub(before) < Duration::from_millis(2) {
            return Ok(after);
        }
    }
}
