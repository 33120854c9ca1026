//! The buckets of match rules, of which the kernel has a copy.
//!
//! A bucket's rules have the positions from 0 up, without a gap, and an empty bucket does not exist. A shape is
//! in use while a rule of that shape is in a bucket. The host hears of every change to either.

use std::collections::HashMap;
use std::collections::hash_map::Entry as MapEntry;

use busway_shared::index::{Bucket, Probes, Shape};
use busway_shared::rule::Matcher;
use smallvec::SmallVec;

use crate::marshal::wire_len;
use crate::message::Message;
use crate::numbered::Numbered;
use crate::rule::Rule;
use crate::{Change, Host, PeerId};

/// The `sender` of the buckets whose rules ask for the driver's signals. No peer has this number.
pub const DRIVER_SENDER: u64 = u64::MAX;

pub(crate) type RuleId = usize;

/// One peer's rule.
pub(crate) struct Subscription {
    pub peer: PeerId,
    pub rule: Rule,
    /// How many times the peer has added it.
    pub count: usize,
    /// How many messages the daemon has delivered by it.
    pub hits: u64,
    /// The `sender` of each bucket that it is filed in, and its position there. Only a pool makes several.
    places: SmallVec<[(u64, usize); 1]>,
}

impl Subscription {
    /// Its first bucket and its position there, while it is filed.
    pub fn place(&self) -> Option<(Bucket, usize)> {
        self.places.first().map(|&(sender, position)| (Bucket { hash: self.rule.hash, sender }, position))
    }

    /// Records its position in a bucket, and tells the host.
    fn settle(&mut self, number: RuleId, (bucket, position): (Bucket, usize), host: &mut dyn Host) {
        self.places.retain(|(sender, _)| *sender != bucket.sender);
        self.places.push((bucket.sender, position));
        let rule = Some((self.peer, &*self.rule.conditions));
        host.publish(Change::Rule { bucket, position: wire_len(position), number, rule });
    }
}

#[derive(Default)]
pub(crate) struct Index {
    subscriptions: Numbered<Subscription>,
    buckets: HashMap<Bucket, Vec<RuleId>>,
    shapes: Vec<Shape>,
    rules_by_shape: HashMap<Shape, usize>,
}

impl Index {
    /// Stores a rule, in no bucket yet.
    pub fn insert(&mut self, peer: PeerId, rule: Rule, (count, hits): (usize, u64)) -> RuleId {
        self.subscriptions.insert(Subscription { peer, rule, count, hits, places: SmallVec::new() })
    }

    pub fn remove(&mut self, id: RuleId, host: &mut dyn Host) -> Option<Subscription> {
        self.file(id, &[], host);
        self.subscriptions.remove(id).inspect(|_| host.publish(Change::RuleGone(id)))
    }

    pub fn get(&self, id: RuleId) -> Option<&Subscription> {
        self.subscriptions.get(id)
    }

    pub fn get_mut(&mut self, id: RuleId) -> Option<&mut Subscription> {
        self.subscriptions.get_mut(id)
    }

    /// Moves a rule to the buckets for these senders. A rule that no broadcast can match stays in none.
    pub fn file(&mut self, id: RuleId, senders: &[u64], host: &mut dyn Host) {
        let Some(subscription) = self.get(id).filter(|it| it.rule.selects_broadcasts()) else { return };
        let filed: SmallVec<[u64; 1]> = subscription.places.iter().map(|&(sender, _)| sender).collect();
        filed.iter().filter(|one| !senders.contains(one)).for_each(|&sender| self.unfile(id, sender, host));
        senders
            .iter()
            .filter(|one| !filed.contains(one))
            .for_each(|&sender| self.file_under(id, sender, host));
    }

    fn file_under(&mut self, id: RuleId, sender: u64, host: &mut dyn Host) {
        let Some(subscription) = self.subscriptions.get_mut(id) else { return };
        let bucket = Bucket { hash: subscription.rule.hash, sender };
        // Most buckets never hold a second rule.
        let rules = self.buckets.entry(bucket).or_insert_with(|| Vec::with_capacity(1));
        subscription.settle(id, (bucket, rules.len()), host);
        rules.push(id);

        let count = self.rules_by_shape.entry(subscription.rule.shape).or_default();
        *count += 1;
        if *count == 1 {
            self.shapes.push(subscription.rule.shape);
            host.publish(Change::Shapes(&self.shapes));
        }
    }

    fn unfile(&mut self, id: RuleId, sender: u64, host: &mut dyn Host) {
        let Some(subscription) = self.subscriptions.get_mut(id) else { return };
        let Some(at) = subscription.places.iter().position(|place| place.0 == sender) else { return };
        let (_, position) = subscription.places.swap_remove(at);
        let (bucket, shape) = (Bucket { hash: subscription.rule.hash, sender }, subscription.rule.shape);

        if let MapEntry::Occupied(mut rules) = self.buckets.entry(bucket) {
            rules.get_mut().swap_remove(position);
            if let Some(&last) = rules.get().get(position)
                && let Some(moved) = self.subscriptions.get_mut(last)
            {
                moved.settle(last, (bucket, position), host);
            }
            let len = rules.get().len();
            host.publish(Change::Rule { bucket, position: wire_len(len), number: id, rule: None });
            if len == 0 {
                rules.remove();
            } else if len < rules.get().capacity() / 4 {
                rules.get_mut().shrink_to(2 * len);
            }
        }

        if let MapEntry::Occupied(mut count) = self.rules_by_shape.entry(shape) {
            *count.get_mut() -= 1;
            if *count.get() == 0 {
                count.remove();
                self.shapes.retain(|&other| other != shape);
                host.publish(Change::Shapes(&self.shapes));
            }
        }
    }

    /// Tells the host again where each rule is.
    pub fn publish(&mut self, host: &mut dyn Host) {
        for (&bucket, rules) in &self.buckets {
            for (position, &id) in rules.iter().enumerate() {
                if let Some(subscription) = self.subscriptions.get_mut(id) {
                    subscription.settle(id, (bucket, position), host);
                }
            }
        }
    }

    /// The rules that match a broadcast, each once, sorted by their peers.
    pub fn select(&self, sender: u64, signal: &Message<'_>) -> Vec<(PeerId, RuleId)> {
        let (bytes, summary): (&[u8], _) = (signal.bytes, &signal.summary);
        let mut matcher = Matcher::default();
        let mut selected = Vec::new();
        Probes::each(bytes, summary, sender, &self.shapes, |bucket| {
            let candidates = self.buckets.get(&bucket).into_iter().flatten();
            selected.extend(candidates.filter_map(|&id| {
                let it = self.get(id)?;
                matcher.matches(&*it.rule.conditions, bytes, summary).then_some((it.peer, id))
            }));
        });
        selected.sort_unstable();
        selected.dedup();
        selected
    }
}
