//! `busdctl rules`, on a bus that has been given WIDTH rules. `BUSWAY_BENCH_BUSDCTL` names the program.
//!
//! The KIND `list` times the command from its start to its exit. `stall` calls the bus without a pause meanwhile,
//! and prints the longest wait for a reply. COUNT must be 1, and BYTES is unused.

use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Context, Result, anyhow, ensure};
use busway_load::Args;
use zbus::message::Flags;
use zbus::{Connection, Message};

const DRIVER: &str = "org.freedesktop.DBus";
const DRIVER_PATH: &str = "/org/freedesktop/DBus";

const RULES_PER_PEER: u32 = 500;

fn main() -> Result<()> {
    let args = Args::begin()?;
    ensure!(["list", "stall"].contains(&args.kind.as_str()), "unknown kind of load: {}", args.kind);
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(measure(&args))
}

async fn measure(args: &Args) -> Result<()> {
    let mut peers = Vec::new();
    for first in (0..args.width).step_by(RULES_PER_PEER as usize) {
        peers.push(subscribe(&args.address, first..args.width.min(first + RULES_PER_PEER)).await?);
    }
    let mut busdctl = Command::new(env::var_os("BUSWAY_BENCH_BUSDCTL").context("set BUSWAY_BENCH_BUSDCTL")?);
    busdctl.args(["--address", &args.address, "rules"]);
    let listing = thread::spawn(move || {
        let started = Instant::now();
        busdctl.output().map(|output| (output, started.elapsed()))
    });
    let mut longest = Duration::ZERO;
    while args.kind == "stall" && !listing.is_finished() {
        let started = Instant::now();
        ping(peers.first().context("no rules were asked for")?).await?;
        longest = longest.max(started.elapsed());
    }
    let (output, elapsed) = listing.join().map_err(|_| anyhow!("the thread of busdctl panicked"))??;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let listed = String::from_utf8(output.stdout)?.matches("member='Changed'").count();
    ensure!(listed == args.width as usize, "busdctl listed {listed} rules of {}", args.width);
    args.finish(if args.kind == "stall" { longest } else { elapsed });
    Ok(())
}

/// A peer that has a rule for each of `objects`.
async fn subscribe(address: &str, objects: impl Iterator<Item = u32>) -> Result<Connection> {
    let connection = zbus::connection::Builder::address(address).build().await?;
    for object in objects {
        let rule = format!(
            "type='signal',interface='org.busway.Bench',member='Changed',path='/org/busway/{object}'"
        );
        let call = Message::method_call(DRIVER_PATH, "AddMatch").destination(DRIVER).interface(DRIVER);
        connection.send(&call.with_flags(Flags::NO_REPLY_EXPECTED).build(&rule)?).await?;
    }
    ping(&connection).await?;
    Ok(connection)
}

async fn ping(connection: &Connection) -> Result<()> {
    connection.call_method(Some(DRIVER), DRIVER_PATH, Some(DRIVER), "GetId", &()).await?;
    Ok(())
}
