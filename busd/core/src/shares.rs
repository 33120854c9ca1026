//! What each user has waiting for services to start, over all names together.
//!
//! A user may fill one queue's worth, and all users together a few. So no one user can use up the whole.

use std::collections::HashMap;

use crate::error::Error;
use crate::{Backlog, Limits};

/// How many full shares make the whole.
const SHARES: usize = 3;

/// What one waiting message costs its sender's user. Anonymous peers count as one user.
#[derive(Clone, Copy)]
pub(crate) struct Charge {
    pub uid: Option<u32>,
    pub size: Backlog,
}

#[derive(Clone, Copy, Default)]
struct Share {
    messages: usize,
    size: Backlog,
}

#[derive(Default)]
pub(crate) struct Shares(HashMap<Option<u32>, Share>);

impl Shares {
    /// As in a queue, the message's own size does not count. It needs room only for what it carries.
    pub fn check_room(&self, charge: Charge, limits: &Limits) -> Result<(), Error> {
        let own = self.0.get(&charge.uid).copied().unwrap_or_default();
        if own.messages >= limits.max_pending_starts_per_user {
            return Err(Error::TooManyStartsOfUser(limits.max_pending_starts_per_user));
        }
        let check = |amount: fn(Backlog) -> usize, name, limit: usize| {
            // A share that its last message overfilled takes nothing from the others.
            let full = limit.saturating_add(1);
            let total: usize = self.0.values().map(|share| amount(share.size).min(full)).sum();
            if amount(charge.size) > 0 && (amount(own.size) >= full || total >= full.saturating_mul(SHARES)) {
                return Err(Error::TooMuchWaiting(name, limit));
            }
            Ok(())
        };
        check(|size| size.bytes, "max_outgoing_bytes", limits.max_outgoing_bytes)?;
        check(|size| size.descriptors, "max_outgoing_unix_fds", limits.max_outgoing_unix_fds)
    }

    pub fn add(&mut self, charge: Charge) {
        let share = self.0.entry(charge.uid).or_default();
        share.messages += 1;
        share.size.bytes += charge.size.bytes;
        share.size.descriptors += charge.size.descriptors;
    }

    pub fn remove(&mut self, charge: Charge) {
        let Some(share) = self.0.get_mut(&charge.uid) else { return };
        share.messages -= 1;
        share.size.bytes -= charge.size.bytes;
        share.size.descriptors -= charge.size.descriptors;
        if share.messages == 0 {
            self.0.remove(&charge.uid);
        }
    }
}
