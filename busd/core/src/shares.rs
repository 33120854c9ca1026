//! What each user has waiting for services to start, over all names together.
//!
//! A user may fill one queue's worth, and all users together a few. So no one user can use up the whole.
//! The last eighth of a user's share is kept for its connections that have little waiting.

use std::collections::HashMap;
use std::hash::Hash;

use crate::error::Error;
use crate::{Backlog, FREE_QUEUE, Limits, PeerId};

/// How many full shares make the whole.
const SHARES: usize = 3;

/// A connection with fewer messages waiting, and less than [`FREE_QUEUE`], has little.
const FEW: usize = 64;

/// What one waiting message costs its sender's user. Anonymous peers count as one user.
#[derive(Clone, Copy)]
pub(crate) struct Charge {
    pub peer: PeerId,
    pub uid: Option<u32>,
    pub size: Backlog,
}

#[derive(Clone, Copy, Default)]
struct Share {
    messages: usize,
    size: Backlog,
}

#[derive(Default)]
pub(crate) struct Shares {
    users: HashMap<Option<u32>, Share>,
    peers: HashMap<PeerId, Share>,
}

impl Shares {
    /// As in a queue, the message's own size does not count. It needs room only for what it carries.
    pub fn check_room(&self, charge: Charge, limits: &Limits) -> Result<(), Error> {
        let own = self.users.get(&charge.uid).copied().unwrap_or_default();
        let has_much = (self.peers.get(&charge.peer))
            .is_some_and(|it| it.messages >= FEW || it.size.bytes >= FREE_QUEUE);
        let allowed = |limit: usize| if has_much { limit - limit / 8 } else { limit };
        if own.messages >= allowed(limits.max_pending_starts_per_user) {
            return Err(Error::TooManyStartsOfUser(own.messages));
        }
        let check = |amount: fn(Backlog) -> usize, name, limit: usize| {
            // A share that its last message overfilled takes nothing from the others.
            let full = limit.saturating_add(1);
            let total: usize = self.users.values().map(|share| amount(share.size).min(full)).sum();
            if amount(charge.size) > 0
                && (amount(own.size) > allowed(limit) || total >= full.saturating_mul(SHARES))
            {
                return Err(Error::TooMuchWaiting(name, limit));
            }
            Ok(())
        };
        check(|size| size.bytes, "max_outgoing_bytes", limits.max_outgoing_bytes)?;
        check(|size| size.descriptors, "max_outgoing_unix_fds", limits.max_outgoing_unix_fds)
    }

    pub fn add(&mut self, charge: Charge) {
        for share in [self.users.entry(charge.uid).or_default(), self.peers.entry(charge.peer).or_default()] {
            share.messages += 1;
            share.size.bytes += charge.size.bytes;
            share.size.descriptors += charge.size.descriptors;
        }
    }

    pub fn remove(&mut self, charge: Charge) {
        refund(&mut self.users, charge.uid, charge.size);
        refund(&mut self.peers, charge.peer, charge.size);
    }
}

fn refund<K: Eq + Hash>(shares: &mut HashMap<K, Share>, key: K, size: Backlog) {
    let Some(share) = shares.get_mut(&key) else { return };
    share.messages -= 1;
    share.size.bytes -= size.bytes;
    share.size.descriptors -= size.descriptors;
    if share.messages == 0 {
        shares.remove(&key);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_connection_leaves_an_eighth_of_its_users_share_to_the_others() {
        let limits =
            Limits { max_pending_starts_per_user: 800, max_outgoing_bytes: 800_000, ..Limits::default() };
        for (bytes, taken) in [(10, 700), (10_000, 71)] {
            let size = Backlog { bytes, descriptors: 0 };
            let of = |peer: u64| Charge { peer: PeerId(peer.try_into().unwrap()), uid: Some(0), size };
            let mut shares = Shares::default();
            let fits = |_: &_| shares.check_room(of(1), &limits).map(|()| shares.add(of(1))).is_ok();
            assert_eq!((0..).take_while(fits).count(), taken);
            assert!(shares.check_room(of(2), &limits).is_ok());
            (0..taken).for_each(|_| shares.remove(of(1)));
            assert!(shares.users.is_empty() && shares.peers.is_empty());
        }
    }
}
