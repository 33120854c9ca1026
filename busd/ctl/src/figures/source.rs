//! Where `stats`, `trace` and `report` get their messages: a capture, or the bus as it runs.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use busway_capture::{Ended, Record, Tally};

use super::roster::Roster;
use crate::bus::Bus;
use crate::recorded::{Ending, Recorded};
use crate::watch::{self, Limits, Watch};

#[derive(clap::Args)]
pub struct Source {
    /// Read this pcap or pcapng file, or - for standard input, instead of watching the bus
    #[arg(conflicts_with_all = ["rules", "duration", "limit_messages"])]
    pub capture: Option<PathBuf>,
    /// Watch only what this match rule selects. May be repeated
    #[arg(long = "match", value_name = "RULE")]
    pub rules: Vec<String>,
    #[command(flatten)]
    limits: Limits,
}

/// What a command does with the messages, besides having them tallied.
pub trait Sink {
    /// The source is open.
    fn begin(&mut self) -> Result<()> {
        Ok(())
    }

    /// `seen` includes the record.
    fn message(&mut self, _record: &Record<'_>, _ended: Option<&Ended>, _seen: &Seen) -> Result<()> {
        Ok(())
    }

    /// Once for each call that expects a reply.
    fn call(&mut self, _ended: Ended, _seen: &Seen) -> Result<()> {
        Ok(())
    }

    /// Comes several times a second. Gives false if no more is wanted.
    fn pause(&mut self) -> Result<bool> {
        Ok(true)
    }
}

impl Sink for () {}

#[derive(Default)]
pub struct Seen {
    pub tally: Tally,
    pub roster: Roster,
    /// The time of the first message.
    pub start: Duration,
    /// How long the watch lasted, or the time that the capture spans.
    pub duration: Duration,
    pub ending: Ending,
}

impl Source {
    pub fn read(&self, bus: &Bus, sink: &mut impl Sink) -> Result<Seen> {
        match &self.capture {
            Some(path) => Seen::read(path, sink),
            None => self.watch(bus, sink),
        }
    }

    fn watch(&self, bus: &Bus, sink: &mut impl Sink) -> Result<Seen> {
        bus.with_connection(async |connection| {
            let mut watch = Watch::open(bus, connection, &self.rules, watch::HEADERS, &self.limits).await?;
            let (mut seen, mut goes_on) = (Seen::default(), true);
            sink.begin()?;
            loop {
                watch.introductions().for_each(|identity| seen.roster.note(identity, &seen.tally));
                if !goes_on {
                    break;
                }
                goes_on = watch.next_batch(|record| seen.add(&record, sink)).await? && sink.pause()?;
            }
            let now = std::time::UNIX_EPOCH.elapsed().unwrap_or_default();
            (seen.duration, seen.ending.lost) = (watch.elapsed(), watch.lost());
            watch.warn_of_losses();
            seen.finish(now, sink)
        })
    }
}

impl Seen {
    pub fn read(path: &Path, sink: &mut impl Sink) -> Result<Self> {
        let (mut capture, mut seen) = (Recorded::open(path)?, Self::default());
        sink.begin()?;
        while let Some(record) = capture.read_noting(|identity| seen.roster.note(identity, &seen.tally))? {
            seen.add(&record, sink)?;
            if seen.tally.total.messages.is_multiple_of(1024) && !capture.above_the_bar(|| sink.pause())? {
                break;
            }
        }
        (seen.ending, seen.duration) = (capture.finish(), seen.tally.duration());
        let (_, end) = seen.tally.span.unwrap_or_default();
        seen.finish(end, sink)
    }

    fn add(&mut self, record: &Record<'_>, sink: &mut impl Sink) -> Result<()> {
        if self.tally.total.messages == 0 {
            self.start = record.time;
        }
        let ended = self.tally.add(record);
        self.roster.learn(record, ended.as_ref(), &self.tally);
        sink.message(record, ended.as_ref(), self)?;
        ended.map_or(Ok(()), |ended| sink.call(ended, self))
    }

    fn finish(mut self, now: Duration, sink: &mut impl Sink) -> Result<Self> {
        self.tally.calls.finish(now).try_for_each(|ended| sink.call(ended, &self))?;
        Ok(self)
    }
}

/// Creates a file for results, unless that would destroy the capture.
pub fn create(path: &Path, capture: Option<&Path>) -> Result<File> {
    let identify = |path: &Path| fs::metadata(path).ok().map(|file| (file.dev(), file.ino()));
    let capture = capture.and_then(|path| identify(if path == "-" { "/dev/stdin".as_ref() } else { path }));
    let name = path.display();
    ensure!(
        capture.is_none() || identify(path) != capture,
        "{name} is the capture; name another file to write"
    );
    File::create(path).with_context(|| format!("cannot create {name}"))
}
