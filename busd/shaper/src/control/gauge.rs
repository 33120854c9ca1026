//! How one stream fares on one interface, and what it wishes of the background.
//!
//! A stream is judged by its buffer while its client reports on that, and otherwise by its rate. A reported bitrate
//! may be missing or far off, so it never outweighs a buffer. Times are in seconds, and rates in bytes/s of frames.

use super::mean::Mean;
use super::{Policy, State};
use serde::{Deserialize, Serialize};

/// Over how long rates are averaged.
pub const RATE_SPAN: f64 = 0.7;
const USUAL_SPAN: f64 = 5.0;
const TREND_SPAN: f64 = 0.5;

/// Frames for each byte of payload.
const OVERHEAD: f64 = 1.05;

/// Levels of the buffer. Many players start only once it is full, so below `LOW` the aim is beyond that.
const FULL: f64 = 0.98;
const TARGET: f64 = 0.85;
const LOW: f64 = 0.4;
const FILLING_TARGET: f64 = 1.5;

/// How far ahead the buffer's trend is followed.
const HORIZON: f64 = 3.0;

/// A report counts for this long.
const FRESH: f64 = 5.0;

/// After this silence, a stream with a buffer above `LOW` is between two bursts.
const RESTING: f64 = 0.6;

/// After these, a stream is idle. One with a low buffer gets longer, as its TCP may be backing off.
const IDLE: f64 = 2.0;
const IDLE_IF_LOW: f64 = 8.0;

/// A stream that is judged by its rate is short once it lags by this long, at under this part of its need.
const LAG: f64 = 0.4;
const ENOUGH: f64 = 0.97;

/// How long it may then catch up before the limit rises again.
const CATCHING_UP: f64 = 6.0;

/// How long the background stays at its floor before a stream's source is taken to be what holds it back.
const FIRST_PATIENCE: f64 = 5.0;
const MOST_PATIENCE: f64 = 160.0;

/// How long that finding stands.
const PACED: f64 = 60.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Wish {
    /// It has all that it can take.
    Content,
    /// The limit should fall by so many steps a second, or rise if that is negative.
    Press(f64),
}

/// The stream got no more than this with the background at its floor: it is live, or its server is slow.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Paced {
    rate: f64,
    since: f64,
    fill: Option<f64>,
}

/// It wants more, and the background has nothing left to give.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Stuck {
    since: f64,
    bytes: f64,
    fill: Option<f64>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Gauge {
    pub policy: Policy,
    reported_at: f64,
    arrived_at: Option<f64>,
    rate: Mean,
    /// The rate while it is not idle, over a longer time.
    usual: Mean,
    /// The buffer's level, which lags by `TREND_SPAN`.
    level: Mean,
    is_filling: bool,
    /// How many seconds of its need have not arrived.
    lag: f64,
    short_at: Option<f64>,
    stuck: Option<Stuck>,
    patience: f64,
    paced: Option<Paced>,
}

impl Gauge {
    pub fn new(policy: Policy, now: f64) -> Self {
        Self {
            policy,
            reported_at: now,
            arrived_at: None,
            rate: Mean::default(),
            usual: Mean::default(),
            level: Mean::default(),
            is_filling: true,
            lag: 0.0,
            short_at: None,
            stuck: None,
            patience: FIRST_PATIENCE,
            paced: None,
        }
    }

    pub fn report(&mut self, policy: Policy, now: f64) {
        (self.policy, self.reported_at) = (policy, now);
        let Some(fill) = self.fill() else { return };
        self.is_filling = fill < if self.is_filling { FULL } else { LOW };
        if self.paced.take_if(|paced| paced.fill.is_some_and(|then| fill < then - 0.1)).is_some() {
            // The link was the cause after all, and each such trial costs some of the buffer.
            self.patience = (2.0 * self.patience).min(MOST_PATIENCE);
        } else if !self.is_filling && fill >= TARGET {
            self.paced = None;
        }
    }

    pub fn measure(&mut self, bytes: u64, elapsed: f64, now: f64, is_at_floor: bool) {
        let bytes = bytes as f64;
        self.rate.add(bytes / elapsed, elapsed, RATE_SPAN);
        if let Some(fill) = self.fill() {
            self.level.add(fill, elapsed, TREND_SPAN);
        }
        if bytes > 0.0 {
            self.arrived_at = Some(now);
        }
        if self.is_idle(now) {
            (self.lag, self.stuck) = (0.0, None);
            return;
        }
        self.usual.add(bytes / elapsed, elapsed, USUAL_SPAN);
        self.lag = (self.lag + ENOUGH * elapsed - bytes / self.need()).clamp(0.0, 2.0 * LAG);
        if self.is_short() {
            self.short_at = Some(now);
        }
        self.paced.take_if(|paced| now - paced.since > PACED);
        let wants_more = matches!(self.wish(now), Some(Wish::Press(amount)) if amount > 0.0);
        self.stuck = if is_at_floor && wants_more { self.endure(bytes, now) } else { None };
    }

    /// Keeping the background at its floor is in vain if that is not what a stream waits for.
    fn endure(&mut self, bytes: f64, now: f64) -> Option<Stuck> {
        let fill = self.fill();
        let Some(mut stuck) = self.stuck else { return Some(Stuck { since: now, bytes: 0.0, fill }) };
        stuck.bytes += bytes;
        if now - stuck.since < self.patience {
            return Some(stuck);
        }
        let is_draining = fill.zip(stuck.fill).is_some_and(|(fill, then)| fill < then - 0.02);
        if !is_draining {
            self.paced = Some(Paced { rate: stuck.bytes / (now - stuck.since), since: now, fill });
            (self.lag, self.short_at) = (0.0, None);
        }
        None
    }

    /// An idle stream has no wish, nor has one with a fixed policy.
    pub fn wish(&self, now: f64) -> Option<Wish> {
        if self.is_idle(now) || matches!(self.policy, Policy::Fixed { .. }) {
            return None;
        }
        Some(match self.buffer(now) {
            Some(fill) if fill >= FULL => Wish::Content,
            Some(fill) if fill > LOW && self.silence(now) > RESTING => Wish::Press(0.0),
            Some(fill) => Wish::Press(self.shortfall(fill)),
            None if self.is_short() => Wish::Press(0.4),
            None if self.short_at.is_some_and(|then| now - then < CATCHING_UP) => Wish::Press(0.0),
            None => Wish::Content,
        })
    }

    /// How far below its target the buffer is heading.
    fn shortfall(&self, fill: f64) -> f64 {
        let trend = (fill - self.level.get()) / TREND_SPAN;
        let shortfall = if self.is_filling { FILLING_TARGET } else { TARGET } - (fill + HORIZON * trend);
        // A seek empties a buffer at once, and a burst fills it.
        shortfall.clamp(-1.5, 3.0)
    }

    fn is_short(&self) -> bool {
        self.lag > LAG && self.rate() < ENOUGH * self.need()
    }

    /// The buffer's level, if the stream is judged by that.
    pub fn buffer(&self, now: f64) -> Option<f64> {
        self.fill().filter(|_| now - self.reported_at < FRESH && self.paced.is_none())
    }

    /// What it takes to play, as far as that is known. It is above zero.
    pub fn need(&self) -> f64 {
        self.paced.map(|paced| paced.rate).or(self.stated()).unwrap_or(self.usual.get()).max(1.0)
    }

    /// Its need, within what the rate that it gets makes believable.
    pub fn weight(&self) -> f64 {
        let usual = self.usual.get().max(1.0);
        self.need().min(3.0 * usual).max(usual)
    }

    pub fn rate(&self) -> f64 {
        self.rate.get()
    }

    pub fn is_idle(&self, now: f64) -> bool {
        self.silence(now) > if self.fill().is_some_and(|fill| fill <= LOW) { IDLE_IF_LOW } else { IDLE }
    }

    pub fn state(&self, now: f64) -> State {
        match self.policy {
            Policy::Fixed { .. } => State::Fixed,
            _ if self.is_idle(now) => State::Idle,
            _ if self.is_filling && self.buffer(now).is_some() => State::Filling,
            _ => State::Steady,
        }
    }

    fn silence(&self, now: f64) -> f64 {
        self.arrived_at.map_or(f64::INFINITY, |then| now - then)
    }

    fn fill(&self) -> Option<f64> {
        if let Policy::Adaptive { fill, .. } = self.policy { fill } else { None }
    }

    fn stated(&self) -> Option<f64> {
        let Policy::Adaptive { bitrate, .. } = self.policy else { return None };
        bitrate.map(|bits| bits as f64 / 8.0 * OVERHEAD)
    }
}
