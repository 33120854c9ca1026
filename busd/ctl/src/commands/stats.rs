//! `busdctl stats`: the messages by member and by peer, and histograms of their size and their recipients.

mod sheet;

use std::process::ExitCode;

use anyhow::{Result, ensure};

use self::sheet::Sheet;
use crate::bus::Bus;
use crate::figures::source::Source;
use crate::figures::summary::{Spread, Summary};
use crate::figures::words;
use crate::output::{self, Cell, Table};

/// The longest bar of a histogram, in characters.
const BAR: u128 = 40;

/// How many peers the text shows without --full.
const PEERS: usize = 10;

#[derive(clap::Args)]
pub struct Stats {
    #[command(flatten)]
    source: Source,
    /// Print one table as CSV: by default, the members
    #[arg(long, value_name = "TABLE", num_args = 0..=1, require_equals = true, default_missing_value = "members")]
    csv: Option<Sheet>,
}

impl Stats {
    pub fn execute(self, bus: &Bus) -> Result<ExitCode> {
        ensure!(self.csv.is_none() || !output::wants_json(), "give only one of --csv and --json");
        let seen = self.source.read(bus, &mut ())?;
        let summary = Summary::of(&seen);
        match self.csv {
            Some(sheet) => output::print(&sheet.text(&summary)?)?,
            None => output::show(&summary, || text(&summary))?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn text(summary: &Summary<'_>) -> String {
    let mut members = Table::new([
        ">COUNT",
        ">BYTES",
        ">PEAK-SIZE",
        ">RECIPIENTS",
        ">PEAK-RECIPIENTS",
        ">WAKE-UPS",
        "TYPE",
        "MEMBER",
    ]);
    for row in &summary.members {
        members.row([
            row.figures.messages.into(),
            row.figures.bytes.into(),
            row.figures.peak_size.into(),
            row.figures.recipients.into(),
            row.figures.peak_recipients.into(),
            row.figures.wakeups.into(),
            row.kind.into(),
            row.name.text().into(),
        ]);
    }
    if !output::wants_legend() {
        return members.text();
    }
    let total = format!(
        "{} messages, {}, in {}. Lost: {}\n",
        summary.total.messages,
        words::bytes(summary.total.bytes),
        words::time(summary.extent.duration),
        summary.extent.lost.map_or("not known".to_owned(), |lost| lost.to_string()),
    );
    let [sizes, recipients] = [bars(">SIZE", &summary.sizes), bars(">RECIPIENTS", &summary.recipients)];
    [members.text(), peers(summary), sizes, recipients, total].join("\n")
}

fn peers(summary: &Summary<'_>) -> String {
    let shown = if output::wants_full() { usize::MAX } else { PEERS };
    let mut table = Table::new([
        ">SENT",
        ">BYTES",
        ">RECIPIENTS",
        ">WAKE-UPS",
        ">RECEIVED",
        "CONNECTION",
        ">PID",
        "PROCESS",
        "NAME",
    ]);
    for row in summary.peers.iter().take(shown) {
        table.row([
            row.sent.messages.into(),
            row.sent.bytes.into(),
            row.sent.recipients.into(),
            row.sent.wakeups.into(),
            row.received.map(|received| received.messages).into(),
            row.party.connection.into(),
            row.party.pid.into(),
            row.party.process.into(),
            row.party.name.into(),
        ]);
    }
    match summary.peers.len().saturating_sub(shown) {
        0 => table.text(),
        more => table.text() + &format!("and {more} more, which --full shows\n"),
    }
}

fn bars(heading: &'static str, spread: &Spread) -> String {
    let rows = spread.rows();
    let most = rows.iter().map(|&(_, count)| count).max().unwrap_or(0).max(1);
    let mut table = Table::new([heading, ">COUNT", ""]);
    for (label, count) in rows {
        let bar: String = (0..(u128::from(count) * BAR).div_ceil(most.into())).map(|_| '#').collect();
        table.row([label.into(), count.into(), Cell::from(bar)]);
    }
    table.text()
}
