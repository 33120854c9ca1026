//! The second pass: has the stand-ins send the records, in the capture's order.

mod bus;
mod held;
mod peers;

use std::time::Duration;

use anyhow::Result;
use busway_capture::{BUS, Header, Kind, Record};
use busway_shared::frame::Frame;
use busway_shared::validate::Validator;
use busway_shared::wire::MAX_DESCRIPTORS;
use lru::LruCache;

use crate::audience::Audience;
use crate::cast::Cast;
use crate::meter::Meter;
use crate::outcome::{Lanes, Outcome, Skip};
use crate::probe::{Probe, Status};
use crate::stage::{Id, Stage};
use crate::{Census, TABLE, TIMEOUT, is_unique, link, wire};
use held::Held;

/// The role of whoever owned the names whose owners the capture never shows.
const UNSEEN: &str = "";

#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// Whether stand-ins take the inline lane where the bus grants it.
    pub inline: bool,
    /// Play at this multiple of the recorded pace, and not as fast as possible.
    pub pace: Option<f64>,
}

impl Default for Options {
    fn default() -> Self {
        Self { inline: true, pace: None }
    }
}

/// A replayed call whose answer the capture has yet to show.
#[derive(Clone, Copy)]
struct Pending {
    /// The one that it was sent with.
    serial: u32,
    is_to_bus: bool,
    expects_reply: bool,
}

pub struct Player {
    stage: Stage,
    cast: Cast,
    audience: Audience,
    held: Held,
    /// By caller and recorded serial.
    pending: LruCache<(Id, u32), Pending>,
    /// The calls that asked for no reply, which some services give anyway. Kept apart, they push out no others.
    unasked: LruCache<(Id, u32), Pending>,
    validator: Box<Validator>,
    probe: Probe,
    first_status: Option<Status>,
    meter: Meter,
    pace: Option<f64>,
    first_time: Option<Duration>,
    recorded_time: Duration,
}

impl Player {
    /// Refuses a bus that has other peers or can start services. Gives the names of `census` to their owners, and
    /// then starts the clock.
    ///
    /// It blocks, so it must not be called from an `async` task. It raises the process's limit on descriptors.
    pub fn new(address: &str, census: Census, options: Options) -> Result<Self> {
        let mut stage = Stage::new(link::socket(address)?, options.inline)?;
        let probe = Probe::connect(address)?;
        probe.ensure_private()?;
        let mut cast = Cast::new(census.absent());
        for (name, owner) in census.owners() {
            let role = cast.enter(&mut stage, owner.unwrap_or(UNSEEN))?;
            stage.arrange(role.id, "RequestName", name, Some(0))?;
        }
        Ok(Self {
            stage,
            cast,
            audience: Audience::new(),
            held: Held::default(),
            pending: LruCache::sparse(TABLE),
            unasked: LruCache::sparse(TABLE),
            validator: Box::new(Validator::new(0)),
            first_status: probe.status(),
            meter: Meter::start(probe.process_of(BUS)),
            probe,
            pace: options.pace,
            first_time: None,
            recorded_time: Duration::ZERO,
        })
    }

    /// Takes each record in turn. One that cannot be played is counted: only a failing bus is an error.
    pub fn play(&mut self, record: &Record) -> Result<()> {
        self.stage.messages().recorded += 1;
        self.keep_pace(record.time)?;
        let frame = record.bytes.first_chunk().and_then(|fixed| Frame::parse(fixed).ok());
        let is_cut = record.bytes.len() < record.len;
        let Some((frame, message)) = frame.zip(Header::parse(record.bytes)).filter(|(_, it)| it.is_whole)
        else {
            return self.skip(if is_cut { Skip::Cut } else { Skip::Invalid });
        };
        if message.sender == Some(BUS) {
            return self.expect_from_bus(&message, record.delivery);
        }
        // The bus would look at arguments that padding has made up.
        let padded = (is_cut && !is_to_bus(&message)).then(|| wire::pad(&message, frame)).flatten();
        if is_cut && padded.is_none() {
            return self.skip(Skip::Cut);
        }
        // The bus would disconnect the sender of an invalid message.
        let bytes = padded.as_deref().unwrap_or(record.bytes);
        let is_valid = self.validator.check(bytes).is_ok()
            && message.kind != Kind::Unknown
            && message.unix_fds.unwrap_or(0) as usize <= MAX_DESCRIPTORS;
        // From here on, `is_whole` covers the body too.
        let message = Header { is_whole: !is_cut, ..Header::parse(bytes).unwrap_or(message) };
        match message.sender.filter(|sender| is_valid && is_unique(sender)) {
            None => self.skip(Skip::Invalid),
            Some(sender) if message.kind.is_reply() => self.reply(sender, &message),
            Some(sender) if is_to_bus(&message) => self.call_bus(sender, &message),
            Some(sender) => self.address_peers(sender, &message, record.delivery),
        }
    }

    /// Waits for what is still under way, and stops the clock.
    pub fn finish(mut self) -> Result<Outcome> {
        self.release(|_, _| true)?;
        self.stage.catch_up(None)?;
        let (time, cpu) = (self.meter.elapsed(), self.meter.cpu());
        self.probe.ensure_alive()?;
        let lanes = self.first_status.zip(self.probe.status()).map(|(first, last)| Lanes {
            cause: last.cause,
            kernel: last.kernel_messages.saturating_sub(first.kernel_messages),
            daemon: last.relayed_messages.saturating_sub(first.relayed_messages),
        });
        let messages = std::mem::take(self.stage.messages());
        Ok(Outcome { time, recorded_time: self.recorded_time, cpu, messages, peers: self.stage.peers, lanes })
    }

    fn keep_pace(&mut self, time: Duration) -> Result<()> {
        let offset = time.saturating_sub(*self.first_time.get_or_insert(time));
        self.recorded_time = self.recorded_time.max(offset);
        let Some(pace) = self.pace else { return Ok(()) };
        let due = Duration::try_from_secs_f64(offset.as_secs_f64() / pace).unwrap_or(Duration::MAX);
        while let Some(left) = due.checked_sub(self.meter.elapsed()) {
            let disconnected = self.stage.peers.disconnected;
            self.stage.pump(left.min(TIMEOUT))?;
            if self.stage.peers.disconnected != disconnected {
                self.probe.ensure_alive()?;
            }
        }
        Ok(())
    }

    fn skip(&mut self, reason: Skip) -> Result<()> {
        *self.stage.messages().skipped.entry(reason).or_default() += 1;
        Ok(())
    }

    /// Counts a record that the stage was given, and follows it if it is a call.
    fn note_sent(&mut self, id: Id, message: &Header, serial: Option<u32>) -> Result<()> {
        let Some(serial) = serial else { return self.skip(Skip::Disconnected) };
        self.stage.messages().padded += u64::from(!message.is_whole);
        let pending =
            Pending { serial, is_to_bus: is_to_bus(message), expects_reply: message.expects_reply() };
        let table = if pending.expects_reply { &mut self.pending } else { &mut self.unasked };
        if message.kind == Kind::Call
            && let Some(((caller, _), oldest)) = table.push((id, message.serial), pending)
        {
            self.stage.forget(caller, oldest.serial);
        }
        Ok(())
    }
}

fn is_to_bus(message: &Header) -> bool {
    message.destination.map_or(message.kind == Kind::Call, |destination| destination == BUS)
}
