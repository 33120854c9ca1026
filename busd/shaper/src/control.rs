//! Chooses each interface's limit for the background. It does no I/O and reads no clock.
//!
//! The link's speed is never needed. The limit falls while the neediest stream's buffer is heading below its
//! target, and rises while it is heading above. The target is short of full, so the stream always takes what the
//! background leaves, and the link stays busy. No limit is below [`MIN_RATE`], and without a stream there is none.

mod gauge;
mod mean;
#[cfg(test)]
mod simulation;
#[cfg(test)]
mod tests;

use crate::{MIN_RATE, StreamId};
use gauge::{Gauge, Wish};
use mean::Mean;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::time::Duration;

/// How often a link wants a sample while there are streams.
pub const PERIOD: Duration = Duration::from_millis(100);

/// The background's least share of what arrives.
const FLOOR_SHARE: f64 = 0.05;

/// A step of the limit is measured in the streams' own rate, plus this part of the limit for fast links.
const LIMIT_IN_STEP: f64 = 0.15;

/// While no stream wants more, the limit rises by this many steps a second more with each second.
const PROBE_ACCELERATION: f64 = 0.1;

/// The background's queue is emptied this often, by a limit of so many times the link's speed for this long.
///
/// What that queue drops has already crossed the link. Senders fill it all the same: most until they lose a packet,
/// and BBR because it takes a lasting delay for the path's own. Let loose, they see the true delay, and lose their
/// packets before the bottleneck, where that costs nothing. With BBR it is worth a tenth of the link.
const VENT_EVERY: f64 = 4.0;
const VENT_FACTOR: f64 = 8.0;
const VENT_FOR: f64 = 0.25;

/// Venting is paid for from the streams' buffers, which must be at this level.
const VENT_LEVEL: f64 = 0.6;

/// A longer gap between samples moves the limit no further than this one.
const LONGEST_STEP: f64 = 0.5;

/// What a client says of its stream.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Policy {
    /// `bitrate` is that of the payload, in bit/s. `fill` runs from 0 to 1.
    Adaptive { bitrate: Option<u64>, fill: Option<f64> },
    /// `background` is in bytes/s. An untrusted one holds only while its stream arrives, and leaves the floor's share.
    Fixed { background: u64, is_trusted: bool },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// Nothing of it arrives.
    Idle,
    /// Its buffer has yet to be full, since it began or ran low.
    Filling,
    Steady,
    Fixed,
}

/// The bytes that have arrived on an interface since its last sample.
#[derive(Clone, Debug, Default)]
pub struct Sample {
    pub streams: BTreeMap<StreamId, u64>,
    pub background: u64,
    /// What is never limited with the background.
    pub interactive: u64,
}

/// Rates are in bytes/s, here and below.
#[derive(Clone, Copy, Debug, Default)]
pub struct Rates {
    /// The link's, as far as traffic has shown it.
    pub link: u64,
    pub streams: u64,
    pub background: u64,
    pub interactive: u64,
    /// The background's limit, apart from the moments in which its queue is emptied.
    pub limit: Option<u64>,
}

/// Interfaces are known by their position. It is part of the stored format, with all that it holds.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Controller {
    links: Vec<Link>,
    /// Where most of each stream last arrived.
    homes: BTreeMap<StreamId, usize>,
}

impl Controller {
    pub fn new(interfaces: usize) -> Self {
        Self { links: (0..interfaces).map(|_| Link::default()).collect(), homes: BTreeMap::new() }
    }

    /// Adds a stream, or takes a report on it.
    pub fn set(&mut self, id: StreamId, policy: Policy, now: Duration) {
        for link in &mut self.links {
            let now = now.as_secs_f64();
            link.gauges.entry(id).or_insert_with(|| Gauge::new(policy, now)).report(policy, now);
        }
    }

    pub fn remove(&mut self, id: StreamId) {
        self.homes.remove(&id);
        for link in &mut self.links {
            link.gauges.remove(&id);
            if link.gauges.is_empty() {
                link.limit = None;
            }
        }
    }

    /// Returns the limit for the interface's background.
    pub fn handle_sample(&mut self, interface: usize, sample: &Sample, now: Duration) -> Option<u64> {
        self.links.get_mut(interface)?.measure(sample, now.as_secs_f64());
        for (&id, _) in sample.streams.iter().filter(|(_, bytes)| **bytes > 0) {
            let rates = self
                .links
                .iter()
                .enumerate()
                .filter_map(|(at, link)| Some((at, link.gauges.get(&id)?.rate())));
            self.homes.extend(rates.max_by(|a, b| a.1.total_cmp(&b.1)).map(|(at, _)| (id, at)));
        }

        let link = self.links.get_mut(interface)?;
        let fixed = link.gauges.iter().filter_map(|(id, gauge)| match gauge.policy {
            Policy::Fixed { background, is_trusted: true } => {
                self.homes.get(id).is_none_or(|&home| home == interface).then_some(background.max(MIN_RATE))
            }
            Policy::Fixed { background, is_trusted: false } => {
                (!gauge.is_idle(link.now)).then_some(background.max(whole(link.floor())))
            }
            Policy::Adaptive { .. } => None,
        });
        let fixed = fixed.min();
        link.steady = fixed.into_iter().chain(link.limit.map(whole)).min();
        let vented =
            link.limit.filter(|_| link.now < link.vented_until).map(|_| whole(VENT_FACTOR * link.speed));
        fixed.into_iter().chain(link.limit.map(whole).max(vented)).min()
    }

    pub fn rates(&self, interface: usize) -> Rates {
        self.links.get(interface).map_or_else(Rates::default, |link| Rates {
            link: whole(link.speed),
            streams: whole(link.streams()),
            background: whole(link.background.get()),
            interactive: whole(link.interactive.get()),
            limit: link.steady,
        })
    }

    /// A stream's interface, state and rate, once it has arrived.
    pub fn stream(&self, id: StreamId) -> Option<(usize, State, u64)> {
        let home = *self.homes.get(&id)?;
        let link = self.links.get(home)?;
        let gauge = link.gauges.get(&id)?;
        Some((home, gauge.state(link.now), whole(gauge.rate())))
    }
}

/// One interface. Times are in seconds.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Link {
    gauges: BTreeMap<StreamId, Gauge>,
    /// The time of the last sample.
    now: f64,
    background: Mean,
    interactive: Mean,
    /// What arrived when a stream last wanted more, or the most since.
    speed: f64,
    /// What the adaptive streams ask for.
    limit: Option<f64>,
    content_since: Option<f64>,
    vented_until: f64,
    /// `limit`, or a fixed policy's.
    steady: Option<u64>,
}

impl Link {
    fn streams(&self) -> f64 {
        self.gauges.values().map(Gauge::rate).sum()
    }

    fn total(&self) -> f64 {
        self.streams() + self.background.get() + self.interactive.get()
    }

    fn floor(&self) -> f64 {
        (FLOOR_SHARE * self.total()).max(MIN_RATE as f64)
    }

    fn measure(&mut self, sample: &Sample, now: f64) {
        let elapsed = now - self.now;
        if elapsed <= 0.0 {
            return;
        }
        self.now = now;
        self.background.add(sample.background as f64 / elapsed, elapsed, gauge::RATE_SPAN);
        self.interactive.add(sample.interactive as f64 / elapsed, elapsed, gauge::RATE_SPAN);
        let floor = self.floor();
        let is_at_floor = self.limit.is_some_and(|limit| limit < 1.2 * floor);
        for (id, gauge) in &mut self.gauges {
            gauge.measure(sample.streams.get(id).copied().unwrap_or(0), elapsed, now, is_at_floor);
        }
        self.speed = self.speed.max(self.total());
        self.limit = self.steer(elapsed.min(LONGEST_STEP)).map(|limit| limit.max(self.floor()));

        let can_pay = |gauge: &Gauge| gauge.wish(now).is_none() || gauge.buffer(now) >= Some(VENT_LEVEL);
        if now >= self.vented_until + VENT_EVERY - VENT_FOR && self.gauges.values().all(can_pay) {
            self.vented_until = now + VENT_FOR;
        }
    }

    fn steer(&mut self, elapsed: f64) -> Option<f64> {
        let (now, background) = (self.now, self.background.get());
        let (mut need, mut weight, mut pressure, mut all_have_buffers) = (0.0, 0.0, None::<f64>, true);
        for (gauge, wish) in self.gauges.values().filter_map(|gauge| Some((gauge, gauge.wish(now)?))) {
            (need, weight) = (need + gauge.need(), weight + gauge.weight());
            all_have_buffers &= gauge.buffer(now).is_some();
            if let Wish::Press(amount) = wish {
                pressure = Some(pressure.map_or(amount, |most| most.max(amount)));
            }
        }
        let content_since = self.content_since.take();
        if need == 0.0 {
            return None;
        }
        let step = |limit: f64| (weight + LIMIT_IN_STEP * limit) * elapsed;

        let limit = match pressure {
            // With so little background, the stream's trouble lies elsewhere.
            Some(amount) if amount > 0.0 && background < 0.5 * self.floor() => self.limit?,
            Some(amount) if amount > 0.0 => {
                self.speed = self.total();
                // Lowering a limit that the background does not reach would take time and change nothing.
                let limit = self.limit.unwrap_or(self.speed - need).min(1.2 * background);
                limit - amount * step(limit)
            }
            Some(amount) => self.limit.map(|limit| limit - amount * step(limit))?,
            // Without a buffer, a stream would suffer from the next download before the limit was back.
            None if !all_have_buffers && self.limit? > 1.5 * background => self.limit?,
            None => {
                let limit = self.limit?.max(if all_have_buffers { self.speed - need } else { 0.0 });
                let lasted = now - *self.content_since.insert(content_since.unwrap_or(now));
                limit + (PROBE_ACCELERATION * lasted).min(1.0) * (weight + limit) * elapsed
            }
        };
        // Far above anything that arrives, it only costs the detour through the ifb device.
        (limit < 2.0 * self.speed.max(self.floor())).then_some(limit)
    }
}

#[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "the cast saturates")]
fn whole(rate: f64) -> u64 {
    rate.round() as u64
}
