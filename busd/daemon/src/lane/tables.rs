//! The router's copy of the names and the match rules.
//!
//! The copy may lack things, since the router then declines, but it is never wrong while the generation is even.

use super::Lanes;
use busway_core::{Change, PeerId};
use busway_shared::index::{self, Shape};
use busway_shared::lane::maps::{Name, Rule, RuleKey};
use busway_shared::lane::{Atomic, Hits, LaneId, Members};
use std::collections::{HashMap, HashSet};
use std::io;
use std::num::NonZeroU64;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

#[derive(Default)]
pub struct Tables {
    changing: bool,
    /// The name under each hash. Another with the same hash stays unpublished.
    names: HashMap<u64, Box<str>>,
    /// The rules that the kernel had no room for.
    missing: HashSet<RuleKey>,
    shapes: usize,
    annex: Annex,
    no_names: Full,
    no_pools: Full,
    no_rules: Full,
}

/// How far the maps for many rules have come.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Annex {
    #[default]
    Unneeded,
    Needed,
    AskedFor,
    Open,
}

/// Logs that a map is full, but not as often as a client can make it so.
#[derive(Default)]
pub struct Full(Option<Instant>);

impl Full {
    pub fn tell(&mut self, entries: &str, error: &io::Error, affected: &str) {
        if self.0.is_none_or(|told| told.elapsed() >= Duration::from_secs(60)) {
            self.0 = Some(Instant::now());
            tracing::warn!("the kernel takes no more {entries} ({error}), so the daemon carries {affected}");
        }
    }
}

impl Tables {
    /// Whether the kernel had no room for the rule that belongs here.
    pub fn lacks(&self, key: RuleKey) -> bool {
        self.missing.contains(&key)
    }
}

impl Lanes {
    /// Mirrors a change in the core.
    pub fn publish(
        &mut self,
        change: Change<'_>,
        lane_of: impl Fn(PeerId) -> Option<LaneId>,
        is_framed: impl Fn(PeerId) -> bool,
    ) {
        match change {
            Change::Named { peer, name } => {
                if let Some(lane) = lane_of(peer) {
                    self.cell(lane).set_name(name);
                }
            }
            Change::Owner { name, owner } => self.publish_name(name, owner.and_then(lane_of)),
            Change::Pool { name, members } => self.publish_pool(name, members.iter().copied().map(lane_of)),
            Change::Owed { callee, count } => {
                if let Some(lane) = lane_of(callee) {
                    self.cell(lane).set_tracked(count as u64);
                }
            }
            Change::RuleGone(number) => self.kernel.hits(number).into_iter().for_each(Hits::reset),
            Change::Rule { bucket, position, number, rule } => {
                // The kernel sees only the signals of peers on a lane, and of those that the framer may take.
                let sender = NonZeroU64::new(bucket.sender).map(PeerId);
                if sender.is_none_or(|sender| lane_of(sender).is_some() || is_framed(sender)) {
                    if rule.is_some() && self.kernel.hits(number).is_none() {
                        self.need_annex();
                    }
                    let rule = rule.map(|(peer, encoded)| self.kernel_rule(lane_of(peer), number, encoded));
                    self.publish_rule(RuleKey { bucket, position: position.into() }, rule);
                }
            }
            Change::Shapes(shapes) => self.publish_shapes(shapes),
            Change::Atoms(atoms) => self.publish_atoms(atoms),
            Change::Class { peer, class } => {
                if let Some(lane) = lane_of(peer) {
                    self.begin_change();
                    self.cell(lane).set_class(class);
                }
            }
            Change::Permit { from, to, decision } => {
                if lane_of(from).is_some() && lane_of(to).is_some() {
                    self.publish_decision(decision);
                }
            }
            Change::Watchers { count, newcomer } => self.publish_watchers(count, newcomer),
            // A reply slot has no timer.
            Change::Calls { max_replies, timed } => self.set_max_replies(if timed { 0 } else { max_replies }),
            Change::Pending { caller, count, highest_serial } => {
                if let Some(lane) = lane_of(caller) {
                    self.set_pending(lane, count, highest_serial);
                }
            }
        }
    }

    /// `owner` is `None` also if the owner has no lane.
    fn publish_name(&mut self, name: &str, owner: Option<LaneId>) {
        let hash = index::hash(self.kernel.control().seed.load(), name.as_bytes());
        let concerned =
            self.tables.names.get(&hash).map_or(owner.is_some(), |published| **published == *name);
        if !concerned {
            return;
        }
        self.begin_change();
        match owner.map(|owner| self.kernel.insert_name(hash, Name::new(owner, name))) {
            Some(Ok(())) => return drop(self.tables.names.insert(hash, name.into())),
            Some(Err(error)) => self.tables.no_names.tell("names", &error, "the messages to new ones"),
            None => {}
        }
        self.kernel.remove_name(hash);
        self.tables.names.remove(&hash);
    }

    /// The router chooses only if it can reach every member.
    fn publish_pool(&mut self, name: &str, mut lanes: impl Iterator<Item = Option<LaneId>>) {
        let hash = index::hash(self.kernel.control().seed.load(), name.as_bytes());
        if self.tables.names.get(&hash).is_some_and(|published| **published != *name) {
            return;
        }
        self.begin_change();
        let mut members = Members::default();
        let is_published = lanes.all(|lane| lane.is_some_and(|lane| members.insert(lane)))
            && !members.is_empty()
            && (self.kernel.insert_pool(hash, members))
                .inspect_err(|error| self.tables.no_pools.tell("pools", error, "the calls to new ones"))
                .is_ok();
        if !is_published {
            self.kernel.remove_pool(hash);
        }
        self.publish_name(name, is_published.then_some(LaneId::SEVERAL));
    }

    fn publish_rule(&mut self, key: RuleKey, rule: Option<Rule>) {
        self.begin_change();
        self.tables.missing.remove(&key);
        let Some(rule) = rule else { return self.kernel.remove_rule(key) };
        if let Err(error) = self.kernel.insert_rule(key, rule) {
            if self.tables.annex == Annex::Open {
                self.tables.no_rules.tell("match rules", &error, "all broadcasts");
            }
            self.need_annex();
            self.tables.missing.insert(key);
        }
    }

    fn need_annex(&mut self) {
        if self.tables.annex == Annex::Unneeded {
            self.tables.annex = Annex::Needed;
        }
    }

    /// Whether it is time to ask the helper for the annex.
    pub fn asks_for_annex(&mut self) -> bool {
        let is_needed = self.tables.annex == Annex::Needed;
        if is_needed {
            self.tables.annex = Annex::AskedFor;
        }
        is_needed
    }

    /// After `true`, every rule must be published again within the same change.
    pub fn open_annex(&mut self, maps: Result<[OwnedFd; 2], String>) -> bool {
        self.begin_change();
        if let Err(error) = maps.map_err(io::Error::other).and_then(|maps| self.kernel.open_annex(maps)) {
            self.tables.no_rules.tell("match rules", &error, "all broadcasts");
            return false;
        }
        self.tables.annex = Annex::Open;
        self.tables.missing = HashSet::new();
        true
    }

    fn publish_shapes(&mut self, shapes: &[Shape]) {
        self.begin_change();
        for (word, shape) in self.kernel.control().shapes.iter().zip(shapes) {
            word.store(shape.to_bits());
        }
        self.tables.shapes = shapes.len();
    }

    /// Lets the router use the tables again. All who are told of the changes must be held by now.
    pub fn end_change(&mut self) {
        if !self.is_grounded && std::mem::take(&mut self.tables.changing) {
            let control = self.kernel.control();
            control.shape_count.store(if self.tables.missing.is_empty() {
                self.tables.shapes as u64
            } else {
                u64::MAX
            });
            control.generation.end_change();
        }
    }

    pub(super) fn begin_change(&mut self) {
        if !std::mem::replace(&mut self.tables.changing, true) {
            self.kernel.control().generation.begin_change();
        }
    }
}
