//! `busdctl trace`: each call as it ends, a summary by method, and a timeline.

mod timeline;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use busway_capture::{Ended, Record};
use serde::Serialize;

use self::timeline::Timeline;
use crate::bus::Bus;
use crate::figures::methods::{CallRow, MethodRow, Methods, addressee};
use crate::figures::source::{self, Seen, Sink, Source};
use crate::figures::summary::Extent;
use crate::figures::words;
use crate::output::{self, BAD, STRONG, Table, UNKNOWN};

#[derive(clap::Args)]
pub struct Trace {
    #[command(flatten)]
    source: Source,
    /// List only the calls that waited longer than this, such as 10ms. The summary has all
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    slower_than: Option<Duration>,
    /// Write every message to this file, for ui.perfetto.dev. Lists no calls without --slower-than
    #[arg(long, value_name = "FILE")]
    timeline: Option<PathBuf>,
}

/// A line of JSON.
#[derive(Serialize)]
#[serde(tag = "type", rename_all = "lowercase")]
enum Line<'a> {
    Call(&'a CallRow<'a>),
    Summary {
        #[serde(flatten)]
        extent: Extent,
        methods: &'a [MethodRow<'a>],
    },
}

struct Tracer<'a> {
    options: &'a Trace,
    methods: Methods,
    timeline: Option<Timeline>,
    /// The lines since the last pause.
    lines: String,
    has_listed: bool,
}

impl Trace {
    pub fn execute(mut self, bus: &Bus) -> Result<ExitCode> {
        // A rule that selects a call does not select its reply.
        if !self.source.rules.is_empty() {
            self.source.rules.extend(["type='method_return'", "type='error'"].map(String::from));
        }
        let (methods, lines) = Default::default();
        let mut tracer = Tracer { options: &self, methods, timeline: None, lines, has_listed: false };
        let seen = self.source.read(bus, &mut tracer)?;
        if let Some(timeline) = tracer.timeline.take() {
            self.about_the_timeline(timeline.finish(&seen))?;
        }
        let methods = &tracer.methods.rows(&seen);
        if output::wants_json() {
            tracer.lines += &output::json(&Line::Summary { extent: Extent::of(&seen), methods })?;
        } else if output::wants_legend() {
            tracer.lines.extend([if tracer.has_listed { "\n" } else { "" }, &summary(methods)]);
        }
        output::print(&tracer.lines)?;
        Ok(ExitCode::SUCCESS)
    }

    fn about_the_timeline<T>(&self, result: Result<T>) -> Result<T> {
        result
            .with_context(|| format!("cannot write {}", self.timeline.clone().unwrap_or_default().display()))
    }
}

impl Sink for Tracer<'_> {
    fn begin(&mut self) -> Result<()> {
        if let Some(path) = &self.options.timeline {
            self.timeline =
                Some(Timeline::new(source::create(path, self.options.source.capture.as_deref())?)?);
        }
        Ok(())
    }

    fn message(&mut self, record: &Record<'_>, ended: Option<&Ended>, seen: &Seen) -> Result<()> {
        let Some(timeline) = &mut self.timeline else { return Ok(()) };
        let is_narrowed = !self.options.source.rules.is_empty();
        if is_narrowed && ended.is_none() && record.header().is_some_and(|header| header.kind.is_reply()) {
            return Ok(());
        }
        self.options.about_the_timeline(timeline.message(record, ended, seen))
    }

    fn call(&mut self, ended: Ended, seen: &Seen) -> Result<()> {
        self.methods.add(&ended);
        if let Some(timeline) = &mut self.timeline {
            self.options.about_the_timeline(timeline.call(&ended, seen))?;
        }
        if !self.options.slower_than.map_or(self.timeline.is_none(), |limit| ended.outcome.waited() > limit) {
            return Ok(());
        }
        let row = CallRow::of(&ended, seen);
        let is_first = !std::mem::replace(&mut self.has_listed, true);
        if output::wants_json() {
            self.lines += &output::json(&Line::Call(&row))?;
            return Ok(());
        }
        if is_first && output::wants_legend() {
            let headings = columns(["AT", "TOOK", "LANE", "CALLER", "CALLEE", "METHOD"]);
            self.lines.extend([&*output::paint(STRONG, &headings), "\n"]);
        }
        self.lines += &line(&row);
        Ok(())
    }

    fn pause(&mut self) -> Result<bool> {
        let result = output::stream(&std::mem::take(&mut self.lines));
        let is_wanted = result.is_ok() || self.timeline.is_some();
        output::until_closed(result).map(|()| is_wanted)
    }
}

/// The lines come one at a time, so the columns cannot be measured first.
fn columns([at, took, lane, caller, callee, method]: [&str; 6]) -> String {
    format!("{at:>10} {took:>7} {lane:6} {caller:24} {callee:32} {method}")
}

fn line(row: &CallRow<'_>) -> String {
    let at = format!("{:.6}", row.at.as_secs_f64());
    let [caller, callee] = [row.caller.label(), addressee(row.destination, row.callee)];
    let method = row.name.text().unwrap_or_else(|| UNKNOWN.into());
    let text = columns([&at, &row.took(), row.lane.unwrap_or(UNKNOWN), &caller, &callee, &method]);
    let trouble = match (row.error, row.error_text) {
        (Some(name), Some(text)) => format!(" {name}: {text}"),
        (Some(name), None) => format!(" {name}"),
        _ if row.outcome == "return" => return output::printable(&text) + "\n",
        _ => format!(" {}", row.outcome),
    };
    output::printable(&text) + &output::paint(BAD, &trouble) + "\n"
}

fn summary(methods: &[MethodRow<'_>]) -> String {
    let mut table =
        Table::new([">CALLS", ">ERRORS", ">UNANSWERED", ">TOTAL", ">MEAN", ">LONGEST", "CALLEE", "METHOD"]);
    for row in methods {
        table.row([
            row.calls.into(),
            row.errors.into(),
            row.unanswered.into(),
            row.replies.map(|replies| words::time(replies.total)).into(),
            row.replies.map(|replies| words::time(replies.mean)).into(),
            row.replies.map(|replies| words::time(replies.longest)).into(),
            addressee(row.destination, row.callee).into(),
            row.name.text().into(),
        ]);
    }
    table.text()
}
