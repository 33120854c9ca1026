//! The live source of every command that watches traffic: the bus's tap, or else a monitor.
//!
//! ```ignore
//! bus.with_connection(async |connection| {
//!     let mut watch = Watch::open(bus, connection, &rules, watch::HEADERS, &limits).await?;
//!     while watch.next_batch(|record| Ok(())).await? {}
//!     watch.warn_of_losses();
//! })
//! ```

mod interrupt;
mod monitor;

use std::num::NonZeroU64;
use std::time::{Duration, Instant};

use anyhow::{Error, Result, anyhow};
use busway_capture::Record;
use zbus::Connection;

use self::interrupt::Interrupt;
use self::monitor::Monitor;
use crate::bus::{Bus, is_denial};
use crate::tap::Tap;
use crate::{output, survey};

/// Enough of a message for any header, unless its path is over 800 bytes long.
pub const HEADERS: usize = 2048;

/// All of a message, or as much as the tap keeps.
pub const WHOLE: usize = usize::MAX;

/// How long messages gather in the tap.
const GATHERING: Duration = Duration::from_millis(10);

/// The longest wait for a batch, which may then be empty.
const TICK: Duration = Duration::from_millis(50);

/// When a watch ends by itself.
#[derive(clap::Args, Clone, Copy, Default)]
pub struct Limits {
    /// Stop watching after this long, such as 10s or 2min
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    pub duration: Option<Duration>,
    /// Stop watching after this many messages
    #[arg(short = 'N', long, value_name = "NUMBER")]
    pub limit_messages: Option<NonZeroU64>,
}

enum Source {
    Tap(Tap),
    Monitor(Box<Monitor>),
}

pub struct Watch {
    source: Source,
    /// The tap lasts as long as this does.
    connection: Connection,
    interrupt: Interrupt,
    start: Instant,
    duration: Duration,
    /// How many more messages are wanted.
    left: u64,
}

impl Watch {
    /// Watches the messages that a rule selects, or all if there is no rule, and keeps `kept` bytes of each.
    /// Says so on standard error once none can be missed. `connection` stays free for questions.
    pub async fn open(
        bus: &Bus,
        connection: &Connection,
        rules: &[String],
        kept: usize,
        limits: &Limits,
    ) -> Result<Self> {
        let source = match Tap::open(connection, rules, kept.min(crate::tap::MAX_KEPT)).await {
            Ok(Some(tap)) => Source::Tap(tap),
            Ok(None) => Source::Monitor(Monitor::open(bus, rules, kept).await.map_err(refusal)?.into()),
            Err(error) => return Err(refusal(error)),
        };
        let interrupt = Interrupt::catch()?;
        output::complain(match source {
            Source::Tap(_) => "listening through the tap",
            Source::Monitor(_) => "listening through BecomeMonitor, which tells of no lane, wake-up or loss",
        });
        Ok(Self {
            source,
            connection: connection.clone(),
            interrupt,
            start: Instant::now(),
            duration: limits.duration.unwrap_or(Duration::MAX),
            left: limits.limit_messages.map_or(u64::MAX, NonZeroU64::get),
        })
    }

    /// Hands over what arrives within the next 50 ms at most, oldest first. Gives false with the last batch:
    /// at a limit, on SIGINT or SIGTERM, or when the bus has gone.
    pub async fn next_batch(&mut self, mut each: impl FnMut(Record<'_>) -> Result<()>) -> Result<bool> {
        let time_left = self.duration.saturating_sub(self.elapsed());
        let is_last = time_left.is_zero() || self.interrupt.has_come();
        let patience = if is_last { Duration::ZERO } else { time_left.min(TICK) };
        let counted = |record: Record<'_>| match self.left.checked_sub(1) {
            Some(left) => {
                self.left = left;
                each(record)
            }
            None => Ok(()),
        };
        let is_open = match &mut self.source {
            Source::Tap(tap) => {
                tokio::time::sleep(patience.min(GATHERING)).await;
                let is_open = !self.connection.is_closed();
                tap.drain(counted)?;
                is_open
            }
            Source::Monitor(monitor) => monitor.read(patience, counted).await?,
        };
        if !is_open {
            output::complain("the bus has closed the connection");
        }
        Ok(is_open && !is_last && self.left > 0)
    }

    pub fn elapsed(&self) -> Duration {
        self.start.elapsed()
    }

    /// How many messages the reader was too slow for. A monitor is not told.
    pub fn lost(&self) -> Option<u64> {
        match &self.source {
            Source::Tap(tap) => Some(tap.lost()),
            Source::Monitor(_) => None,
        }
    }

    pub fn warn_of_losses(&self) {
        if let Some(lost @ 1..) = self.lost() {
            output::complain(&format!("messages lost: {lost}; narrow the watch with a match rule"));
        }
    }
}

fn refusal(error: Error) -> Error {
    match error.downcast_ref() {
        Some(cause) if is_denial(cause) => anyhow!("cannot watch the bus: {} ({cause})", survey::RIGHT),
        Some(cause) => anyhow!("cannot watch the bus: {}", cause.to_string().trim_end()),
        None => error.context("cannot watch the bus"),
    }
}
