//! `cargo xtask`: the commands that build, run, test and measure Busway from a checkout.

mod build_bpf;
mod cargo;
mod packages;
mod process;

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

/// Builds, runs, tests and measures Busway.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Rebuild the checked-in BPF object
    BuildBpf(build_bpf::Args),
}

fn main() -> ExitCode {
    dispatch().unwrap_or_else(|error| {
        eprintln!("xtask: {error:#}");
        ExitCode::FAILURE
    })
}

fn dispatch() -> Result<ExitCode> {
    if build_bpf::wrapper::is_requested() {
        return Err(build_bpf::wrapper::exec());
    }
    match Task::parse() {
        Task::BuildBpf(args) => build_bpf::main(&args)?,
    }
    Ok(ExitCode::SUCCESS)
}
