//! The commands, one a file.

mod accelerate;
mod audit;
mod capture;
mod explain;
mod generate;
mod list;
mod metrics;
mod monitor;
mod pending;
mod pools;
mod programs;
mod quota;
mod reexec;
mod replay;
mod report;
mod rules;
mod run;
mod shape;
mod stats;
mod status;
mod subscribe;
mod top;
mod trace;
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
    /// Show the names that are pools, with each member and its share of the calls
    Pools(pools::Pools),
    /// Show what each user has of its quota, and which peers hold it
    Quota(quota::Quota),
    /// Show the BPF programs and maps
    Programs(programs::Programs),
    /// Print the messages on the bus
    Monitor(monitor::Monitor),
    /// Write the messages on the bus to a pcapng file
    Capture(capture::Capture),
    /// Show live which peers and members keep the bus busy
    Top(top::Top),
    /// Count messages by member, with histograms of size and recipients
    Stats(stats::Stats),
    /// Print the bus's figures as Prometheus text
    Metrics(metrics::Metrics),
    /// Show each call with its time to reply, or write a timeline for Perfetto
    Trace(trace::Trace),
    /// Write an HTML page about a capture
    Report(report::Report),
    /// Play a capture against a private bus, and time it
    Replay(replay::Replay),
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
    /// Replace the running bus with the installed one, without any client noticing
    Reexec(reexec::Reexec),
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
            Self::Pools(command) => command.execute(bus),
            Self::Quota(command) => command.execute(bus),
            Self::Programs(command) => command.execute(bus),
            Self::Monitor(command) => command.execute(bus),
            Self::Capture(command) => command.execute(bus),
            Self::Top(command) => command.execute(bus),
            Self::Stats(command) => command.execute(bus),
            Self::Metrics(command) => command.execute(bus),
            Self::Trace(command) => command.execute(bus),
            Self::Report(command) => command.execute(bus),
            Self::Replay(command) => command.execute(bus),
            Self::Subscribe(command) => command.execute(bus),
            Self::Shape(command) => command.execute(bus),
            Self::Verb(command) => command.execute(bus),
            Self::Generate(command) => command.execute(),
            Self::Run(command) => command.execute(bus),
            Self::Reexec(command) => command.execute(bus),
            Self::Accelerate(command) => command.execute(bus),
        }
    }
}
