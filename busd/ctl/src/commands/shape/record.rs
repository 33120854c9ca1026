//! Sampling the shaper into files. After an interrupt or a failure, they hold all that was sampled until then.

use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use busway_plot::Recording;
use serde::Serialize;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::sleep;
use zbus::Connection;

use super::Shape;
use super::status::Status;
use crate::output;

/// Samples from `latest` on, and returns the last sample.
pub async fn record(connection: &Connection, options: &Shape, mut latest: Status) -> Result<Status> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut termination = signal(SignalKind::terminate())?;
    let mut files = Files::create(options)?;
    if options.duration.is_none() && io::stderr().is_terminal() {
        output::complain("sampling; press Ctrl-C to stop");
    }
    let start = Instant::now();
    let sampling = async {
        loop {
            files.add(start.elapsed(), &latest)?;
            sleep(options.interval).await;
            latest = Status::get(connection).await?;
        }
    };
    let result: Result<()> = tokio::select! {
        failure = sampling => failure,
        () = sleep(options.duration.unwrap_or(Duration::MAX)) => Ok(()),
        _ = interrupt.recv() => Ok(()),
        _ = termination.recv() => Ok(()),
    };
    files.finish()?;
    let seconds = start.elapsed().as_secs_f64();
    result
        .with_context(|| format!("sampling ended after {seconds:.1} s, and the earlier samples are kept"))?;
    Ok(latest)
}

struct Files<'a> {
    stats: Option<(&'a Path, csv::Writer<File>)>,
    plot: Option<(&'a Path, File)>,
    recording: Recording,
}

fn failure(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

impl<'a> Files<'a> {
    /// Makes both now, so that a bad path shows before the samples are taken.
    fn create(options: &'a Shape) -> Result<Self> {
        let create =
            |path: &'a Path| File::create(path).map(|file| (path, file)).with_context(|| failure(path));
        let stats = options.save_stats.as_deref().map(create).transpose()?;
        let plot = options.plot.as_deref().map(create).transpose()?;
        if let (Some((_, stats)), Some((_, plot))) = (&stats, &plot) {
            let identity = |file: &File| file.metadata().map(|found| (found.dev(), found.ino()));
            ensure!(identity(stats)? != identity(plot)?, "give --save-stats and --plot a file each");
        }
        let stats = stats.map(|(path, file)| (path, csv::Writer::from_writer(file)));
        Ok(Self { stats, plot, recording: Recording::default() })
    }

    fn add(&mut self, time: Duration, status: &Status) -> Result<()> {
        let seconds = time.as_millis() as f64 / 1e3;
        add_points(&mut self.recording, seconds, status);
        let Some((path, writer)) = &mut self.stats else { return Ok(()) };
        let written = rows(seconds, status).iter().try_for_each(|row| writer.serialize(row));
        written.and_then(|()| Ok(writer.flush()?)).with_context(|| failure(path))
    }

    fn finish(self) -> Result<()> {
        let Some((path, mut file)) = self.plot else { return Ok(()) };
        let picture = busway_plot::svg(&[("Incoming traffic and players' buffers", &self.recording)])?;
        file.write_all(picture.as_bytes()).with_context(|| failure(path))
    }
}

fn add_points(recording: &mut Recording, seconds: f64, status: &Status) {
    for interface in &status.interfaces {
        // Each stream has a line of its own, and SSH and DNS would only crowd the axis.
        let background = interface.classes.iter().find(|class| class.name == "background");
        for class in interface.total().iter().chain(background) {
            let name = format!("{} {}", interface.name, class.name);
            recording.rate(&name, seconds, class.rate as f64);
            // A line leaves out what is not a number.
            recording.limit(&name, seconds, class.limit.map_or(f64::NAN, |limit| limit as f64));
        }
    }
    for stream in &status.streams {
        let name = output::printable(&format!("stream {} {}", stream.id, stream.name));
        recording.rate(name.trim_end(), seconds, stream.rate as f64);
        recording.limit(name.trim_end(), seconds, stream.limit.map_or(f64::NAN, |limit| limit as f64));
        recording.fill(name.trim_end(), seconds, stream.buffer_fill.unwrap_or(f64::NAN));
    }
}

/// A line of the CSV file. The fields' names are its headings.
#[derive(Default, Serialize)]
struct Row {
    seconds: f64,
    kind: &'static str,
    interface: String,
    name: String,
    id: Option<u64>,
    state: String,
    rate: Option<u64>,
    limit: Option<u64>,
    bytes: Option<u64>,
    bitrate: Option<u64>,
    buffer_fill: Option<f64>,
    drops: Option<u64>,
}

fn rows(seconds: f64, status: &Status) -> Vec<Row> {
    let row = |kind, interface: &str, name: &str| Row {
        seconds,
        kind,
        interface: cell(interface),
        name: cell(name),
        ..Row::default()
    };
    let mut rows = Vec::new();
    for interface in &status.interfaces {
        let state = if interface.present { "present" } else { "absent" }.into();
        let total = interface.total();
        let (rate, bytes) = total.as_ref().map(|total| (total.rate, total.bytes)).unzip();
        let limit = total.and_then(|total| total.limit);
        rows.push(Row { state, rate, limit, bytes, ..row("interface", &interface.name, "") });
        rows.extend(interface.classes.iter().map(|class| Row {
            rate: Some(class.rate),
            limit: class.limit,
            bytes: Some(class.bytes),
            ..row("class", &interface.name, &class.name)
        }));
    }
    rows.extend(status.streams.iter().map(|stream| Row {
        id: Some(stream.id),
        state: cell(&stream.state),
        rate: Some(stream.rate),
        limit: stream.limit,
        bytes: Some(stream.bytes),
        bitrate: stream.bitrate,
        buffer_fill: stream.buffer_fill,
        ..row("stream", stream.interface.as_deref().unwrap_or_default(), &stream.name)
    }));
    if let Some(guard) = &status.guard {
        let drops = |(reason, &drops): (&String, _)| Row { drops: Some(drops), ..row("guard", "", reason) };
        rows.extend(guard.drops.iter().map(drops));
    }
    rows
}

/// A client's text, such that no terminal acts on it and no spreadsheet takes it for a formula.
fn cell(text: &str) -> String {
    let guard = if text.trim_start().starts_with(['=', '+', '-', '@']) { "'" } else { "" };
    format!("{guard}{}", output::printable(text))
}
