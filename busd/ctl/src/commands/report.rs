//! `busdctl report`: one HTML page about a capture.

mod activity;
mod page;

use std::cmp::Reverse;
use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use busway_capture::{Ended, Kind, Record};
use serde::Serialize;

use self::activity::Activity;
use crate::bus::Bus;
use crate::figures::methods::{CallRow, MethodRow, Methods};
use crate::figures::source::{self, Seen, Sink};
use crate::figures::summary::{MemberRow, Summary};
use crate::output;

/// The length of each list on the page.
const ROWS: usize = 10;

#[derive(clap::Args)]
pub struct Report {
    /// A pcap or pcapng file, or - for standard input
    capture: PathBuf,
    /// Write the page to this file instead of standard output
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

#[derive(Default)]
struct Gathered {
    activity: Activity,
    methods: Methods,
    /// The slowest first.
    slowest: Vec<Ended>,
}

/// What the page shows, in the shape of its JSON.
#[derive(Serialize)]
struct Findings<'a> {
    #[serde(flatten)]
    summary: &'a Summary<'a>,
    activity: &'a Activity,
    methods: Vec<MethodRow<'a>>,
    slowest_calls: Vec<CallRow<'a>>,
    widest_signals: Vec<&'a MemberRow<'a>>,
}

impl Report {
    pub fn execute(self, _: &Bus) -> Result<ExitCode> {
        let path = self.output.filter(|path| path != "-");
        let has_a_place = path.is_some() || output::wants_json() || !io::stdout().is_terminal();
        ensure!(has_a_place, "the page is HTML, for a browser; name a file for it with --output");

        let mut gathered = Gathered::default();
        let seen = Seen::read(&self.capture, &mut gathered)?;
        let summary = Summary::of(&seen);
        let signals = summary.members.iter().filter(|row| row.kind == Some(Kind::Signal.name()));
        let mut widest_signals: Vec<_> = signals.collect();
        widest_signals.sort_by_key(|row| Reverse((row.figures.peak_recipients, row.figures.recipients)));
        widest_signals.truncate(ROWS);
        let findings = Findings {
            summary: &summary,
            activity: &gathered.activity,
            methods: gathered.methods.rows(&seen),
            slowest_calls: gathered.slowest.iter().map(|ended| CallRow::of(ended, &seen)).collect(),
            widest_signals,
        };

        let name = self.capture.file_name().filter(|&name| name != "-");
        let page =
            || page::page(&name.map_or("standard input".into(), |name| name.to_string_lossy()), &findings);
        if let Some(path) = &path {
            let written = source::create(path, Some(&self.capture))?.write_all(page().as_bytes());
            written.with_context(|| format!("cannot write {}", path.display()))?;
        }
        if output::wants_json() {
            output::print(&output::json(&findings)?)?;
        } else if path.is_none() {
            output::print(&page())?;
        }
        Ok(ExitCode::SUCCESS)
    }
}

impl Sink for Gathered {
    fn message(&mut self, record: &Record<'_>, _: Option<&Ended>, seen: &Seen) -> Result<()> {
        self.activity.add(record.time.saturating_sub(seen.start));
        Ok(())
    }

    fn call(&mut self, ended: Ended, _: &Seen) -> Result<()> {
        self.methods.add(&ended);
        let place = self.slowest.partition_point(|slow| slow.outcome.waited() >= ended.outcome.waited());
        self.slowest.insert(place, ended);
        self.slowest.truncate(ROWS);
        Ok(())
    }
}
