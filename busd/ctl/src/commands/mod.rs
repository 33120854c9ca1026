//! The commands, one a file.

mod accelerate;
mod run;
mod status;

use std::process::ExitCode;

use anyhow::Result;

use crate::bus::Bus;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show whether the bus is accelerated, and how many messages each lane carried
    Status(status::Status),
    /// Run a program with libbusway.so, so that it can use the inline lane
    Run(run::Run),
    /// Make systemd services load libbusway.so
    Accelerate(accelerate::Accelerate),
}

impl Command {
    pub fn execute(self, bus: &Bus) -> Result<ExitCode> {
        match self {
            Self::Status(command) => command.execute(bus),
            Self::Run(command) => command.execute(bus),
            Self::Accelerate(command) => command.execute(bus),
        }
    }
}
