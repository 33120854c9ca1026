//! `cargo xtask run`: a private bus, accelerated if that can be had, for a demonstration or one command;
//! or an example, which starts its own.
//!
//! With a command, the standard output is the command's alone.

pub mod exchange;
pub mod playback;

use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow, bail};

use crate::bus::{self, Bus};
use crate::cargo::{BIN_DIR, Binaries};
use crate::privileges::Privileges;
use crate::process::{CommandExt, XTASK, exit_code, quote};
use crate::signals::Signals;
use crate::tether::Tethered;

#[derive(clap::Args)]
pub struct Args {
    /// Ask for no privileges and use none: every message takes the daemon lane
    #[arg(long)]
    unprivileged: bool,
    /// Run an example instead. Its own options follow `--`: try `-- --help`
    #[arg(long, value_name = "NAME", conflicts_with = "unprivileged")]
    example: Option<Example>,
    /// Run this on the bus, with libbusway.so, and exit with its status
    #[arg(last = true)]
    command: Vec<OsString>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Example {
    /// A player beside downloads on a slow link, in private networks, with and without shaping
    Playback,
}

pub fn main(args: &Args) -> Result<ExitCode> {
    let binaries = Binaries::get()?;
    if let Some(Example::Playback) = args.example {
        return play(&binaries, &args.command);
    }
    let privileges = if args.unprivileged {
        Err(anyhow!("--unprivileged withholds the rights to load BPF programs"))
    } else {
        Privileges::acquire()
    };

    let mut signals = Signals::catch()?;
    let directory = bus::directory()?;
    let socket = directory.path().join("bus");
    let mut busd = Tethered::command(*privileges.as_ref().unwrap_or(&Privileges::Withheld));
    busd.arg(binaries.busd()).arg("--session").arg(format!("--address={}", bus::address(&socket)));
    let mut bus = Bus::start("busd", &mut busd)?;

    let lane = match (bus.status(&binaries)?.cause, privileges) {
        (None, _) => {
            "The bus is accelerated: the kernel routes for programs that have libbusway.so.".to_owned()
        }
        (Some(cause), Ok(_)) => format!("The bus is not accelerated and uses the daemon lane: {cause}"),
        (Some(_), Err(why)) => format!("The bus is not accelerated and uses the daemon lane: {why:#}"),
    };
    signals.check()?;

    let code = if args.command.is_empty() {
        println!("{lane}\n");
        demonstrate(&bus, &binaries, &socket, &mut signals)?;
        print_invitation(&bus, &binaries);
        while !signals.wait() {
            if let Some(status) = bus.server.ended()? {
                bail!("busd ended by itself ({status})");
            }
        }
        ExitCode::SUCCESS
    } else {
        eprintln!("xtask: {lane}");
        exit_code(signals.relay_to(&mut bus.client(&binaries).args(&args.command).start()?)?)
    };
    let status = bus.server.stop()?;
    if !status.success() {
        eprintln!("xtask: busd failed ({status})");
    }
    Ok(code)
}

/// Has a second xtask run the playback example, with the privileges.
fn play(binaries: &Binaries, options: &[OsString]) -> Result<ExitCode> {
    let privileges = Privileges::acquire().context("the example makes private networks, and shapes them")?;
    let mut signals = Signals::catch()?;
    let mut command = Tethered::command(privileges);
    // A user's path often lacks `ip` and `tc`.
    command.arg("env").arg(OsString::from_iter(["PATH=".into(), crate::packages::path_with_sbin()]));
    command.arg(OsString::from_iter([BIN_DIR.as_ref(), "=".as_ref(), binaries.dir.as_os_str()]));
    let mut example = Tethered::start(command.arg(&*XTASK).arg("playback").args(options))?;
    while example.ended()?.is_none() && !signals.wait() {}
    Ok(exit_code(example.stop()?))
}

fn demonstrate(bus: &Bus, binaries: &Binaries, socket: &Path, signals: &mut Signals) -> Result<()> {
    let mut exchange = bus.client(binaries);
    exchange.arg(&*XTASK).arg("exchange").arg(socket).env("BUSWAY_INLINE", "force");
    let ended = signals.relay_to(&mut exchange.start()?)?;
    signals.check()?;
    if !ended.success() {
        bail!("the exchange failed ({ended})");
    }
    let status = bus.status(binaries)?;
    println!("\nMessages so far, with the calls to the bus itself, which the daemon always answers:");
    println!("  inline lane (kernel)  {:>4}", status.kernel);
    println!("  daemon lane           {:>4}", status.daemon);
    Ok(())
}

fn print_invitation(bus: &Bus, binaries: &Binaries) {
    println!("\nTo use the bus, paste these lines into another shell:\n");
    println!("  export DBUS_SESSION_BUS_ADDRESS={}", quote(&bus.address));
    println!("  export LD_PRELOAD={}", quote(&binaries.library().to_string_lossy()));
    println!(
        "  {} --address \"$DBUS_SESSION_BUS_ADDRESS\" status",
        quote(&binaries.busdctl().to_string_lossy())
    );
    println!("\nServing until Ctrl-C.");
}
