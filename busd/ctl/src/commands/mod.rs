//! The commands, one a file.

mod accelerate;
mod generate;
mod run;
mod shape;
mod status;
mod subscribe;
pub mod verbs;

use std::process::ExitCode;

use anyhow::Result;

use crate::bus::Bus;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show whether the bus is accelerated, and how many messages each lane carried
    Status(status::Status),
    /// Print the broadcasts that match rules select, through a feed
    Subscribe(subscribe::Subscribe),
    /// Show the shaper's streams, classes and rates, and the guard's drops
    Shape(shape::Shape),
    #[command(flatten)]
    Verb(verbs::Verb),
    /// Write the manual pages and the shell completions
    #[command(hide = true)]
    Generate(generate::Generate),
    /// Run a program with libbusway.so, so that it can use the inline lane
    Run(run::Run),
    /// Make systemd services load libbusway.so
    Accelerate(accelerate::Accelerate),
}

impl Command {
    pub fn execute(self, bus: &Bus) -> Result<ExitCode> {
        match self {
            Self::Status(command) => command.execute(bus),
            Self::Subscribe(command) => command.execute(bus),
            Self::Shape(command) => command.execute(bus),
            Self::Verb(command) => command.execute(bus),
            Self::Generate(command) => command.execute(),
            Self::Run(command) => command.execute(bus),
            Self::Accelerate(command) => command.execute(bus),
        }
    }
}
