//! `busdctl capture`: writes the messages on the bus as pcapng. Each batch is flushed, so a kill loses one at most.

use std::fs::File;
use std::io::{self, BufWriter, IsTerminal};
use std::os::fd::AsFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use busway_capture::{Record, Writer};
use clap::builder::RangedU64ValueParser;

use crate::bus::Bus;
use crate::output;
use crate::tap::MAX_KEPT;
use crate::watch::{Selection, Watch};

/// A busy batch takes one write.
const BUFFER: usize = 1 << 20;

const NO_TERMINAL: &str = "a capture is not for a terminal; give --output FILE, or pipe it to `tshark -r -`";

#[derive(clap::Args)]
pub struct Capture {
    #[command(flatten)]
    selection: Selection,
    /// Write to this file, and not to standard output
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Keep so many bytes of each message
    #[arg(long, value_name = "BYTES", default_value_t = MAX_KEPT)]
    #[arg(value_parser = RangedU64ValueParser::<usize>::new().range(256..=MAX_KEPT as u64))]
    size: usize,
}

impl Capture {
    pub fn execute(self, bus: &Bus) -> Result<ExitCode> {
        let path = self.output.as_ref().filter(|&path| path != "-");
        ensure!(path.is_some() || !io::stdout().is_terminal(), NO_TERMINAL);
        let name = path.map_or("standard output".into(), |path| path.to_string_lossy());
        let Selection { rules, limits } = &self.selection;
        output::until_closed(bus.with_connection(async |connection| {
            // A refusal leaves an earlier capture as it is.
            let mut watch = Watch::open(bus, connection, rules, self.size, limits).await?;
            let file = match path {
                // Messages hold passwords.
                Some(path) => File::options().write(true).create(true).truncate(true).mode(0o600).open(path),
                None => io::stdout().as_fd().try_clone_to_owned().map(File::from),
            };
            let file = file.with_context(|| format!("cannot create {name}"))?;
            ensure!(!file.is_terminal(), NO_TERMINAL);
            let copied = copy(&mut watch, file, self.size).await;
            let count = copied.with_context(|| format!("cannot capture to {name}"))?;
            if output::wants_legend() {
                output::complain(&format!("messages captured: {count}"));
            }
            watch.warn_of_losses();
            Ok(())
        }))?;
        Ok(ExitCode::SUCCESS)
    }
}

async fn copy(watch: &mut Watch, file: File, kept: usize) -> Result<u64> {
    let mut writer = Writer::new(BufWriter::with_capacity(BUFFER, file), kept)?;
    let (mut count, mut noted, mut has_more) = (0, None, true);
    while has_more {
        let write = |record: Record<'_>| {
            count += 1;
            Ok(writer.write(&Record { bytes: record.bytes.get(..kept).unwrap_or(record.bytes), ..record })?)
        };
        has_more = watch.next_batch(write).await?;
        watch.introductions().try_for_each(|identity| writer.introduce(&identity))?;
        if let Some(lost) = watch.lost().filter(|&lost| Some(lost) != noted || !has_more) {
            writer.lost(lost)?;
            noted = Some(lost);
        }
        writer.flush()?;
    }
    Ok(count)
}
