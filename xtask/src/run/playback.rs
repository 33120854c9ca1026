//! The playback example: players beside downloads behind a slow link, with real TCP, with and without shaping.
//!
//! All runs go on side by side, each in three network namespaces of its own.

mod player;
mod trial;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use anyhow::{Context, Result, anyhow, ensure};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use crate::cargo;
use trial::{Outcome, Scenario};

const SHAPED: Scenario =
    Scenario { name: "shaped", is_shaped: true, is_ipv6: false, bitrates: &[1_500_000], later_speed: None };

const FIRST: [Scenario; 2] = [Scenario { name: "unshaped", is_shaped: false, ..SHAPED }, SHAPED];

const FURTHER: [Scenario; 3] = [
    Scenario { name: "slowing-link", later_speed: Some(2_000_000), ..SHAPED },
    Scenario { name: "two-streams", bitrates: &[1_500_000, 750_000], ..SHAPED },
    Scenario { name: "ipv6", is_ipv6: true, ..SHAPED },
];

/// After a longer wait for a CPU, in seconds, the players' sockets are full and the link stands idle.
const LONGEST_STEP: f64 = 0.3;

#[derive(clap::Args)]
pub struct Args {
    /// Also run with a link that drops to 2 Mbit/s midway, with two streams, and over IPv6
    #[arg(long)]
    all: bool,
    /// The senders' TCP congestion control [default: this machine's]
    #[arg(long, value_name = "NAME")]
    congestion: Option<String>,
    /// Draw the first two runs into this SVG file [default: target/playback.svg]
    #[arg(long, value_name = "FILE")]
    plot: Option<PathBuf>,
}

pub fn main(args: &Args) -> Result<()> {
    let plot = args.plot.clone().unwrap_or_else(|| {
        // Cargo may build elsewhere. A failure shows below.
        let directory = cargo::root().join("target");
        let _ = std::fs::create_dir(&directory);
        directory.join("playback.svg")
    });
    let cannot_write = || format!("cannot write {}; name another file with --plot", plot.display());
    // Before the runs, which take a while.
    std::fs::File::options().create(true).append(true).open(&plot).with_context(cannot_write)?;
    let stop = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM, SIGHUP] {
        signal_hook::flag::register(signal, stop.clone())?;
    }

    println!("{}\n", trial::description());
    let scenarios: Vec<_> = FIRST.iter().chain(FURTHER.iter().filter(|_| args.all)).collect();
    let outcomes = std::thread::scope(|scope| {
        let stop = &stop;
        let start = |scenario| scope.spawn(move || attempt(scenario, args.congestion.as_deref(), stop));
        let runs: Vec<_> = scenarios.iter().copied().map(start).collect();
        runs.into_iter()
            .map(|run| run.join().map_err(|_| anyhow!("a run failed"))?)
            .collect::<Result<Vec<_>>>()
    })?;

    println!("RUN           PLAYS AFTER  STALLS  FULL AFTER  LOWEST SINCE  LINK USED");
    for (Scenario { name, .. }, outcome) in scenarios.iter().zip(&outcomes) {
        let time = |seconds: Option<f64>| seconds.map_or("never".into(), |seconds| format!("{seconds:.1}s"));
        let (full, lowest) = outcome.filled.unzip();
        let (started, full) = (time(outcome.started), time(full));
        let lowest = lowest.map_or("-".into(), |lowest| format!("{:.0}%", 100.0 * lowest));
        let (stalls, used) = (outcome.stalls, 100.0 * outcome.usage);
        println!("{name:<12}  {started:>11}  {stalls:>6}  {full:>10}  {lowest:>12}  {used:>8.1}%");
    }
    let waited = outcomes.iter().map(|outcome| outcome.longest_step).fold(0.0, f64::max);
    if waited > LONGEST_STEP {
        println!(
            "\nThis machine was busy, which lowers the figures: a player waited {waited:.1} s for a CPU."
        );
    }
    let runs: Vec<_> =
        FIRST.iter().zip(&outcomes).map(|(one, outcome)| (one.name, &outcome.recording)).collect();
    std::fs::write(&plot, busway_plot::svg(&runs)?).with_context(cannot_write)?;
    println!("\nThe picture is in {}.", plot.display());
    Ok(())
}

/// The harness gives up, and says why, if a program or a privilege is missing.
fn attempt(scenario: &Scenario, congestion: Option<&str>, stop: &AtomicBool) -> Result<Outcome> {
    let mut outcome = None;
    busway_tests::or_skip(|| outcome = Some(trial::run(scenario, congestion, stop)));
    ensure!(!stop.load(std::sync::atomic::Ordering::Relaxed), "interrupted");
    outcome.context("the example cannot run on this machine")?
}
