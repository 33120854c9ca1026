//! `busdctl top`: which peers and members keep the bus busy, on a screen or as one table after another.

mod sample;
mod screen;

use std::num::NonZeroU64;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use busway_capture::Tally;

use self::sample::{Order, Sample};
use self::screen::Screen;
use crate::bus::Bus;
use crate::notation::words::interval;
use crate::output;
use crate::watch::{self, Selection, Watch};

#[derive(clap::Args)]
pub struct Top {
    #[command(flatten)]
    selection: Selection,
    /// The time between updates
    #[arg(short = 'd', long, value_name = "TIME", default_value = "1s", value_parser = interval)]
    interval: Duration,
    /// Exit after this many updates
    #[arg(short = 'n', long, value_name = "NUMBER")]
    iterations: Option<NonZeroU64>,
    /// The figure that comes first
    #[arg(long, value_name = "FIGURE", default_value = "messages")]
    sort: Order,
    /// Print one update after another, as when the output is no terminal
    #[arg(short, long)]
    batch: bool,
}

impl Top {
    pub fn execute(self, bus: &Bus) -> Result<ExitCode> {
        let Selection { rules, limits } = &self.selection;
        output::until_closed(bus.with_connection(async |connection| {
            let mut watch = Watch::open(bus, connection, rules, watch::HEADERS, limits).await?;
            self.follow(&mut watch).await?;
            watch.warn_of_losses();
            Ok(())
        }))?;
        Ok(ExitCode::SUCCESS)
    }

    async fn follow(&self, watch: &mut Watch) -> Result<()> {
        let is_live = *output::IS_SCREEN && !self.batch && !output::wants_json();
        let mut screen = is_live.then(|| Screen::open(self.sort)).transpose()?;
        let (mut tally, mut since) = (Tally::default(), Duration::ZERO);
        let mut left = self.iterations.map_or(u64::MAX, NonZeroU64::get);
        let mut has_more = true;
        while has_more && left > 0 {
            has_more = watch.next_batch(|record| Ok(_ = tally.add(&record))).await?;
            let period = watch.elapsed().saturating_sub(since);
            let is_remainder = !has_more && (tally.total.messages > 0 || since.is_zero());
            if period >= self.interval || is_remainder {
                let mut sample = Sample::new(&tally.take(), period, watch);
                (since, left) = (since + period, left - 1);
                match &mut screen {
                    Some(screen) => screen.show(sample)?,
                    None => {
                        sample.sort(self.sort);
                        output::stream(&if output::wants_json() {
                            output::json(&sample)?
                        } else {
                            sample.text()
                        })?;
                    }
                }
            }
            if let Some(screen) = &mut screen {
                has_more &= screen.take_keys()?;
            }
        }
        Ok(())
    }
}
