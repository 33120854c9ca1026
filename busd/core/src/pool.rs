//! Pools: names that several connections of one user own together, and the choice among them.
//!
//! The first member is the name's owner to whoever asks for one. The others join and leave without
//! NameOwnerChanged, and are told by NameAcquired and NameLost.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use crate::message::Message;
use crate::name::{Flags, Requested};
use crate::reply::Pending;
use crate::{Bus, Cause, Change, Host, PeerId};

/// Further connections wait in the name's queue.
pub(crate) const MAX_MEMBERS: usize = busway_shared::lane::Members::CAPACITY;

/// What only the host knows of a member.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Workload {
    /// The calls to it that wait in reply slots.
    pub pending: u64,
    /// The calls to pools that the router has given it.
    pub dispatched: u64,
    /// It has hung up, and the bus is yet to be told.
    pub is_leaving: bool,
}

#[derive(Default)]
pub(crate) struct Pools {
    configured: BTreeSet<Arc<str>>,
    /// Those of them that have an owner, and former ones that still have several.
    pub active: BTreeSet<Arc<str>>,
    /// The calls for which the daemon chose the member: by member, and in all.
    pub dispatched: HashMap<PeerId, u64>,
    pub total: u64,
}

impl Pools {
    /// The pools, with or without members, in the order of their names.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.configured.union(&self.active).map(|name| &**name)
    }
}

impl Bus {
    /// Replaces the names that are pools, of which a new bus has none. Members of a former pool stay until they leave.
    pub fn set_pools<'a>(&mut self, names: impl IntoIterator<Item = &'a str>, host: &mut impl Host) {
        let old = std::mem::replace(&mut self.pools.configured, names.into_iter().map(Arc::from).collect());
        for name in old.symmetric_difference(&self.pools.configured).cloned().collect::<Vec<_>>() {
            self.publish_owners(&name, host);
            self.fill_pool(&name, host);
        }
    }

    /// The flags with which a request enters a pool's queue, or its answer if it has no need to. Nobody replaces
    /// a pool, and one who may join waits only for a moment.
    pub(crate) fn request_in_pool(&self, name: &str, peer: PeerId, flags: Flags) -> Result<Flags, Requested> {
        match self.pools.active.contains(name) {
            false => Ok(flags),
            true if self.names.is_owner(name, peer) => Err(Requested::AlreadyOwner),
            true if self.may_join(name, peer) => Ok(Flags::default()),
            true => Ok(flags.without_replacing()),
        }
    }

    fn may_join(&self, name: &str, peer: PeerId) -> bool {
        let uid = self.names.owner(name).and_then(|owner| self.peers.uid(owner));
        self.pools.configured.contains(name)
            && uid.is_some()
            && uid == self.peers.uid(peer)
            && self.names.owners(name).count() < MAX_MEMBERS
    }

    /// Makes members of those in a pool's queue who may join.
    pub(crate) fn fill_pool(&mut self, name: &str, host: &mut dyn Host) {
        if !self.pools.active.contains(name) {
            return;
        }
        while self.names.owners(name).count() < MAX_MEMBERS
            && let Some(peer) = { self.names.waiting(name).find(|&peer| self.may_join(name, peer)) }
        {
            self.names.promote(name, peer);
            self.publish_owners(name, host);
            self.send_signal(peer, "NameAcquired", name, host);
        }
    }

    /// Tells the host of a pool's members, or that a name is no pool any more.
    pub(crate) fn publish_pool(&mut self, name: &str, members: &[PeerId], host: &mut dyn Host) {
        if members.len() > usize::from(!self.pools.configured.contains(name)) {
            self.pools.active.insert(name.into());
            members.iter().for_each(|&member| self.replies.follow(member, host));
            host.publish(Change::Pool { name, members });
        } else if self.pools.active.remove(name) {
            host.publish(Change::Pool { name, members: &[] });
            if let [only] = *members {
                host.publish(Change::Owner { name, owner: Some(only) });
            }
        }
    }

    /// The peer that a message's DESTINATION stands for.
    pub(crate) fn addressee(
        &self,
        name: &str,
        (from, message): (Option<PeerId>, &Message<'_>),
        host: &dyn Host,
    ) -> Option<PeerId> {
        let owner = self.names.owner(name);
        if !self.pools.active.contains(name) {
            return owner;
        }
        let members = || self.names.owners(name);
        if message.is_call() {
            // As in the router: the serial decides among equals, and a member's own call goes to another.
            let first = (message.summary.serial as usize).checked_rem(members().count())?;
            return members().skip(first).chain(members().take(first)).min_by_key(|&member| {
                let Workload { pending, is_leaving, .. } = host.workload(member);
                // A refused call is pending nowhere, so such a member would draw them all.
                let is_full =
                    self.check_queue(member, Cause::of_unicast(from, false), message.size(), host).is_err();
                (is_leaving || is_full, Some(member) == from, pending + self.replies.owed_by(member) as u64)
            });
        }
        let answered = from.zip(message.reply_serial()).and_then(|(callee, serial)| {
            members().find(|&caller| self.replies.has(Pending { caller, callee, serial }, host))
        });
        answered.or(owner)
    }

    /// Counts a call that the daemon has delivered, if it was one to a pool.
    pub(crate) fn count_dispatch(&mut self, name: &str, message: &Message<'_>, member: PeerId) {
        if message.is_call() && self.pools.active.contains(name) {
            *self.pools.dispatched.entry(member).or_default() += 1;
            self.pools.total += 1;
        }
    }
}
