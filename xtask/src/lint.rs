//! `cargo xtask lint`: rustfmt, clippy, shellcheck, ruff and mypy on all code, with warnings denied.

use std::process::Command;

use anyhow::{Result, ensure};

use crate::build_bpf::toolchain::{self, Toolchain};
use crate::cargo;
use crate::packages::{self, Package};
use crate::process::CommandExt;
use crate::python;

const PACKAGES: &[Package] = &[Package { name: "shellcheck", probe: "command -v shellcheck" }, packages::GIT];

#[derive(clap::Args)]
pub struct Args {
    /// Install shellcheck, ruff, mypy and the BPF toolchain if they are missing
    #[arg(long)]
    install: bool,
}

pub fn main(args: &Args) -> Result<()> {
    packages::require(PACKAGES, args.install)?;
    let python = python::Linters::find(args.install)?;
    let bpf = Toolchain::find(args.install)?;
    let scripts =
        Command::new("git").current_dir(cargo::root()).args(["ls-files", "*.sh", ".ci/run"]).read()?;
    let deny = ["--locked", "--", "-D", "warnings"];
    // All of them run, so that one pass shows every fault.
    let results = [
        cargo::command().args(["fmt", "--all", "--check"]).run(),
        cargo::command().current_dir(toolchain::programs()).args(["fmt", "--check"]).run(),
        cargo::command().args(["clippy", "--workspace", "--all-targets", "--all-features"]).args(deny).run(),
        bpf.cargo("clippy").args(deny).run(),
        Command::new("shellcheck").current_dir(cargo::root()).args(scripts.lines()).run(),
    ];
    let results = results.into_iter().chain(python.run()?);
    let failures: Vec<_> = results.filter_map(Result::err).map(|error| format!("{error:#}")).collect();
    ensure!(failures.is_empty(), "the linters found faults:\n  {}", failures.join("\n  "));
    Ok(())
}
