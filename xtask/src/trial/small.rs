//! The build without features: a plain bus for small boards.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};

use super::{CALLS, exchange};
use crate::cargo::Binaries;
use crate::privileges::Privileges;
use crate::small;

const MOST_BYTES: usize = 1_500_000;

/// What gives away code that the linker should have dropped: errors of aya and aya-obj, a system call's name in them, and a
/// section's name in the objects.
const TRACES: [&str; 4] = ["failed to create map", "error relocating", "bpf_map_update_elem", ".BTF.ext"];

pub fn try_it(work: &Path, install: bool) -> Result<String> {
    let busd = small::build(&small::Args { install, ..Default::default() })?;
    let bytes = fs::read(&busd)?;
    ensure!(bytes.len() <= MOST_BYTES, "{} has {} bytes, over {MOST_BYTES}", busd.display(), bytes.len());

    let full = Binaries::get()?;
    let full_bytes = fs::read(full.busd())?;
    for trace in TRACES {
        let is_in = |bytes: &[u8]| bytes.windows(trace.len()).any(|window| window == trace.as_bytes());
        ensure!(is_in(&full_bytes), "not even the full busd has {trace:?}: choose another trace");
        ensure!(!is_in(&bytes), "{} has {trace:?}, so it contains the loader or an object", busd.display());
    }

    check_decoding(&busd, work)?;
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

/// Only this build reads its files without the feature `encodings`.
fn check_decoding(busd: &Path, work: &Path) -> Result<()> {
    let file = work.join("bus.conf");
    let complaint = |bytes: &[u8]| {
        fs::write(&file, bytes)?;
        let output = Command::new(busd).args(["--check-config", "--config-file"]).arg(&file).output()?;
        anyhow::Ok((!output.status.success()).then(|| String::from_utf8_lossy(&output.stderr).into_owned()))
    };
    let saved =
        complaint("\u{feff}<busconfig>\r\n<listen>unix:path=/a</listen><!-- é --></busconfig>".as_bytes())?;
    ensure!(saved.is_none(), "it refuses a file with a byte order mark: {saved:?}");
    let latin = complaint(b"<busconfig>\n<!-- \xe9 --></busconfig>")?;
    let is_clear = latin.as_ref().is_some_and(|text| text.contains(":2: this is not UTF-8"));
    ensure!(is_clear, "of a file in Latin-1 it says {latin:?}");
    Ok(())
}
