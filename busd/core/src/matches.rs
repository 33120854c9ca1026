//! Whose match rules there are, and which names they depend on.
//!
//! A peer's equal rules are stored once and counted. A rule with a `sender` is always filed under that name's
//! present owners, so that routing a signal never has to look a name up.

use std::collections::hash_map::Entry;
use std::collections::{BTreeSet, HashMap};
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use smallvec::{SmallVec, smallvec};

use crate::error::Error;
use crate::holdings::Holdings;
use crate::index::{DRIVER_SENDER, Index, RuleId, Subscription};
use crate::message::Message;
use crate::name::Names;
use crate::rule::Rule;
use crate::{Host, PeerId, driver};

#[derive(Default)]
pub(crate) struct Matches {
    index: Index,
    /// Every rule, under its peer and its fingerprint.
    by_peer: BTreeSet<(PeerId, u64, RuleId)>,
    /// Rules under each of their [`names`].
    by_name: BTreeSet<(Arc<str>, RuleId)>,
    /// Only peers with a rule have an entry. A rule counts as often as it was added.
    counts: HashMap<PeerId, usize>,
    total: usize,
    /// The rules that AddMatch has charged. They are refunded here, however they go.
    pub holdings: Holdings,
    /// The rules with `eavesdrop=true`.
    eavesdropping: BTreeSet<(PeerId, RuleId)>,
    fingerprints: RandomState,
}

/// The names in a rule that can change hands.
fn names(rule: &Rule) -> impl Iterator<Item = Arc<str>> {
    [&rule.sender, &rule.destination].into_iter().flatten().filter(|name| &***name != driver::NAME).cloned()
}

/// The `sender` of each of a rule's buckets: none while that name has no owner, and several for a pool.
pub(crate) fn senders(rule: &Rule, owners: &Names) -> SmallVec<[u64; 1]> {
    match rule.sender.as_deref() {
        None => smallvec![0],
        Some(driver::NAME) => smallvec![DRIVER_SENDER],
        Some(name) => owners.owners(name).map(|owner| owner.0.get()).collect(),
    }
}

impl Matches {
    pub fn publish(&mut self, host: &mut dyn Host) {
        self.index.publish(host);
    }

    pub fn count(&self, peer: PeerId) -> usize {
        self.counts.get(&peer).copied().unwrap_or(0)
    }

    /// The same, for all peers together.
    pub fn total(&self) -> usize {
        self.total
    }

    /// A peer's rules, each as often as it was added.
    pub fn of(&self, peer: PeerId) -> impl Iterator<Item = &Rule> {
        self.ids(peer)
            .filter_map(|id| self.index.get(id))
            .flat_map(|it| std::iter::repeat_n(&it.rule, it.count))
    }

    /// The rules with `eavesdrop=true`, sorted by their peers.
    pub fn eavesdropping(&self) -> impl Iterator<Item = (PeerId, RuleId)> {
        self.eavesdropping.iter().copied()
    }

    pub fn get(&self, id: RuleId) -> Option<&Subscription> {
        self.index.get(id)
    }

    /// A peer's rules in the order of their fingerprints and ids, from these on.
    pub fn listed(
        &self,
        peer: PeerId,
        (fingerprint, id): (u64, RuleId),
    ) -> impl Iterator<Item = (u64, RuleId, &Subscription)> {
        let keys = self.by_peer.range((peer, fingerprint, id)..=(peer, u64::MAX, RuleId::MAX));
        keys.filter_map(|&(_, fingerprint, id)| Some((fingerprint, id, self.index.get(id)?)))
    }

    pub fn count_hit(&mut self, id: RuleId) {
        if let Some(subscription) = self.index.get_mut(id) {
            subscription.hits += 1;
        }
    }

    pub fn add(&mut self, peer: PeerId, rule: Rule, owners: &Names, host: &mut dyn Host) {
        self.insert(peer, rule, (1, 0), owners, host);
    }

    /// Adds a rule so many times, with so many hits.
    pub fn insert(
        &mut self,
        peer: PeerId,
        rule: Rule,
        (count, hits): (usize, u64),
        owners: &Names,
        host: &mut dyn Host,
    ) {
        *self.counts.entry(peer).or_default() += count;
        self.total += count;
        if let Some(equal) = self.find(peer, &rule).and_then(|id| self.index.get_mut(id)) {
            equal.count += count;
            return;
        }
        let senders = senders(&rule, owners);
        let (fingerprint, names): (_, Vec<_>) = (self.fingerprints.hash_one(&rule), names(&rule).collect());
        let eavesdrops = rule.eavesdrop;
        let id = self.index.insert(peer, rule, (count, hits));
        self.eavesdropping.extend(eavesdrops.then_some((peer, id)));
        self.by_peer.insert((peer, fingerprint, id));
        self.by_name.extend(names.into_iter().map(|name| (name, id)));
        self.index.file(id, &senders, host);
    }

    /// Undoes one [`add`](Self::add).
    pub fn remove(&mut self, peer: PeerId, rule: &Rule, host: &mut dyn Host) -> Result<(), Error> {
        let id = self.find(peer, rule).ok_or(Error::NoSuchRule)?;
        match self.index.get_mut(id) {
            Some(subscription) if subscription.count > 1 => {
                subscription.count -= 1;
                self.discharge(peer, 1);
            }
            _ => self.discard(id, host),
        }
        Ok(())
    }

    /// Drops the rules of a peer that is leaving, or becomes a monitor.
    pub fn remove_peer(&mut self, peer: PeerId, unique_name: Option<&str>, host: &mut dyn Host) {
        let mut doomed: Vec<_> = self.ids(peer).collect();
        // Others' rules about its unique name can never match again. dbus-daemon drops them too, but only for
        // a peer that had rules itself; RemoveMatch shows the difference.
        if let Some(name) = unique_name.filter(|_| !doomed.is_empty()) {
            doomed.extend(Self::naming(&self.by_name, name));
        }
        for id in doomed {
            self.discard(id, host);
        }
    }

    /// Files the rules whose `sender` is this name under its new owners.
    pub fn owners_changed(&mut self, name: &str, owners: &[PeerId], host: &mut dyn Host) {
        let senders: SmallVec<[u64; 1]> = owners.iter().map(|owner| owner.0.get()).collect();
        // A rule that has the name as its `destination` comes up too, but the index never files such a rule.
        for id in Self::naming(&self.by_name, name) {
            self.index.file(id, &senders, host);
        }
    }

    /// The rules that match a broadcast from the peer numbered `sender`, or from [`DRIVER_SENDER`], by peer.
    pub fn select(&self, sender: u64, signal: &Message<'_>) -> Vec<(PeerId, RuleId)> {
        self.index.select(sender, signal)
    }

    fn ids(&self, peer: PeerId) -> impl Iterator<Item = RuleId> {
        self.by_peer.range((peer, u64::MIN, RuleId::MIN)..=(peer, u64::MAX, RuleId::MAX)).map(|&(.., id)| id)
    }

    fn naming(by_name: &BTreeSet<(Arc<str>, RuleId)>, name: &str) -> impl Iterator<Item = RuleId> {
        let name = Arc::<str>::from(name);
        by_name.range((name.clone(), RuleId::MIN)..=(name, RuleId::MAX)).map(|&(_, id)| id)
    }

    fn find(&self, peer: PeerId, rule: &Rule) -> Option<RuleId> {
        let fingerprint = self.fingerprints.hash_one(rule);
        let alike = self.by_peer.range((peer, fingerprint, RuleId::MIN)..=(peer, fingerprint, RuleId::MAX));
        alike.map(|&(.., id)| id).find(|&id| self.index.get(id).is_some_and(|stored| stored.rule == *rule))
    }

    /// Drops a rule, however often it was added.
    fn discard(&mut self, id: RuleId, host: &mut dyn Host) {
        let Some(gone) = self.index.remove(id, host) else { return };
        self.by_peer.remove(&(gone.peer, self.fingerprints.hash_one(&gone.rule), id));
        self.eavesdropping.remove(&(gone.peer, id));
        for name in names(&gone.rule) {
            self.by_name.remove(&(name, id));
        }
        self.discharge(gone.peer, gone.count);
    }

    fn discharge(&mut self, peer: PeerId, rules: usize) {
        self.total -= rules;
        self.holdings.remove(peer, rules);
        if let Entry::Occupied(mut count) = self.counts.entry(peer) {
            *count.get_mut() -= rules;
            if *count.get() == 0 {
                count.remove();
            }
        }
    }
}
