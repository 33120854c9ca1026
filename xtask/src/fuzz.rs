//! `cargo xtask fuzz`: cargo-fuzz on each parser, from its seeds and what earlier runs found.

use anyhow::{Result, ensure};

use crate::cargo;
use crate::packages::{self, Package};
use crate::process::CommandExt;

const PACKAGES: &[Package] = &[Package { name: "g++", probe: "command -v c++" }];

#[derive(clap::Args)]
pub struct Args {
    /// Install cargo-fuzz and a C++ compiler if they are missing
    #[arg(long)]
    install: bool,
    /// How long each target runs
    #[arg(long, default_value_t = 600, value_parser = clap::value_parser!(u32).range(1..))]
    seconds: u32,
    /// What to fuzz; all of them by default
    #[arg(value_name = "TARGET")]
    targets: Vec<String>,
}

pub fn main(args: &Args) -> Result<()> {
    packages::require(PACKAGES, args.install)?;
    if cargo::command().args(["fuzz", "--version"]).read().is_err() {
        ensure!(args.install, "cargo-fuzz is missing: run `cargo install cargo-fuzz`, or pass --install");
        cargo::command().args(["install", "--locked", "cargo-fuzz"]).run()?;
    }
    let home = cargo::target_directory()?.join("fuzz");
    let mut seeds = cargo::command();
    let names = seeds.args(["run", "--bin", "fuzz-seeds", "--"]).arg(home.join("corpus")).read()?;
    let names: Vec<_> = names.lines().collect();
    for name in &args.targets {
        ensure!(names.contains(&&**name), "there is no target {name:?}; choose from {}", names.join(", "));
    }
    for name in
        names.into_iter().filter(|name| args.targets.is_empty() || args.targets.iter().any(|it| it == name))
    {
        let mut fuzz = cargo::command();
        // Sanitizers need a nightly compiler. Overflow checks and debug assertions stay on.
        fuzz.args(["fuzz", "run", "--sanitizer=none", "--features=targets,libfuzzer-sys/link_libfuzzer"]);
        fuzz.env("CARGO_PROFILE_RELEASE_LTO", "off").args(["--codegen-units=16", "--target-dir"]).arg(&home);
        fuzz.arg(name).arg(home.join("corpus").join(name));
        fuzz.args([
            "--",
            "-timeout=10",
            "-print_final_stats=1",
            &format!("-max_total_time={}", args.seconds),
        ]);
        fuzz.run()?;
    }
    Ok(())
}
