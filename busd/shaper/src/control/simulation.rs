//! A link, downloads and players in virtual time.
//!
//! As TCP roughly does, connections share the link evenly, up to what each can take, and get to their share only by
//! and by. Seeded noise disturbs the shares and the times of the samples. Rates are in Mbit/s of frames.

use super::{Controller, PERIOD, Policy, Sample, StreamId};
use std::time::Duration;

const BYTES_PER_MBIT: f64 = 125_000.0;
const PAYLOAD: f64 = 1448.0 / 1514.0;

/// How long a connection takes to reach its share.
const INERTIA: f64 = 0.3;

/// What a player tells the controller.
#[derive(Clone, Copy, PartialEq)]
pub enum Reports {
    Always,
    /// As tcmmd's own player does: only changes of 5%, and reaching or leaving the top.
    Changes,
    OnlyBitrate,
    Never,
}

#[derive(Clone)]
pub struct Player {
    pub bitrate: f64,
    pub stated: Option<f64>,
    pub reports: Reports,
    /// The buffer's size and content, in seconds.
    pub size: f64,
    pub held: f64,
    /// The most that its server sends.
    pub source: f64,
    /// It fetches only once the buffer has fallen to this level, and then until it is full.
    pub refills_at: f64,
    /// The level at which it starts to play.
    pub starts_at: f64,
    pub is_paused: bool,
    pub is_playing: bool,
    pub stalls: u32,
    is_fetching: bool,
    rate: f64,
    reported: f64,
}

impl Player {
    pub fn new(bitrate: f64) -> Self {
        Self {
            bitrate,
            stated: Some(bitrate),
            reports: Reports::Always,
            size: 4.0,
            held: 0.0,
            source: f64::INFINITY,
            refills_at: 1.0,
            starts_at: 0.25,
            is_paused: false,
            is_playing: false,
            stalls: 0,
            is_fetching: true,
            rate: 0.0,
            reported: -1.0,
        }
    }

    pub fn with(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self
    }

    pub fn fill(&self) -> f64 {
        self.held / self.size
    }

    fn consumed(&self, elapsed: f64) -> f64 {
        if self.is_playing && !self.is_paused { elapsed } else { 0.0 }
    }

    fn appetite(&mut self, elapsed: f64) -> f64 {
        self.is_fetching = self.fill() <= self.refills_at || (self.is_fetching && self.fill() < 0.999);
        let room = self.size - self.held + self.consumed(elapsed);
        if self.is_fetching { (room * self.bitrate / PAYLOAD / elapsed).min(self.source) } else { 0.0 }
    }

    fn play(&mut self, elapsed: f64) {
        self.held += self.rate * PAYLOAD * elapsed / self.bitrate - self.consumed(elapsed);
        if self.is_playing && self.held <= 0.0 {
            (self.is_playing, self.stalls) = (false, self.stalls + 1);
        }
        self.held = self.held.clamp(0.0, self.size);
        self.is_playing |= self.fill() >= self.starts_at;
    }

    fn report(&mut self) -> Option<Policy> {
        let fill = if self.fill() > 0.999 { 1.0 } else { self.fill() };
        let is_due = match self.reports {
            Reports::Always => true,
            Reports::Changes => {
                (fill - self.reported).abs() > 0.05 || (fill == 1.0) != (self.reported == 1.0)
            }
            Reports::OnlyBitrate => self.reported < 0.0,
            Reports::Never => false,
        };
        is_due.then(|| {
            self.reported = fill;
            let bitrate = self.stated.map(|mbit| super::whole(mbit * 1e6));
            Policy::Adaptive { bitrate, fill: (self.reports != Reports::OnlyBitrate).then_some(fill) }
        })
    }
}

/// What a stretch of time came to.
#[derive(Debug)]
pub struct Outcome {
    /// The part of the link that was used.
    pub usage: f64,
    pub background: f64,
    pub lowest_fill: f64,
    /// In bytes/s.
    pub lowest_limit: Option<u64>,
}

pub struct World {
    pub speed: f64,
    pub downloads: u32,
    pub players: Vec<Player>,
    pub limit: Option<u64>,
    controller: Controller,
    background: f64,
    now: f64,
    random: fastrand::Rng,
}

impl World {
    pub fn new(seed: u64, speed: f64, players: impl IntoIterator<Item = Player>) -> Self {
        Self {
            speed,
            downloads: 8,
            players: players.into_iter().collect(),
            limit: None,
            controller: Controller::new(1),
            background: speed,
            now: 0.0,
            random: fastrand::Rng::with_seed(seed),
        }
    }

    pub fn stalls(&self) -> u32 {
        self.players.iter().map(|player| player.stalls).sum()
    }

    pub fn run(&mut self, seconds: f64) -> Outcome {
        let mut outcome = Outcome { usage: 0.0, background: 0.0, lowest_fill: 1.0, lowest_limit: None };
        let end = self.now + seconds;
        while self.now < end {
            let elapsed = PERIOD.as_secs_f64() * (0.8 + 0.6 * self.random.f64());
            self.step(elapsed);
            let total = self.background + self.players.iter().map(|player| player.rate).sum::<f64>();
            outcome.usage += total / self.speed * elapsed / seconds;
            outcome.background += self.background * elapsed / seconds;
            outcome.lowest_fill = self.players.iter().map(Player::fill).fold(outcome.lowest_fill, f64::min);
            outcome.lowest_limit = outcome.lowest_limit.into_iter().chain(self.limit).min();
        }
        outcome
    }

    fn step(&mut self, elapsed: f64) {
        // Each claim is a weight and the most that it can take. The last is the background's.
        let mut noise = || 0.6 + 0.8 * self.random.f64();
        let mut claims: Vec<_> =
            self.players.iter_mut().map(|one| (noise(), one.appetite(elapsed))).collect();
        let limit = self.limit.map_or(f64::INFINITY, |bytes| bytes as f64 / BYTES_PER_MBIT);
        claims.push((f64::from(self.downloads), if self.downloads > 0 { limit } else { 0.0 }));

        let rates = self.players.iter_mut().map(|player| &mut player.rate).chain([&mut self.background]);
        for (rate, share) in rates.zip(share(self.speed, &claims)) {
            *rate = share.min(*rate + (share - *rate) * (elapsed / INERTIA));
        }

        self.now += elapsed;
        let now = Duration::from_secs_f64(self.now);
        let bytes = |rate: f64| super::whole(rate * BYTES_PER_MBIT * elapsed);
        let mut sample = Sample { background: bytes(self.background), ..Sample::default() };
        for (id, player) in (0..).map(StreamId).zip(&mut self.players) {
            player.play(elapsed);
            player.report().into_iter().for_each(|policy| self.controller.set(id, policy, now));
            sample.streams.insert(id, bytes(player.rate));
        }
        self.limit = self.controller.handle_sample(0, &sample, now);
    }
}

/// Shares out `speed` by weight, giving no claim more than it can take.
fn share(mut speed: f64, claims: &[(f64, f64)]) -> Vec<f64> {
    let mut order: Vec<_> = (0..claims.len()).filter(|&at| claims[at].0 > 0.0).collect();
    order.sort_by(|&a, &b| (claims[a].1 / claims[a].0).total_cmp(&(claims[b].1 / claims[b].0)));
    let mut weights: f64 = claims.iter().map(|claim| claim.0).sum();
    let mut shares = vec![0.0; claims.len()];
    for at in order {
        let (weight, most) = claims[at];
        shares[at] = most.min(speed * weight / weights);
        (speed, weights) = (speed - shares[at], weights - weight);
    }
    shares
}
