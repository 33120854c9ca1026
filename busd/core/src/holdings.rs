//! How many things of one kind each peer holds, and each user: rules, names or calls.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::hash::Hash;

use crate::PeerId;
use crate::quota::{Excess, Quotas, Resource};

/// Counts by key. A key whose count is 0 takes no memory.
pub(crate) struct Census<K>(HashMap<K, usize>);

impl<K> Default for Census<K> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<K: Hash + Eq> Census<K> {
    pub fn of(&self, key: &K) -> usize {
        self.0.get(key).copied().unwrap_or(0)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&K, usize)> {
        self.0.iter().map(|(key, &count)| (key, count))
    }

    pub fn add(&mut self, key: K) {
        *self.0.entry(key).or_default() += 1;
    }

    pub fn remove(&mut self, key: K, count: usize) {
        if let Entry::Occupied(mut held) = self.0.entry(key) {
            *held.get_mut() -= count;
            if *held.get() == 0 {
                held.remove();
            }
        }
    }
}

#[derive(Default)]
pub(crate) struct Holdings {
    /// With its user. Only peers that hold something have an entry.
    by_peer: HashMap<PeerId, (Option<u32>, usize)>,
    by_user: Census<Option<u32>>,
}

impl Holdings {
    pub fn of_peer(&self, peer: PeerId) -> usize {
        self.by_peer.get(&peer).map_or(0, |&(_, count)| count)
    }

    pub fn of_user(&self, uid: Option<u32>) -> usize {
        self.by_user.of(&uid)
    }

    /// Checks that a peer may have one more.
    pub fn check(
        &self,
        (peer, uid): (PeerId, Option<u32>),
        resource: Resource,
        quotas: &Quotas,
    ) -> Result<(), Excess> {
        // What an ordinary program needs.
        let little = if resource == Resource::Names { 8 } else { 64 };
        let room = quotas.room(uid, resource, self.of_user(uid) + 1)?;
        let held = self.of_peer(peer) + 1;
        if held <= little { Ok(()) } else { room.unreserved().check(held, "this connection's") }
    }

    pub fn add(&mut self, (peer, uid): (PeerId, Option<u32>)) {
        self.by_peer.entry(peer).or_insert((uid, 0)).1 += 1;
        self.by_user.add(uid);
    }

    /// Takes back up to `count`.
    pub fn remove(&mut self, peer: PeerId, count: usize) {
        let Entry::Occupied(mut entry) = self.by_peer.entry(peer) else { return };
        let (uid, held) = entry.get_mut();
        let count = count.min(*held);
        self.by_user.remove(*uid, count);
        *held -= count;
        if *held == 0 {
            entry.remove();
        }
    }
}
