//! Between the kernel's counters and the controller: it gives the one samples and a clock, and the other limits.

use crate::control::{Controller, Policy, Sample};
use crate::traffic::uptime;
use crate::{Error, Interface, MIN_RATE, Report, StreamId};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::time::Duration;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Steering {
    pub controller: Controller,
    /// The shaped interfaces, in the controller's order.
    pub interfaces: Vec<Shaped>,
    /// On the monotonic clock, which a re-execution does not reset.
    start: Duration,
    /// The last refusal in the log, which is not repeated ten times a second.
    logged: String,
}

/// An interface's counters, as of the last sample.
#[derive(Clone, Serialize, Deserialize)]
pub struct Shaped {
    streams: BTreeMap<StreamId, u64>,
    background: u64,
    floor: u64,
    /// Of all streams until then, also those that have ended.
    stream_bytes: u64,
}

impl Shaped {
    fn new(now: &Interface, stream_bytes: u64) -> Self {
        Self {
            streams: now.stream_bytes.clone(),
            background: now.background_bytes,
            floor: now.floor_bytes,
            stream_bytes,
        }
    }

    fn sample(&self, now: &Interface) -> Sample {
        let before = |id| self.streams.get(id).copied().unwrap_or(0);
        Sample {
            streams: now
                .stream_bytes
                .iter()
                .map(|(id, bytes)| (*id, bytes.saturating_sub(before(id))))
                .collect(),
            background: now.background_bytes.saturating_sub(self.background),
            interactive: now.floor_bytes.saturating_sub(self.floor),
        }
    }

    /// What has arrived for all streams, by a newer report.
    pub fn stream_bytes(&self, now: &Interface) -> u64 {
        self.sample(now).streams.into_values().fold(self.stream_bytes, u64::saturating_add)
    }
}

/// The shaped interfaces of a report. All reports have the same, in the same order.
pub fn shaped(report: &Report) -> impl Iterator<Item = &Interface> {
    report.interfaces.iter().filter(|interface| interface.is_shaped)
}

impl Steering {
    pub fn new(report: &Report) -> Self {
        let interfaces: Vec<_> = shaped(report).map(|one| Shaped::new(one, 0)).collect();
        let controller = Controller::new(interfaces.len());
        Self { controller, interfaces, start: uptime(), logged: String::new() }
    }

    fn time(&self) -> Duration {
        uptime().saturating_sub(self.start)
    }

    pub fn set(&mut self, id: StreamId, policy: Policy) {
        self.controller.set(id, policy, self.time());
    }

    /// Takes a report that has just come, and returns the limits to set.
    pub fn steer<'a>(&mut self, report: &'a Report) -> Vec<(&'a str, Option<u64>)> {
        let (time, mut changes) = (self.time(), Vec::new());
        for (position, (now, interface)) in shaped(report).zip(&mut self.interfaces).enumerate() {
            let limit = self.controller.handle_sample(position, &interface.sample(now), time);
            *interface = Shaped::new(now, interface.stream_bytes(now));
            // Each change takes the kernel's one lock for all network settings several times.
            let is_close = |(new, old): (u64, u64)| new > MIN_RATE && new.abs_diff(old) < old / 100;
            if limit != now.background_rate && !limit.zip(now.background_rate).is_some_and(is_close) {
                changes.push((now.name.as_str(), limit));
            }
        }
        changes
    }

    /// Logs a refusal for which no caller waits. Returns whether the request succeeded.
    pub fn note(&mut self, outcome: Result<(), Error>) -> Result<bool, Error> {
        match outcome {
            Err(Error::Refused(why)) => {
                if why != self.logged {
                    tracing::warn!("cannot shape: {why}");
                    self.logged = why;
                }
                Ok(false)
            }
            outcome => outcome.map(|()| true),
        }
    }
}
