//! `busdctl shape`: what the shaper and the guard are doing, now or over time.

mod record;
mod status;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;

use self::status::{Guard, Status};
use crate::bus::Bus;
use crate::notation::words::{duration, interval};
use crate::output::{self, BAD, Cell, Table};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("files").multiple(true))]
pub struct Shape {
    /// Sample until interrupted, and write each sample to this file as CSV
    #[arg(long, value_name = "FILE", group = "files")]
    save_stats: Option<PathBuf>,
    /// Sample until interrupted, and then draw the rates and buffer levels in this file as SVG
    #[arg(long, value_name = "FILE", group = "files")]
    plot: Option<PathBuf>,
    /// Stop sampling after this time, such as 45 or 10min
    #[arg(long, value_name = "SECONDS", requires = "files", value_parser = duration)]
    duration: Option<Duration>,
    /// The time between two samples
    #[arg(long, value_name = "SECONDS", requires = "files", value_parser = interval, default_value = "0.5")]
    interval: Duration,
}

impl Shape {
    pub fn execute(self, bus: &Bus) -> Result<ExitCode> {
        let status = bus.with_connection(async |connection| {
            // First of all, so that a wrong bus costs nobody an earlier recording.
            let status = Status::get(connection).await?;
            match self.save_stats.is_some() || self.plot.is_some() {
                true => record::record(connection, &self, status).await,
                false => Ok(status),
            }
        })?;
        output::show(&status, || text(&status))?;
        Ok(ExitCode::SUCCESS)
    }
}

fn text(status: &Status) -> String {
    let mut parts = Vec::new();
    if !status.interfaces.is_empty() {
        parts.extend([interfaces(status), streams(status)]);
    }
    parts.extend(status.guard.as_ref().map(guard));
    parts.join("\n")
}

fn interfaces(status: &Status) -> String {
    let mut table = Table::new(["INTERFACE", "COUNTING", "CLASS", ">RATE", ">LIMIT", ">BYTES"]);
    for interface in &status.interfaces {
        let name = || Cell::from(&interface.name);
        if !interface.present {
            let nothing = || Cell::from(None::<u64>);
            let state = if interface.problem.is_some() { "failed" } else { "absent" };
            table.row([name(), Cell::from(state).styled(BAD), nothing(), nothing(), nothing(), nothing()]);
        }
        for class in interface.total().iter().chain(&interface.classes).filter(|_| interface.present) {
            table.row([
                name(),
                interface.counting.as_ref().into(),
                (&class.name).into(),
                rate(class.rate).into(),
                class.limit.map(rate).into(),
                class.bytes.into(),
            ]);
        }
    }
    let problems = status.interfaces.iter().filter_map(|one| Some((&one.name, one.problem.clone()?)));
    table.text() + &output::fields(&problems.collect::<Vec<_>>())
}

fn streams(status: &Status) -> String {
    if status.streams.is_empty() {
        return if output::wants_legend() { "No streams.\n".into() } else { String::new() };
    }
    let mut table = Table::new([
        ">STREAM",
        "NAME",
        "CLIENT",
        ">USER",
        "FLOW",
        "INTERFACE",
        "STATE",
        ">BITRATE",
        ">RATE",
        ">LIMIT",
        ">BUFFER",
    ]);
    for stream in &status.streams {
        let local = end(&stream.local_address, stream.local_port);
        let remote = end(&stream.remote_address, stream.remote_port);
        table.row([
            stream.id.into(),
            Some(&stream.name).filter(|name| !name.is_empty()).into(),
            (&stream.client).into(),
            stream.user.into(),
            format!("{} {remote} > {local}", stream.protocol).into(),
            stream.interface.as_ref().into(),
            (&stream.state).into(),
            stream.bitrate.map(rate).into(),
            rate(stream.rate).into(),
            stream.limit.map(rate).into(),
            stream.buffer_fill.map(|fill| format!("{:.0}%", fill * 100.0)).into(),
        ]);
    }
    table.text()
}

fn guard(guard: &Guard) -> String {
    let place = if guard.interfaces.is_empty() { "no interface".into() } else { guard.interfaces.join(", ") };
    let totals = [("Guard on".into(), place), ("Admitted".into(), guard.admitted.to_string())];
    let drops = guard.drops.iter().map(|(reason, count)| (format!("Dropped ({reason})"), count.to_string()));
    output::fields(&totals.into_iter().chain(drops).collect::<Vec<_>>())
}

/// One end of a flow, with a star for a wildcard.
fn end(address: &str, port: u16) -> String {
    let port = if port == 0 { "*".into() } else { port.to_string() };
    match address {
        "" => format!("*:{port}"),
        _ if address.contains(':') => format!("[{address}]:{port}"),
        _ => format!("{address}:{port}"),
    }
}

fn rate(bits_per_second: u64) -> String {
    let bits = bits_per_second as f64;
    match bits_per_second {
        ..999_500 => format!("{:.0}kbit/s", bits / 1e3),
        999_500..999_995_000 => format!("{:.2}Mbit/s", bits / 1e6),
        _ => format!("{:.2}Gbit/s", bits / 1e9),
    }
}
