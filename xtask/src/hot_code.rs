//! `cargo xtask hot-code`: finds the functions that every bus runs, and has the linker put them side by side.
//!
//! The kernel maps 64 kB or more around each page of code that is used, so scattered functions keep most of the program
//! resident. A name that is out of date costs memory and nothing else.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::fs;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};
use std::thread::JoinHandle;

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};

use crate::bus::{self, Bus};
use crate::cargo::{self, Binaries};
use crate::packages::{self, Package};
use crate::privileges::Privileges;
use crate::process::CommandExt;
use crate::tether::Tethered;
use crate::{test, usage};

const PACKAGES: &[Package] = &[Package { name: "gdb", probe: "command -v gdb" }];

/// The names at each offset in the program. Equal functions are merged, and so have several.
type Functions = BTreeMap<u64, Vec<String>>;

#[derive(clap::Args)]
pub struct Args {
    /// Install missing packages with apt-get
    #[arg(long)]
    install: bool,
}

pub fn main(args: &Args) -> Result<()> {
    ensure!(rustix::process::geteuid().is_root(), "only root may trace busd's helper: run this as root");
    [test::PACKAGES, PACKAGES].iter().try_for_each(|needed| packages::require(needed, args.install))?;
    let (binaries, work) = (Binaries::get()?, bus::directory()?);
    let functions = functions(&binaries.busd())?;

    let mut server = Tethered::command(Privileges::acquire()?);
    server.arg(binaries.busd()).args(["--session", "--accel=require", "--address"]);
    let mut bus = Bus::start("busd", server.arg(bus::address(&work.path().join("bus"))))?;
    // It is about to unmap its code, and breakpoints with it.
    std::thread::sleep(std::time::Duration::from_secs(1));
    let processes = usage::descendants(bus.server.0.id())?;
    let traces = processes.iter().map(|&(pid, _)| trace(pid, &functions, work.path()));
    let traces = traces.collect::<Result<Vec<_>>>()?;
    for inline in ["off", ""] {
        let calls = cargo::root().join("xtask/src/trial/calls.sh");
        bus.client(&binaries).arg(calls).env("BUSWAY_INLINE", inline).read()?;
    }
    // An orderly end would count as hot.
    for &(pid, _) in processes.iter().rev() {
        kill_process(Pid::from_raw(pid.try_into()?).context("no process")?, Signal::KILL)?;
    }
    bus.server.stop()?;

    let mut hot = BTreeSet::new();
    for trace in traces {
        let offsets = trace.join().expect("reading gdb's output does not panic")?;
        hot.extend(offsets.iter().filter_map(|offset| functions.get(offset)).flatten());
    }
    let mut script = "/* Written by `cargo xtask hot-code`. */\nSECTIONS { .text.hot : {\n".to_owned();
    hot.iter().try_for_each(|name| writeln!(script, "*(.text*.{name}*)"))?;
    Ok(fs::write(cargo::root().join("busd/daemon/hot.ld"), script + "} } INSERT BEFORE .text;\n")?)
}

fn functions(program: &Path) -> Result<Functions> {
    let mut functions = Functions::new();
    for line in Command::new("nm").arg(program).read()?.lines() {
        if let [offset, "t" | "T", symbol] = line.split(' ').collect::<Vec<_>>()[..] {
            // The hash at the end changes with the version and the features.
            let name = symbol.rsplit_once("17h").map_or(symbol, |(name, _)| name);
            functions.entry(u64::from_str_radix(offset, 16)?).or_default().push(name.into());
        }
    }
    Ok(functions)
}

/// Gives the offsets of the functions that a process runs from now until it ends.
fn trace(pid: u64, functions: &Functions, work: &Path) -> Result<JoinHandle<Result<Vec<u64>>>> {
    let maps = fs::read_to_string(format!("/proc/{pid}/maps"))?;
    let base = u64::from_str_radix(maps.split('-').next().context("it maps nothing")?, 16)?;
    let mut script = format!(
        "set breakpoint always-inserted on\nset print frame-info location\nhandle all nostop pass\nattach {pid}\n"
    );
    functions.keys().try_for_each(|offset| writeln!(script, "tbreak *{}", base + offset))?;
    script += "echo ready\\n\ncontinue\nwhile $_thread\nprintf \"ran %lu\\n\", $pc\ncontinue\nend\n";
    let file = work.join(format!("{pid}.gdb"));
    fs::write(&file, script)?;

    let mut gdb = Command::new("gdb");
    let mut gdb = gdb.args(["--batch", "--nx", "--command"]).arg(file).stdout(Stdio::piped()).start()?;
    let mut lines =
        BufReader::new(gdb.stdout.take().context("no pipe from gdb")?).lines().map_while(Result::ok);
    ensure!(lines.any(|line| line == "ready"), "gdb cannot trace process {pid}");
    let offset = move |line: String| line.strip_prefix("ran ")?.parse::<u64>().ok()?.checked_sub(base);
    // gdb would wait, and the bus with it, for a full pipe to be read.
    Ok(std::thread::spawn(move || {
        let offsets: Vec<_> = lines.filter_map(offset).collect();
        ensure!(gdb.wait()?.success() && !offsets.is_empty(), "gdb lost process {pid}: see its errors above");
        Ok(offsets)
    }))
}
