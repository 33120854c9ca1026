//! `cargo xtask bench`: both lanes beside a direct socket, dbus-broker and dbus-daemon.
//!
//! Each round visits every route in turn, so that a change in the machine's mood touches all alike.

mod bmc;
mod boot;
mod capture;
mod chart;
mod feed;
mod footprint;
mod policy;
mod properties;
mod reexec;
mod report;
mod routes;
mod rules;
mod scale;
mod scheduling;
mod sd_bus;
mod staged;
mod tcp;
mod zbus;

use std::io::Read;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::{CpuSet, sched_setaffinity};

use self::policy::Policy;
use self::report::{MICROS, Row, Sample};
use self::routes::{Buses, Route};
use crate::cargo::{self, Binaries};
use crate::packages::{self, Package};
use crate::privileges::Privileges;
use crate::process::CommandExt;
use crate::signals::Signals;
use crate::usage;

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
    /// Time nothing: draw these rows of a file from --json, and write the SVG to standard output
    #[arg(long, value_names = ["FILE", "ROW"], num_args = 1.., exclusive = true)]
    chart: Vec<String>,
    /// Time nothing: boot Debian in QEMU, and write the pcap file that `boot` replays to standard output
    #[arg(long, exclusive = true)]
    capture_boot: bool,
    /// What to time; all of them by default
    #[arg(value_name = "WORKLOAD", value_parser = clap::builder::PossibleValuesParser::new(parts().map(|part| part.name)))]
    workloads: Vec<String>,
}

/// A benchmark that can be asked for by its name.
struct Part {
    name: &'static str,
    /// The program of `xtask/load` that it runs.
    load: &'static str,
    /// Is given the name.
    run: fn(&mut Bench, &'static str) -> Result<Vec<Row>>,
}

/// Each file's benchmarks, in the order of the report.
const PARTS: &[&[Part]] = &[
    sd_bus::PARTS,
    staged::PARTS,
    zbus::PARTS,
    feed::PARTS,
    tcp::PARTS,
    rules::PARTS,
    scale::PARTS,
    properties::PARTS,
    bmc::PARTS,
    boot::PARTS,
    scheduling::PARTS,
    footprint::PARTS,
    capture::PARTS,
    reexec::PARTS,
];

fn parts() -> impl Iterator<Item = &'static Part> {
    PARTS.iter().copied().flatten()
}

pub fn main(args: &Args) -> Result<()> {
    if let [file, rows @ ..] = &args.chart[..] {
        return chart::print(file.as_ref(), rows);
    }
    if args.capture_boot {
        return crate::vm::capture::print();
    }
    let pinned = cpu_set(&args.cpus)?;
    packages::check(PACKAGES)?;
    // Some loads have thousands of connections.
    let limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit })?;
    let binaries = Binaries::get()?;
    let wanted =
        |part: &&Part| args.workloads.is_empty() || args.workloads.iter().any(|name| name == part.name);
    let chosen = parts().filter(wanted).map(|part| Ok((part, program(part.load)?)));
    let chosen = chosen.collect::<Result<Vec<_>>>()?;
    let load = program(sd_bus::LOAD)?;
    let privileges = Privileges::acquire().context("cannot time the inline lane")?;
    if let Some(cpus) = pinned {
        sched_setaffinity(None, &cpus).with_context(|| format!("cannot run on CPUs {:?}", args.cpus))?;
    }

    let signals = Signals::catch()?;
    let buses = Buses::start(&binaries, privileges)?;
    let mut bench = Bench { buses, binaries, privileges, load, signals, rounds: args.rounds };
    sd_bus::check_lane(&mut bench)?;

    let mut rows = Vec::new();
    if !args.json {
        report::print_heading(args.rounds);
    }
    for (part, load) in chosen {
        bench.load = load;
        let measured =
            (part.run)(&mut bench, part.name).with_context(|| format!("cannot time {}", part.name))?;
        if !args.json {
            report::print_table(&measured);
        }
        rows.extend(measured);
    }
    if args.json {
        println!("{}", report::json(&rows));
    }
    Ok(())
}

/// Builds a load, unless it lies with the binaries that [`cargo::BIN_DIR`] names.
fn program(name: &str) -> Result<PathBuf> {
    let given = std::env::var_os(cargo::BIN_DIR).map(|directory| PathBuf::from(directory).join(name));
    given.filter(|path| path.exists()).map_or_else(|| cargo::build_release(name, &[]), Ok)
}

/// If so, says that the part `name` is left out.
fn lacks_root(name: &str, purpose: &str) -> bool {
    let lacks = !rustix::process::geteuid().is_root();
    if lacks {
        eprintln!("xtask: leaving out {name}: it takes root {purpose}");
    }
    lacks
}

fn cpu_set(cpus: &[usize]) -> Result<Option<CpuSet>> {
    let mut set = CpuSet::new();
    for &cpu in cpus {
        ensure!(cpu < CpuSet::MAX_CPU, "there is no CPU {cpu}");
        set.set(cpu);
    }
    Ok((!cpus.is_empty()).then_some(set))
}

/// The arguments of a load, whose program explains them.
#[derive(Clone, Copy)]
struct Workload {
    kind: &'static str,
    count: u32,
    bytes: u32,
    width: u32,
}

struct Bench {
    buses: Buses,
    binaries: Binaries,
    privileges: Privileges,
    /// The program of the part that is running.
    load: PathBuf,
    signals: Signals,
    rounds: u32,
}

impl Bench {
    /// Takes a sample of each route in each round, and gives their medians and ratios as the rows `name`.
    fn compare(
        &mut self,
        name: &'static str,
        routes: &[Route],
        mut sample: impl FnMut(&mut Self, Route) -> Result<Sample>,
    ) -> Result<Vec<Row>> {
        self.compare_all([(name, MICROS)], routes, |bench, route| Ok([sample(bench, route)?]))
    }

    /// The same where one run gives several figures, each with its name and unit.
    fn compare_all<const N: usize>(
        &mut self,
        figures: [(&'static str, &'static str); N],
        routes: &[Route],
        mut sample: impl FnMut(&mut Self, Route) -> Result<[Sample; N]>,
    ) -> Result<Vec<Row>> {
        let mut taken = figures.map(|_| routes.iter().map(|&route| (route, Vec::new())).collect::<Vec<_>>());
        for _ in 0..self.rounds {
            for (index, &route) in routes.iter().enumerate() {
                let samples = sample(self, route).with_context(|| format!("on {}", route.name()))?;
                taken.iter_mut().zip(samples).for_each(|(taken, sample)| taken[index].1.push(sample));
            }
        }
        Ok(report::summarise_all(figures, taken))
    }

    /// Does `work` on new buses. The usual ones stop meanwhile, or they would share their pages with those.
    fn under<T>(&mut self, policy: Policy, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.buses = Buses::under(policy, &self.binaries, self.privileges)?;
        let result = work(self)?;
        self.buses = Buses::start(&self.binaries, self.privileges)?;
        Ok(result)
    }

    /// The part's load, to be run on the bus at `address`.
    fn command(&self, workload: Workload, address: &str) -> Command {
        let mut load = Command::new(&self.load);
        load.args([workload.kind, address]);
        load.args([workload.count, workload.bytes, workload.width].map(|number| number.to_string()));
        load.env_remove("LD_PRELOAD").env_remove("BUSWAY_INLINE");
        load
    }

    /// The same on a route, with `libbusway.so` for the inline lane.
    fn preloaded(&self, workload: Workload, route: Route) -> Command {
        let mut load = self.command(workload, self.buses.address(route));
        load.envs((route == Route::Inline).then(|| ("LD_PRELOAD", self.binaries.library())));
        load
    }

    /// Runs a load of `count` operations on a route.
    fn sample(&mut self, load: &mut Command, count: u32, route: Route) -> Result<Sample> {
        self.observe(count, route, |bench| bench.time(load))
    }

    /// Adds what busd did meanwhile to the figure that `time` gives for `count` operations.
    fn observe(
        &mut self,
        count: u32,
        route: Route,
        time: impl FnOnce(&mut Self) -> Result<f64>,
    ) -> Result<Sample> {
        if matches!(route, Route::Direct | Route::DbusDaemon | Route::DbusBroker) {
            return Ok(Sample::of(time(self)?));
        }
        // Asking for the status wakes busd, so that stands outside the count of wake-ups.
        let before = self.buses.busd.status(&self.binaries)?;
        let pid = self.buses.busd.server.0.id();
        let woken_before = usage::wakeups(pid)?;
        let figure = time(self)?;
        let woken = usage::wakeups(pid)?.saturating_sub(woken_before);
        let after = self.buses.busd.status(&self.binaries)?;
        let (kernel, daemon) = (after.kernel - before.kernel, after.daemon - before.daemon);
        Ok(Sample {
            figure,
            wakeups: Some(woken as f64 / f64::from(count)),
            kernel_share: Some(kernel as f64 / (kernel + daemon) as f64),
        })
    }

    /// Runs a load, and returns the number that it prints.
    fn time(&mut self, load: &mut Command) -> Result<f64> {
        let mut load = load.stdin(Stdio::null()).stdout(Stdio::piped()).start()?;
        let status = self.signals.relay_to(&mut load)?;
        self.signals.check()?;
        ensure!(status.success(), "the load failed ({status})");
        let mut figure = String::new();
        load.stdout.context("no pipe from the load")?.read_to_string(&mut figure)?;
        figure.trim().parse().with_context(|| format!("the load printed {figure:?}"))
    }
}
