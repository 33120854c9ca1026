//! The build without features: a plain bus for small boards.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::{CALLS, exchange};
use crate::cargo::{self, Binaries};
use crate::privileges::Privileges;

/// A little above what it has, to notice growth. docs/building.md says what stands in the way of less.
const MOST_BYTES: usize = 3_000_000;

/// What gives away code that the linker should have dropped: aya's source files in its panics, a system call's
/// name in its errors, and a section's name in the objects.
const TRACES: [&str; 4] = ["/aya-0", "/aya-obj-", "bpf_map_update_elem", ".BTF.ext"];

pub fn try_it(work: &Path) -> Result<String> {
    let flags = ["--locked", "--profile=small", "--package=busway-daemon", "--no-default-features"];
    let busd = cargo::build(&[&["build"], &flags[..]].concat())?.pop().context("cargo built no busd")?.path;
    let bytes = fs::read(&busd)?;
    ensure!(bytes.len() <= MOST_BYTES, "{} has {} bytes, over {MOST_BYTES}", busd.display(), bytes.len());

    let full = Binaries::get()?;
    let full_bytes = fs::read(full.busd())?;
    for trace in TRACES {
        let is_in = |bytes: &[u8]| bytes.windows(trace.len()).any(|window| window == trace.as_bytes());
        ensure!(is_in(&full_bytes), "not even the full busd has {trace:?}: choose another trace");
        ensure!(!is_in(&bytes), "{} has {trace:?}, so it contains the loader or an object", busd.display());
    }

    let status = exchange((&busd, Privileges::Withheld), &full, work, &["busdctl", "--user", "reexec"])?;
    let cause = status.cause.unwrap_or_default();
    ensure!(cause.contains("`bpf` feature"), "the bus does not blame its build, but says {cause:?}");
    ensure!(status.daemon >= 2 * CALLS, "the daemon carried only {} messages", status.daemon);
    Ok(format!(
        "The small build: {} bytes, and {} messages across a re-execution",
        bytes.len(),
        status.daemon
    ))
}
