//! The live source of every command that watches traffic: the bus's tap, or else a monitor.
//!
//! It leaves out this program's own questions to the bus. Through a monitor it works out the recipients.

mod audience;
mod interrupt;
mod monitor;
mod roster;

use std::num::NonZeroU64;
use std::time::{Duration, Instant};

use anyhow::{Error, Result, anyhow};
use busway_capture::{Delivery, Figures, Header, Identity, Kind, Lane, Record};
use zbus::Connection;

use self::audience::Audience;
use self::interrupt::Interrupt;
use self::monitor::Monitor;
use self::roster::{Known, Roster};
use crate::bus::{Bus, DRIVER, is_denial};
use crate::tap::Tap;
use crate::{output, survey};

/// Enough of a message to follow names and rules. A longer header is kept whole all the same.
pub const HEADERS: usize = 2048;

/// How long messages gather in the tap.
const GATHERING: Duration = Duration::from_millis(10);

/// The longest wait for a batch, which may then be empty.
const TICK: Duration = Duration::from_millis(50);

/// When a watch ends by itself.
#[derive(clap::Args, Clone, Copy, Default)]
pub struct Limits {
    /// Stop watching after this long, such as 10s or 2min
    #[arg(long, value_name = "TIME", value_parser = crate::notation::words::duration)]
    pub duration: Option<Duration>,
    /// Stop watching after this many messages
    #[arg(short = 'N', long, value_name = "NUMBER")]
    pub limit_messages: Option<NonZeroU64>,
}

/// What to watch, and for how long.
#[derive(clap::Args)]
pub struct Selection {
    /// Only the messages that one of these match rules selects, such as "sender='org.example.Name'"
    #[arg(value_name = "RULE")]
    pub rules: Vec<String>,
    #[command(flatten)]
    pub limits: Limits,
}

enum Source {
    Tap(Tap),
    Monitor(Monitor, Audience),
}

pub struct Watch {
    source: Source,
    /// The tap lasts as long as this does.
    connection: Connection,
    roster: Roster,
    interrupt: Interrupt,
    has_rules: bool,
    start: Instant,
    duration: Duration,
    /// How many more messages are wanted.
    left: u64,
    is_open: bool,
}

impl Watch {
    /// Watches the messages that a rule selects, or all if there is no rule, and gives at least `kept` bytes of each.
    /// Says so on standard error once none can be missed. `connection` stays free for questions.
    pub async fn open(
        bus: &Bus,
        connection: &Connection,
        rules: &[String],
        kept: usize,
        limits: &Limits,
    ) -> Result<Self> {
        let source = Source::open(bus, connection, rules, kept).await.map_err(refusal)?;
        // Messages gather from here on.
        let start = Instant::now();
        let watch = Self {
            source,
            connection: connection.clone(),
            roster: Roster::read(connection).await?,
            interrupt: Interrupt::catch()?,
            has_rules: !rules.is_empty(),
            start,
            duration: limits.duration.unwrap_or(Duration::MAX),
            left: limits.limit_messages.map_or(u64::MAX, NonZeroU64::get),
            is_open: true,
        };
        output::complain(match (watch.is_tap(), watch.knows_recipients()) {
            (true, _) => "listening through the tap",
            (false, true) => "listening through BecomeMonitor, which tells of no lane, wake-up or loss",
            (false, false) => {
                "listening through BecomeMonitor, which tells of no lane, wake-up or loss, nor who gets a broadcast"
            }
        });
        Ok(watch)
    }

    /// Hands over what arrives within the next 50 ms at most, oldest first. Gives false with the last batch:
    /// at a limit, on SIGINT or SIGTERM, or when the bus has gone.
    pub async fn next_batch(&mut self, mut each: impl FnMut(Record<'_>) -> Result<()>) -> Result<bool> {
        let time_left = self.duration.saturating_sub(self.elapsed());
        let is_last = time_left.is_zero() || self.interrupt.has_come();
        let patience = if is_last { Duration::ZERO } else { time_left.min(TICK) };
        let mut counted = |record: Record<'_>| match self.left.checked_sub(1) {
            Some(left) => {
                self.left = left;
                each(record)
            }
            None => Ok(()),
        };
        let own = self.connection.unique_name().map_or("", |name| name.as_str());
        match &mut self.source {
            Source::Tap(tap) => {
                tokio::time::sleep(patience.min(GATHERING)).await;
                self.is_open = !self.connection.is_closed();
                tap.drain(|record| {
                    // Only the daemon's messages tell of peers, unless rules hide those. The rest pass unread.
                    let is_inline = record.delivery.is_some_and(|delivery| delivery.lane == Lane::Inline);
                    if self.has_rules || !is_inline {
                        let header = record.header().unwrap_or_default();
                        if is_between_bus_and(own, &header) {
                            return Ok(());
                        }
                        self.roster.see(&header);
                    }
                    counted(record)
                })?;
            }
            Source::Monitor(monitor, audience) => {
                let name = monitor.name.clone();
                let complete = |record: Record<'_>| {
                    let (header, message) = (record.header().unwrap_or_default(), record.bytes);
                    let is_own = is_between_bus_and(own, &header) || is_between_bus_and(&name, &header);
                    self.roster.see(&header);
                    audience.see(&header, is_own);
                    if is_own || !audience.is_wanted(message, &header, &self.roster) {
                        return Ok(());
                    }
                    let recipients = audience.recipients(message, &header, &self.roster);
                    let delivery = recipients.map(|recipients| Delivery { lane: Lane::Unknown, recipients });
                    counted(Record { delivery, ..record })
                };
                self.is_open = monitor.read(patience, complete).await?;
            }
        }
        self.roster.inquire(&self.connection);
        Ok(self.is_open && !is_last && self.left > 0)
    }

    pub fn is_tap(&self) -> bool {
        matches!(self.source, Source::Tap(_))
    }

    /// Whether it can tell who gets a broadcast.
    pub fn knows_recipients(&self) -> bool {
        match &self.source {
            Source::Tap(_) => true,
            Source::Monitor(_, audience) => audience.knows_rules(),
        }
    }

    /// A sum over messages of all kinds, as far as this source bears it out. Recipients would be too few without
    /// the broadcasts', and what is known of every message is zero for none.
    pub fn vouch(&self, sum: &Figures) -> Figures {
        let zero = self.is_tap().then_some(0);
        Figures {
            recipients: sum
                .recipients
                .or((sum.messages == 0).then_some(0))
                .filter(|_| self.knows_recipients()),
            wakeups: sum.wakeups.or(zero),
            inline: sum.inline.or(zero),
            ..*sum
        }
    }

    /// Who has or had this unique name. A process that leaves within a batch or two stays unknown.
    pub fn peer(&self, name: &str) -> Option<&Known> {
        self.roster.peer(name)
    }

    /// What has been learnt of peers since the last call. The first call has all who were there at the start.
    pub fn introductions(&mut self) -> impl Iterator<Item = Identity> {
        self.roster.news()
    }

    pub fn elapsed(&self) -> Duration {
        self.start.elapsed()
    }

    /// How many messages the reader was too slow for. A monitor is not told.
    pub fn lost(&self) -> Option<u64> {
        match &self.source {
            Source::Tap(tap) => Some(tap.lost()),
            Source::Monitor(..) => None,
        }
    }

    pub fn warn_of_losses(&self) {
        if let Some(lost @ 1..) = self.lost() {
            output::complain(&format!("messages lost: {lost}; narrow the watch with a match rule"));
        }
    }
}

impl Drop for Watch {
    /// Only now, since `top` has the screen until then.
    fn drop(&mut self) {
        if !self.is_open {
            output::complain("the bus has closed the connection");
        }
    }
}

impl Source {
    async fn open(bus: &Bus, connection: &Connection, rules: &[String], kept: usize) -> Result<Self> {
        if let Some(tap) = Tap::open(connection, rules, kept.min(crate::tap::MAX_KEPT)).await? {
            return Ok(Self::Tap(tap));
        }
        let more = audience::BOOKKEEPING.into_iter().filter(|_| !rules.is_empty()).map(String::from);
        let monitor = Monitor::open(bus, &rules.iter().cloned().chain(more).collect::<Vec<_>>()).await?;
        Ok(Self::Monitor(monitor, Audience::read(connection, rules).await))
    }
}

/// Whether the message is from that peer, or from the bus to it or about it.
fn is_between_bus_and(peer: &str, header: &Header<'_>) -> bool {
    header.sender == Some(peer)
        || header.sender == Some(DRIVER) && header.destination == Some(peer)
        || header.change_of_owner().is_some_and(|(name, _)| name == peer)
}

/// A type of message as match rules and busctl name it.
pub fn type_name(kind: Kind) -> &'static str {
    match kind {
        Kind::Call => "method_call",
        Kind::Return => "method_return",
        other => other.name(),
    }
}

fn refusal(error: Error) -> Error {
    match error.downcast_ref() {
        Some(cause) if is_denial(cause) => anyhow!("cannot watch the bus: {} ({cause})", survey::RIGHT),
        Some(cause) => anyhow!("cannot watch the bus: {}", cause.to_string().trim_end()),
        None => error.context("cannot watch the bus"),
    }
}
