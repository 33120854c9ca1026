//! The descriptors that wait in inboxes for the rest of their message.
//!
//! An honest message is complete in a moment. So when there are too many, those that have waited longest go, of
//! the user who has the most.

use busway_core::PeerId;
use std::collections::{BTreeMap, HashMap};
use tokio::time::Instant;

#[derive(Default)]
struct Share {
    total: usize,
    inboxes: BTreeMap<(Instant, PeerId), usize>,
}

#[derive(Default)]
pub struct Unclaimed(HashMap<Option<u32>, Share>);

impl Unclaimed {
    pub fn insert(&mut self, uid: Option<u32>, since: Instant, peer: PeerId, count: usize) {
        let share = self.0.entry(uid).or_default();
        share.total += count;
        share.total -= share.inboxes.insert((since, peer), count).unwrap_or(0);
    }

    pub fn remove(&mut self, uid: Option<u32>, since: Instant, peer: PeerId) {
        let Some(share) = self.0.get_mut(&uid) else { return };
        share.total -= share.inboxes.remove(&(since, peer)).unwrap_or(0);
        if share.inboxes.is_empty() {
            self.0.remove(&uid);
        }
    }

    /// Takes out the peer that must give its descriptors up, while there are more than `most`.
    pub fn take_excess(&mut self, most: usize) -> Option<PeerId> {
        if self.0.values().map(|share| share.total).sum::<usize>() <= most {
            return None;
        }
        let (&uid, share) = self.0.iter().max_by_key(|(_, share)| share.total)?;
        let &(since, peer) = share.inboxes.keys().next()?;
        self.remove(uid, since, peer);
        Some(peer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_of_the_user_with_the_most_goes_first() {
        let (mut unclaimed, now) = (Unclaimed::default(), Instant::now());
        let peer = |number: u64| PeerId(number.try_into().unwrap());
        for (number, uid, count) in [(1, 0, 5), (2, 1000, 4), (3, 1000, 4)] {
            unclaimed.insert(Some(uid), now, peer(number), count);
        }
        assert_eq!(
            [13, 12, 12, 8].map(|most| unclaimed.take_excess(most)),
            [None, Some(peer(2)), None, Some(peer(1))]
        );
    }
}
