//! `cargo xtask bench`: both lanes beside a direct socket, dbus-broker and dbus-daemon.
//!
//! Each round visits every route in turn, so that a change in the machine's mood touches all alike.

mod report;
mod routes;
mod wakeups;

use std::io::Read;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use rustix::thread::{CpuSet, sched_setaffinity};

use self::report::{Row, Sample};
use self::routes::{Buses, Route};
use crate::cargo::{self, Binaries};
use crate::packages::{self, Package};
use crate::privileges::Privileges;
use crate::process::CommandExt;
use crate::signals::Signals;

/// There is no `--install` for these: Debian's dbus-broker makes itself the machine's own bus.
const PACKAGES: &[Package] = &[
    Package { name: "dbus-daemon", probe: "command -v dbus-daemon" },
    Package { name: "dbus-broker", probe: "command -v dbus-broker-launch" },
    Package { name: "systemd", probe: "command -v systemd-socket-activate" },
    Package { name: "libsystemd0", probe: "ldconfig -p | grep libsystemd.so.0" },
];

#[derive(clap::Args)]
pub struct Args {
    /// Pin everything to these CPUs, such as 0 or 0,1
    #[arg(long, value_delimiter = ',')]
    cpus: Vec<usize>,
    /// How many runs each median is taken from
    #[arg(long, default_value_t = 7, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// Print one JSON object instead of the table
    #[arg(long)]
    json: bool,
    /// What to time; all of them by default
    #[arg(value_name = "WORKLOAD", value_parser = clap::builder::PossibleValuesParser::new(WORKLOADS.map(|w| w.name)))]
    workloads: Vec<String>,
}

/// The arguments of bench-load, which explains them.
#[derive(Clone, Copy)]
struct Workload {
    name: &'static str,
    kind: &'static str,
    count: u32,
    bytes: u32,
    width: u32,
}

const WORKLOADS: [Workload; 8] = [
    Workload { name: "call", kind: "call", count: 4000, bytes: 200, width: 1 },
    Workload { name: "call-7k", kind: "call", count: 2500, bytes: 6900, width: 1 },
    Workload { name: "call-200k", kind: "call", count: 200, bytes: 200_000, width: 1 },
    Workload { name: "pipelined", kind: "call", count: 10_000, bytes: 200, width: 32 },
    Workload { name: "unmatched", kind: "signal", count: 20_000, bytes: 200, width: 0 },
    Workload { name: "signal-1", kind: "signal", count: 10_000, bytes: 200, width: 1 },
    Workload { name: "signal-10", kind: "signal", count: 2000, bytes: 200, width: 10 },
    Workload { name: "connect", kind: "connect", count: 400, bytes: 0, width: 0 },
];

pub fn main(args: &Args) -> Result<()> {
    let pinned = cpu_set(&args.cpus)?;
    packages::check(PACKAGES)?;
    let binaries = Binaries::get()?;
    let load = cargo::build_release("bench-load", &[])?;
    let privileges = Privileges::acquire().context("cannot time the inline lane")?;
    if let Some(cpus) = pinned {
        sched_setaffinity(None, &cpus).with_context(|| format!("cannot run on CPUs {:?}", args.cpus))?;
    }

    let signals = Signals::catch()?;
    let mut bench = Bench { buses: Buses::start(&binaries, privileges)?, binaries, load, signals };
    let trial = bench.sample(Workload { count: 200, ..WORKLOADS[0] }, Route::Inline)?;
    ensure!(
        trial.kernel_share > Some(0.0),
        "the kernel carried no call of a client with libbusway.so, so there is no inline lane to time"
    );

    let mut rows = Vec::new();
    if !args.json {
        report::print_heading(args.rounds);
    }
    for workload in WORKLOADS {
        if args.workloads.is_empty() || args.workloads.iter().any(|name| name == workload.name) {
            let measured = bench.measure(workload, args.rounds)?;
            if !args.json {
                report::print_table(&measured);
            }
            rows.extend(measured);
        }
    }
    if args.json {
        println!("{}", report::json(&rows));
    }
    Ok(())
}

fn cpu_set(cpus: &[usize]) -> Result<Option<CpuSet>> {
    let mut set = CpuSet::new();
    for &cpu in cpus {
        ensure!(cpu < CpuSet::MAX_CPU, "there is no CPU {cpu}");
        set.set(cpu);
    }
    Ok((!cpus.is_empty()).then_some(set))
}

struct Bench {
    buses: Buses,
    binaries: Binaries,
    load: PathBuf,
    signals: Signals,
}

impl Bench {
    fn measure(&mut self, workload: Workload, rounds: u32) -> Result<Vec<Row>> {
        // Without a bus there is no broadcast, and nothing to connect to.
        let routes =
            Route::ALL.into_iter().filter(|&route| route != Route::Direct || workload.kind == "call");
        let mut samples: Vec<_> = routes.map(|route| (route, Vec::new())).collect();
        for _ in 0..rounds {
            for (route, taken) in &mut samples {
                taken.push(self.sample(workload, *route)?);
            }
        }
        Ok(report::summarise(workload.name, &samples))
    }

    fn sample(&mut self, workload: Workload, route: Route) -> Result<Sample> {
        if !matches!(route, Route::Daemon | Route::Inline) {
            return Ok(Sample { micros: self.time(workload, route)?, wakeups: None, kernel_share: None });
        }
        // Asking for the status wakes busd, so that stands outside the count of wake-ups.
        let before = self.buses.busd.status(&self.binaries)?;
        let pid = self.buses.busd.server.0.id();
        let woken_before = wakeups::count(pid)?;
        let micros = self.time(workload, route)?;
        let woken = wakeups::count(pid)?.saturating_sub(woken_before);
        let after = self.buses.busd.status(&self.binaries)?;
        let (kernel, daemon) = (after.kernel - before.kernel, after.daemon - before.daemon);
        Ok(Sample {
            micros,
            wakeups: Some(woken as f64 / f64::from(workload.count)),
            kernel_share: Some(kernel as f64 / (kernel + daemon) as f64),
        })
    }

    /// Microseconds per operation.
    fn time(&mut self, workload: Workload, route: Route) -> Result<f64> {
        let mut load = Command::new(&self.load);
        load.args([workload.kind, self.buses.address(route)]);
        load.args([workload.count, workload.bytes, workload.width].map(|number| number.to_string()));
        load.env_remove("LD_PRELOAD").env_remove("BUSWAY_INLINE");
        if route == Route::Inline {
            load.env("LD_PRELOAD", self.binaries.library());
        }
        let mut load = load.stdin(Stdio::null()).stdout(Stdio::piped()).start()?;
        let status = self.signals.relay_to(&mut load)?;
        self.signals.check()?;
        ensure!(status.success(), "{} failed on {} ({status})", workload.name, route.name());
        let mut micros = String::new();
        load.stdout.context("no pipe from bench-load")?.read_to_string(&mut micros)?;
        micros.trim().parse().with_context(|| format!("bench-load printed {micros:?}"))
    }
}
