//! `busdctl`: inspects a bus, and starts programs on its inline lane.
//!
//! Its own failures end in status 2, and all that it prints passes through [`output`].

#![forbid(unsafe_code)]

mod bus;
mod commands;
mod figures;
mod library;
mod notation;
mod output;
mod recorded;
mod survey;
mod tap;
mod units;
mod watch;

use std::process::ExitCode;

use clap::Parser;

/// Inspect a Busway bus, and start programs on its inline lane
#[derive(Parser)]
#[command(name = "busdctl", version)]
struct Arguments {
    #[command(subcommand)]
    command: commands::Command,
    #[command(flatten)]
    bus: bus::Bus,
    #[command(flatten)]
    output: output::Options,
}

fn main() -> ExitCode {
    let Arguments { command, bus, output } = Arguments::parse_from(commands::verbs::verb_first());
    output.apply();
    bus.check().and_then(|()| command.execute(&bus)).unwrap_or_else(|error| {
        output::complain(&format!("{error:#}"));
        ExitCode::from(2)
    })
}
