//! The commands, one a file.

mod accelerate;
mod audit;
mod explain;
mod generate;
mod list;
mod pending;
mod programs;
mod quota;
mod rules;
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
    /// Show whether the bus is accelerated and what each lane carried, or all about one peer
    Status(status::Status),
    /// Show the peers, with their processes, lanes and queues
    List(list::List),
    /// Show the match rules, with their processes and hits
    Rules(rules::Rules),
    /// Find the match rules that are unsafe or wasteful
    Audit(audit::Audit),
    /// Tell who would receive a message, what the policy says, and on which lane it would go
    Explain(explain::Explain),
    /// Show the calls that await a reply, and mark the peers that wait for each other
    Pending(pending::Pending),
    /// Show what each user has of its quota, and which peers hold it
    Quota(quota::Quota),
    /// Show the BPF programs and maps
    Programs(programs::Programs),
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
            Self::List(command) => command.execute(bus),
            Self::Rules(command) => command.execute(bus),
            Self::Audit(command) => command.execute(bus),
            Self::Explain(command) => command.execute(bus),
            Self::Pending(command) => command.execute(bus),
            Self::Quota(command) => command.execute(bus),
            Self::Programs(command) => command.execute(bus),
            Self::Subscribe(command) => command.execute(bus),
            Self::Shape(command) => command.execute(bus),
            Self::Verb(command) => command.execute(bus),
            Self::Generate(command) => command.execute(),
            Self::Run(command) => command.execute(bus),
            Self::Accelerate(command) => command.execute(bus),
        }
    }
}
