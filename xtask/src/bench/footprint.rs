//! What Busway costs while nothing is sent: a bus's memory, and the library's share of a program's start.

use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result};

use super::policy::Policy;
use super::report::{self, Row, Sample};
use super::routes::Route;
use super::scale::Crowd;
use super::sd_bus::LOAD;
use super::{Bench, Part, Workload};
use crate::process::{CommandExt, which};
use crate::usage;

pub(super) const PARTS: &[Part] = &[
    Part { name: "memory", load: LOAD, run: memory },
    Part {
        name: "startup-true",
        load: LOAD,
        run: |bench, name| startup(bench, [name, "startup-true-added"], &["true"]),
    },
    Part {
        name: "startup-ls",
        load: LOAD,
        run: |bench, name| startup(bench, [name, "startup-ls-added"], &["ls", "-l", "/"]),
    },
];

/// A system bus allows a user 256.
const CONNECTIONS: u32 = 200;
const STARTS: usize = 200;

/// Taken once, and on new buses, since a process seldom gives memory back.
fn memory(bench: &mut Bench, name: &'static str) -> Result<Vec<Row>> {
    if super::lacks_root(name, "to look into busd's processes") {
        return Ok(Vec::new());
    }
    let figures = ["idle-pss", "idle-pss-of-maps", "idle-maps", "connection-pss", "connection-maps"];
    let figures = figures.map(|figure| (figure, "kb"));
    let mut taken = figures.map(|_| Vec::new());
    for route in Route::BUSES {
        let of_route = bench.under(Policy::System, |bench| weigh(bench, route)).context(route.name())?;
        for (taken, bytes) in taken.iter_mut().zip(of_route) {
            taken.push((route, vec![Sample::of(bytes / 1e3)]));
        }
    }
    Ok(report::summarise_all(figures, taken))
}

fn weigh(bench: &Bench, route: Route) -> Result<[f64; 5]> {
    let bus = bench.buses.bus(route).server.0.id();
    let crowd = |count| {
        let load = bench.preloaded(Workload { kind: "crowd", count, bytes: 0, width: 0 }, route);
        Crowd::gather(load, &bench.buses, route)
    };
    // dbus-broker starts at its first connection.
    crowd(1)?.disperse()?;
    let idle = usage::memory(bus)?;
    let mut crowd = crowd(CONNECTIONS)?;
    let full = usage::memory(bus)?;
    crowd.disperse()?;
    let each = |idle, full| (full as f64 - idle as f64) / f64::from(CONNECTIONS);
    // The clients take a share of the libraries' pages, which is no saving of the bus's.
    let grown = each(idle.pss - idle.pss_of_files, full.pss - full.pss_of_files);
    Ok([idle.pss as f64, idle.pss_of_maps as f64, idle.maps as f64, grown, each(idle.maps, full.maps)])
}

/// The two take turns at each start, since the difference is less than the machine's drift.
fn startup(bench: &mut Bench, names: [&'static str; 2], words: &[&str]) -> Result<Vec<Row>> {
    let program = which(words[0]).with_context(|| format!("{} is not on PATH", words[0]))?;
    let mut taken = [Route::Busd("plain"), Route::Busd("preloaded")].map(|route| (route, Vec::new()));
    for _ in 0..STARTS * bench.rounds as usize {
        for ((_, taken), library) in taken.iter_mut().zip([None, Some(bench.binaries.library())]) {
            let mut command = Command::new(&program);
            // cargo's LD_LIBRARY_PATH would slow both down.
            command.args(&words[1..]).env_clear().envs(library.map(|library| ("LD_PRELOAD", library)));
            let start = Instant::now();
            command.stdout(Stdio::null()).run()?;
            taken.push(Sample::of(start.elapsed().as_secs_f64() * 1e6));
        }
        bench.signals.check()?;
    }
    report::with_surcharge(report::summarise(names[0], &taken), names[1])
}
