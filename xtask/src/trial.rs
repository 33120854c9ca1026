//! `cargo xtask trial`: tries each way to build and install Busway, without installing anything on this machine.

mod cross;
mod installed;
mod small;

use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result};
use clap::ValueEnum;

use crate::bus::{self, Bus, Status};
use crate::cargo::{self, Binaries};
use crate::packages::{self, Package};
use crate::privileges::Privileges;
use crate::process::CommandExt;
use crate::tether::Tethered;
use crate::{dist, test};

/// How many calls calls.sh makes. Each has a reply.
const CALLS: u64 = 200;

#[derive(clap::Args)]
pub struct Args {
    /// Install missing packages with apt-get, and rust-src
    #[arg(long)]
    install: bool,
    /// What to try [default: all]
    trials: Vec<Trial>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Trial {
    /// The Debian package, unpacked, carries messages in the kernel
    Deb,
    /// The build without features is small, serves and re-executes
    Small,
    /// `cargo check` passes for AArch64 and ARMv7
    Cross,
    /// What `cargo install --git` gives carries messages in the kernel
    Cargo,
}

pub fn main(args: &Args) -> Result<()> {
    let trials = if args.trials.is_empty() { Trial::value_variants() } else { &args.trials };
    for trial in trials {
        let needed: &[&[Package]] = match trial {
            Trial::Deb => &[test::PACKAGES, dist::PACKAGES],
            Trial::Small => &[test::PACKAGES],
            Trial::Cross => &[],
            Trial::Cargo => &[test::PACKAGES, &[packages::GIT]],
        };
        needed.iter().try_for_each(|needed| packages::require(needed, args.install))?;
        let start = Instant::now();
        let work = bus::directory()?;
        let report = match trial {
            Trial::Deb => installed::deb(work.path()).context("the Debian package"),
            Trial::Small => small::try_it(work.path(), args.install).context("the small build"),
            Trial::Cross => cross::check(args.install),
            Trial::Cargo => installed::cargo(work.path()).context("cargo install"),
        };
        println!("{} ({} s)", report?, start.elapsed().as_secs());
    }
    Ok(())
}

/// Starts `busd` in `work`, and runs calls.sh on it under `busdctl run`, with `work` as the user's home.
fn exchange(
    (busd, privileges): (&Path, Privileges),
    clients: &Binaries,
    work: &Path,
    halfway: &[&str],
) -> Result<Status> {
    let mut server = Tethered::command(privileges);
    server.arg(busd).arg("--session").arg(format!("--address={}", bus::address(&work.join("bus"))));
    let bus = Bus::start("busd", server.current_dir(work))?;
    let mut calls = bus.client(clients);
    calls.arg(cargo::root().join("xtask/src/trial/calls.sh")).args(halfway).current_dir(work);
    calls.env("HOME", work).env_remove("XDG_CACHE_HOME").env_remove("LD_PRELOAD").read()?;
    bus.status(clients)
}
