//! `busdctl replay`: plays a capture against a private bus, and tells what that cost.
//!
//! It never falls back on the system or the session bus: there a replayed call would be a real one.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use busway_replay::{Census, Options, Outcome, Player, PrivateBus};
use serde::Serialize;

use crate::bus::Bus;
use crate::output;
use crate::recorded::Recorded;

#[derive(clap::Args)]
pub struct Replay {
    /// A file from `busdctl capture`, `busctl capture` or `dbus-monitor --pcap`
    capture: PathBuf,
    /// The private bus to start: busd (the default), dbus-daemon, dbus-broker, or a program's path
    #[arg(long, value_name = "PROGRAM")]
    bus: Option<PathBuf>,
    /// Keep the stand-ins off the inline lane
    #[arg(long)]
    no_inline: bool,
    /// Keep the recorded pace, or this multiple of it, instead of playing as fast as possible
    #[arg(long, value_name = "FACTOR", num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = "1", value_parser = factor)]
    pace: Option<f64>,
    // These three take the place of the global options, whose help is wrong here.
    /// Use this running bus instead. It must have no other peers, and no services to start
    #[arg(long)]
    address: Option<String>,
    #[arg(long, hide = true)]
    system: bool,
    #[arg(long, hide = true)]
    user: bool,
}

#[derive(Serialize)]
struct Report {
    /// The program, or the address.
    bus: String,
    complete: bool,
    lost: Option<u64>,
    #[serde(flatten)]
    outcome: Outcome,
}

fn factor(text: &str) -> Result<f64> {
    text.parse()
        .ok()
        .filter(|&factor: &f64| factor.is_normal() && factor > 0.0)
        .context("give a number above 0")
}

impl Replay {
    pub fn execute(self, _: &Bus) -> Result<ExitCode> {
        ensure!(
            !self.system && !self.user,
            "replayed calls would be real on the system or the session bus; \
             leave out --system and --user, and a private bus is started"
        );
        ensure!(self.bus.is_none() || self.address.is_none(), "give only one of --bus and --address");
        let is_stream = fs::metadata(&self.capture).is_ok_and(|found| !found.is_file() && !found.is_dir());
        ensure!(
            self.capture != *"-" && !is_stream,
            "a replay reads its capture twice; save it to a file first"
        );

        let (mut census, mut capture, mut count) = (Census::default(), Recorded::open(&self.capture)?, 0_u64);
        while let Some(record) = capture.read_noting(|peer| census.meet(peer))? {
            census.note(&record);
            count += 1;
        }
        let ending = capture.finish();

        let program = self.bus.unwrap_or_else(|| "busd".into());
        let private;
        let address = match &self.address {
            Some(address) => address,
            None => {
                private = PrivateBus::start(&program)?;
                private.address()
            }
        };
        let inline = !self.no_inline && env::var_os("BUSWAY_INLINE").is_none_or(|value| value != "off");
        let mut capture = Recorded::open(&self.capture)?;
        let mut player = Player::new(address, census, Options { inline, pace: self.pace })?;
        // The file may still be growing.
        for number in 1..=count {
            let Some(record) = capture.read()? else { break };
            player.play(&record).with_context(|| format!("cannot play message {number} of {count}"))?;
        }
        drop(capture);

        let report = Report {
            outcome: player.finish()?,
            bus: self.address.clone().unwrap_or_else(|| program.display().to_string()),
            complete: ending.is_complete,
            lost: ending.lost,
        };
        output::print(&if output::wants_json() { output::json(&report)? } else { report.text() })?;
        Ok(ExitCode::SUCCESS)
    }
}

impl Report {
    fn text(&self) -> String {
        let Outcome { time, recorded_time, cpu, messages, peers, lanes } = &self.outcome;
        let seconds = |time: Duration| format!("{:.3} s", time.as_secs_f64());
        let times = [
            ("Time", Some(*time)),
            ("Recorded time", Some(*recorded_time)),
            ("CPU of the bus", cpu.bus),
            ("CPU of the stand-ins", cpu.stand_ins),
            ("CPU of the machine", cpu.machine),
        ];
        let mut figures: Vec<(String, String)> =
            times.map(|(label, time)| (label.into(), time.map_or(output::UNKNOWN.into(), seconds))).into();
        let mut add = |label: &str, count: Option<u64>| {
            figures.extend(count.map(|count| (label.to_owned(), count.to_string())));
        };
        let unless_zero = |count| Some(count).filter(|&count| count != 0);
        add("Recorded messages", Some(messages.recorded));
        add("Sent", Some(messages.sent));
        add("Sent with padding", unless_zero(messages.padded));
        add("Expected from the bus", Some(messages.expected_from_bus));
        for (&reason, &count) in &messages.skipped {
            add(&format!("Skipped ({})", <&str>::from(reason)), Some(count));
        }
        add("Added calls to the bus", Some(messages.added));
        add("Received from peers", Some(messages.received));
        add("Received from the bus", Some(messages.received_from_bus));
        add("Errors from the bus", unless_zero(messages.refused));
        add("Carried by the kernel", lanes.as_ref().map(|lanes| lanes.kernel));
        add("Carried by the daemon", lanes.as_ref().map(|lanes| lanes.daemon));
        add("Stand-ins", Some(peers.total));
        add("Stand-ins on the lane", lanes.as_ref().map(|_| peers.inline));
        add("Stand-ins evicted", unless_zero(peers.evicted));
        add("Stand-ins disconnected", unless_zero(peers.disconnected));

        let width = figures.iter().map(|(_, figure)| figure.len()).max().unwrap_or(0);
        let mut rows = vec![("Bus".to_owned(), self.bus.clone())];
        rows.extend(lanes.iter().filter_map(|lanes| Some(("Not accelerated".into(), lanes.cause.clone()?))));
        rows.extend(figures.into_iter().map(|(label, figure)| (label, format!("{figure:>width$}"))));
        output::fields(&rows)
    }
}
