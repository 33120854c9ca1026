//! `cargo xtask`: the commands that build, run, test, measure and package Busway from a checkout.

#![forbid(unsafe_code)]

mod bench;
mod build_bpf;
mod bus;
mod cargo;
mod dist;
mod fuzz;
mod hot_code;
mod install;
mod lint;
mod packages;
mod privileges;
mod process;
mod python;
mod run;
mod rust_src;
mod signals;
mod small;
mod test;
mod tether;
mod trial;
mod usage;
mod vm;

use std::process::ExitCode;
use std::sync::LazyLock;

use anyhow::Result;
use clap::Parser;

/// Builds, runs, tests, measures and packages Busway.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Start a private bus, and show an exchange or run a command on it
    Run(run::Args),
    /// Run every test, with the privileges that the inline lane needs
    Test(test::Args),
    /// Run the kernel tests or the boot test under Debian's kernels in QEMU
    Vm(vm::Args),
    /// Time both lanes beside a direct socket, dbus-broker and dbus-daemon
    Bench(bench::Args),
    /// Run cargo-fuzz on each parser
    Fuzz(fuzz::Args),
    /// Rebuild the checked-in BPF objects
    BuildBpf(build_bpf::Args),
    /// Find the functions that every bus runs, and write busd/daemon/hot.ld
    HotCode(hot_code::Args),
    /// Run rustfmt, clippy, shellcheck, ruff and mypy
    Lint(lint::Args),
    /// Build the Debian package into target/dist
    Dist(dist::Args),
    /// Build the plain bus for small boards
    Small(small::Args),
    /// Lay out the package's files in a directory, for other packagers
    Install(install::Args),
    /// Try the package, `cargo install`, the small build and the cross builds
    Trial(trial::Args),
    #[command(hide = true)]
    Tether(tether::Args),
    #[command(hide = true)]
    Exchange(run::exchange::Args),
    #[command(hide = true, override_usage = "cargo xtask run --example playback -- [OPTIONS]")]
    Playback(run::playback::Args),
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
    LazyLock::force(&process::XTASK);
    match Task::parse() {
        Task::Run(args) => return run::main(&args),
        Task::Vm(args) => return vm::main(&args),
        Task::Tether(args) => return tether::main(&args),
        Task::Test(args) => test::main(&args)?,
        Task::Bench(args) => bench::main(&args)?,
        Task::Fuzz(args) => fuzz::main(&args)?,
        Task::BuildBpf(args) => build_bpf::main(&args)?,
        Task::HotCode(args) => hot_code::main(&args)?,
        Task::Lint(args) => lint::main(&args)?,
        Task::Dist(args) => dist::main(&args)?,
        Task::Small(args) => small::main(&args)?,
        Task::Install(args) => install::main(&args)?,
        Task::Trial(args) => trial::main(&args)?,
        Task::Exchange(args) => run::exchange::main(&args)?,
        Task::Playback(args) => run::playback::main(&args)?,
    }
    Ok(ExitCode::SUCCESS)
}
