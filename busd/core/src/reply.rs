//! Calls that wait for their replies.
//!
//! Each call is listed under its caller and under its callee, so that either's departure costs only its own
//! calls. A call leaves the lists once, and whoever takes it out owes the caller its one answer.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::RangeInclusive;
use std::time::Duration;

use crate::error::Error;
use crate::holdings::Holdings;
use crate::host::MAX_INLINE_CALLS;
use crate::peer::PeerMap;
use crate::{CallNote, Change, Host, PeerId, Quotas, Resource, Token};

/// So many of a caller's calls are charged to no quota, like those in its reply slots. The usual call so meets none.
const FREE_CALLS: usize = MAX_INLINE_CALLS;

#[derive(Clone, Copy)]
pub(crate) struct Pending {
    pub caller: PeerId,
    pub callee: PeerId,
    pub serial: u32,
}

/// The peer under which a call is listed, the other peer, and the serial.
type Key = (PeerId, PeerId, u32);

#[derive(Clone, Copy, Default)]
struct Tally {
    count: usize,
    highest_serial: u32,
}

#[derive(Default)]
pub(crate) struct Replies {
    /// With its timer, if it has one.
    by_caller: BTreeMap<Key, (CallNote, Option<Token>)>,
    by_callee: BTreeSet<Key>,
    by_timer: HashMap<Token, Pending>,
    /// Only callers with a call have an entry.
    tallies: PeerMap<Tally>,
    /// How many calls wait for each peer that is, or was, in a pool.
    owed: PeerMap<usize>,
    pub holdings: Holdings,
}

impl Replies {
    /// Checks that a call is no duplicate, and within its caller's limit, on either lane, and its user's quota.
    pub fn check(
        &self,
        call: Pending,
        limit: usize,
        (uid, quotas): (impl FnOnce() -> Option<u32>, &Quotas),
        host: &dyn Host,
    ) -> Result<(), Error> {
        if self.has(call, host) {
            return Err(Error::DuplicateSerial);
        }
        let count = self.count(call.caller);
        let room = limit.saturating_sub(count);
        if room <= MAX_INLINE_CALLS && host.inline_calls(call.caller) >= room {
            return Err(Error::TooManyCalls(limit));
        }
        if count >= FREE_CALLS {
            self.holdings.check((call.caller, uid()), Resource::Calls, quotas)?;
        }
        Ok(())
    }

    /// Whether a call waits, on either lane.
    pub fn has(&self, Pending { caller, callee, serial }: Pending, host: &dyn Host) -> bool {
        self.by_caller.contains_key(&(caller, callee, serial)) || host.has_inline_call(caller, callee, serial)
    }

    /// How many of a caller's calls are here.
    pub fn count(&self, caller: PeerId) -> usize {
        self.tallies.get(&caller).map_or(0, |tally| tally.count)
    }

    /// Keeps count of the calls to a peer from now on.
    pub fn follow(&mut self, callee: PeerId, host: &mut dyn Host) {
        if let Entry::Vacant(entry) = self.owed.entry(callee) {
            let count = *entry.insert(self.by_callee.range(listed_under(callee)).count());
            host.publish(Change::Owed { callee, count });
        }
    }

    /// How many of the calls to a [followed](Self::follow) peer are here.
    pub fn owed_by(&self, callee: PeerId) -> usize {
        self.owed.get(&callee).copied().unwrap_or(0)
    }

    /// A caller's calls in the order of their callees and serials, from these on.
    pub fn listed(
        &self,
        caller: PeerId,
        (callee, serial): (PeerId, u32),
    ) -> impl Iterator<Item = (PeerId, u32, CallNote)> {
        let calls = self.by_caller.range((caller, callee, serial)..=(caller, PeerId::MAX, u32::MAX));
        calls.map(|(&(_, callee, serial), &(note, _))| (callee, serial, note))
    }

    /// Every call here, with its timer.
    pub fn all(&self) -> impl Iterator<Item = (Pending, CallNote, Option<Token>)> {
        let calls = self.by_caller.iter();
        calls.map(|(&(caller, callee, serial), &(note, timer))| {
            (Pending { caller, callee, serial }, note, timer)
        })
    }

    /// Records a call that passed [`check`](Self::check).
    pub fn insert(
        &mut self,
        call: Pending,
        note: CallNote,
        timer: Option<(Token, Duration)>,
        uid: impl FnOnce() -> Option<u32>,
        host: &mut dyn Host,
    ) {
        let Pending { caller, callee, serial } = call;
        if let Some((token, after)) = timer {
            self.by_timer.insert(token, call);
            host.set_timer(token, after);
        }
        self.by_caller.insert((caller, callee, serial), (note, timer.map(|(token, _)| token)));
        self.by_callee.insert((callee, caller, serial));
        adjust(&mut self.owed, callee, 1, host);
        let tally = self.tallies.entry(caller).or_default();
        tally.count += 1;
        if tally.count > FREE_CALLS {
            self.holdings.add((caller, uid()));
        }
        tally.highest_serial = tally.highest_serial.max(serial);
        publish(caller, *tally, host);
    }

    /// Takes a call out, whichever lane carried it, and says whether it was waiting.
    pub fn take(&mut self, call: Pending, host: &mut dyn Host) -> bool {
        self.remove(call, host) || host.take_inline_call(call.caller, call.callee, call.serial)
    }

    /// Takes out the call whose timer this is.
    pub fn expire(&mut self, token: Token, host: &mut dyn Host) -> Option<Pending> {
        self.by_timer.get(&token).copied().filter(|&call| self.remove(call, host))
    }

    /// Forgets a departed peer's own calls, and returns those that others made to it.
    pub fn remove_peer(&mut self, peer: PeerId, host: &mut dyn Host) -> Vec<Pending> {
        self.owed.remove(&peer);
        let listed = listed_under(peer);
        for ((caller, callee, serial), (_, timer)) in self.by_caller.extract_if(listed.clone(), |_, _| true) {
            stop_timer(&mut self.by_timer, timer, host);
            self.by_callee.remove(&(callee, caller, serial));
            adjust(&mut self.owed, callee, -1, host);
        }
        if let Some(tally) = self.tallies.remove(&peer) {
            self.holdings.remove(peer, tally.count);
            publish(peer, Tally::default(), host);
        }
        let unanswered = self.by_callee.range(listed);
        let unanswered: Vec<_> =
            unanswered.map(|&(callee, caller, serial)| Pending { caller, callee, serial }).collect();
        for &call in &unanswered {
            self.remove(call, host);
        }
        unanswered
    }

    fn remove(&mut self, Pending { caller, callee, serial }: Pending, host: &mut dyn Host) -> bool {
        let Some((_, timer)) = self.by_caller.remove(&(caller, callee, serial)) else { return false };
        stop_timer(&mut self.by_timer, timer, host);
        self.by_callee.remove(&(callee, caller, serial));
        adjust(&mut self.owed, callee, -1, host);
        match self.tallies.get_mut(&caller) {
            Some(tally) if tally.count > 1 => {
                if tally.count > FREE_CALLS {
                    self.holdings.remove(caller, 1);
                }
                tally.count -= 1;
                publish(caller, *tally, host);
            }
            _ => {
                self.tallies.remove(&caller);
                publish(caller, Tally::default(), host);
            }
        }
        true
    }
}

fn listed_under(peer: PeerId) -> RangeInclusive<Key> {
    (peer, PeerId::MIN, u32::MIN)..=(peer, PeerId::MAX, u32::MAX)
}

fn adjust(owed: &mut PeerMap<usize>, callee: PeerId, change: isize, host: &mut dyn Host) {
    if let Some(count) = owed.get_mut(&callee) {
        *count = count.saturating_add_signed(change);
        host.publish(Change::Owed { callee, count: *count });
    }
}

fn stop_timer(by_timer: &mut HashMap<Token, Pending>, timer: Option<Token>, host: &mut dyn Host) {
    if let Some(token) = timer {
        by_timer.remove(&token);
        host.cancel_timer(token);
    }
}

fn publish(caller: PeerId, Tally { count, highest_serial }: Tally, host: &mut dyn Host) {
    host.publish(Change::Pending { caller, count, highest_serial });
}
