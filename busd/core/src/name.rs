//! Names, unique and well-known, and their queues.
//!
//! A name exists exactly as long as its queue holds a peer, and the first in the queue is its owner. A peer
//! stands in a queue at most once, and each place in a queue is listed under its peer as well. In a pool, the other
//! members stand between the owner and those who wait.

mod saved;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

pub(crate) use self::saved::SavedNames;
use crate::PeerId;
use crate::holdings::Holdings;

/// The flags of RequestName. Unknown bits are ignored.
#[derive(Clone, Copy, Default)]
pub(crate) struct Flags(pub u32);

impl Flags {
    fn allow_replacement(self) -> bool {
        self.0 & 1 != 0
    }

    fn replace_existing(self) -> bool {
        self.0 & 2 != 0
    }

    pub fn without_replacing(self) -> Self {
        Self(self.0 & !2)
    }

    fn do_not_queue(self) -> bool {
        self.0 & 4 != 0
    }
}

/// The answers of RequestName.
#[derive(Clone, Copy)]
pub(crate) enum Requested {
    PrimaryOwner = 1,
    InQueue = 2,
    Exists = 3,
    AlreadyOwner = 4,
}

/// The answers of ReleaseName.
#[derive(Clone, Copy)]
pub(crate) enum Released {
    Done = 1,
    NonExistent = 2,
    NotOwner = 3,
}

/// A change of a name's owner.
#[derive(Clone, Copy)]
pub(crate) struct Transfer {
    pub old: Option<PeerId>,
    pub new: Option<PeerId>,
    /// The new one has shared the name until now.
    pub was_member: bool,
}

#[derive(Clone, Copy)]
struct Claim {
    peer: PeerId,
    flags: Flags,
}

struct Queue {
    owner: Claim,
    /// The other members of a pool, in the order of their joining.
    partners: Vec<Claim>,
    /// By rank. A ticket puts a claim last, and its negative puts it first.
    waiting: BTreeMap<i64, Claim>,
}

/// Where a peer stands in one queue.
#[derive(Clone, Copy)]
struct Place {
    /// The ticket with which it joined.
    joined: i64,
    /// Its key among the waiting. No other claim ever has this key, so it is harmless while the peer owns.
    rank: i64,
}

#[derive(Default)]
pub(crate) struct Names {
    queues: HashMap<Arc<str>, Queue>,
    places: HashMap<PeerId, HashMap<Arc<str>, Place>>,
    total: usize,
    tickets: i64,
    /// The places that RequestName has charged. They are refunded here, however they go.
    pub holdings: Holdings,
}

impl Names {
    pub fn owner(&self, name: &str) -> Option<PeerId> {
        self.queues.get(name).map(|queue| queue.owner.peer)
    }

    /// The owner, then the other members if it is a pool.
    pub fn owners(&self, name: &str) -> impl Iterator<Item = PeerId> + use<'_> {
        let claims =
            self.queues.get(name).into_iter().flat_map(|it| [&it.owner].into_iter().chain(&it.partners));
        claims.map(|claim| claim.peer)
    }

    pub fn is_owner(&self, name: &str, peer: PeerId) -> bool {
        self.owners(name).any(|owner| owner == peer)
    }

    pub fn waiting(&self, name: &str) -> impl Iterator<Item = PeerId> + use<'_> {
        self.queues.get(name).into_iter().flat_map(|queue| queue.waiting.values()).map(|claim| claim.peer)
    }

    /// The owners, then those who wait.
    pub fn queue(&self, name: &str) -> Option<impl Iterator<Item = PeerId>> {
        self.queues.contains_key(name).then(|| self.owners(name).chain(self.waiting(name)))
    }

    /// Makes a peer that waits for a pool a member.
    pub fn promote(&mut self, name: &str, peer: PeerId) {
        let place = self.places.get(&peer).and_then(|places| places.get(name));
        if let Some((queue, place)) = self.queues.get_mut(name).zip(place) {
            queue.partners.extend(queue.waiting.remove(&place.rank));
        }
    }

    pub fn all(&self) -> impl Iterator<Item = &str> {
        self.queues.keys().map(|name| &**name)
    }

    /// How many names a peer owns or waits for.
    pub fn count(&self, peer: PeerId) -> usize {
        self.places.get(&peer).map_or(0, HashMap::len)
    }

    /// Whether a peer owns or waits for a name.
    pub fn has_place(&self, peer: PeerId, name: &str) -> bool {
        self.places.get(&peer).is_some_and(|places| places.contains_key(name))
    }

    /// How many places all peers have together.
    pub fn total(&self) -> usize {
        self.total
    }

    /// The names that a peer owns or waits for, in any order.
    pub fn of(&self, peer: PeerId) -> impl Iterator<Item = &str> {
        self.places.get(&peer).into_iter().flat_map(HashMap::keys).map(|name| &**name)
    }

    /// Those names, the latest first, and so the unique name last.
    pub fn claimed_by(&self, peer: PeerId) -> Vec<Arc<str>> {
        let mut places: Vec<_> = self.places.get(&peer).into_iter().flatten().collect();
        places.sort_unstable_by_key(|(_, place)| -place.joined);
        places.into_iter().map(|(name, _)| name.clone()).collect()
    }

    pub fn request(&mut self, name: &str, peer: PeerId, flags: Flags) -> (Requested, Option<Transfer>) {
        let claim = Claim { peer, flags };
        let Some(queue) = self.queues.get_mut(name) else {
            let (name, ticket) = (Arc::<str>::from(name), self.ticket());
            self.places.entry(peer).or_default().insert(name.clone(), Place { joined: ticket, rank: ticket });
            self.total += 1;
            self.queues.insert(name, Queue { owner: claim, partners: Vec::new(), waiting: BTreeMap::new() });
            return (
                Requested::PrimaryOwner,
                Some(Transfer { old: None, new: Some(peer), was_member: false }),
            );
        };
        let owner = queue.owner;
        if owner.peer == peer {
            queue.owner = claim;
            return (Requested::AlreadyOwner, None);
        }
        if flags.replace_existing() && owner.flags.allow_replacement() {
            // The newcomer goes to the front and the owner leaves, to come back right behind it.
            self.enqueue(name, claim, true);
            let transfer = self.advance(name);
            if owner.flags.do_not_queue() {
                self.forget(name, owner.peer);
            } else {
                self.enqueue(name, owner, true);
            }
            return (Requested::PrimaryOwner, transfer);
        }
        if flags.do_not_queue() {
            self.release(name, peer);
            return (Requested::Exists, None);
        }
        // dbus-daemon lets a replacement that fails jump the queue.
        self.enqueue(name, claim, flags.replace_existing());
        (Requested::InQueue, None)
    }

    pub fn release(&mut self, name: &str, peer: PeerId) -> (Released, Option<Transfer>) {
        let place = self.forget(name, peer);
        match (self.queues.get_mut(name), place) {
            (None, _) => (Released::NonExistent, None),
            (Some(_), None) => (Released::NotOwner, None),
            (Some(queue), Some(_)) if queue.owner.peer == peer => (Released::Done, self.advance(name)),
            (Some(queue), Some(place)) => {
                queue.partners.retain(|claim| claim.peer != peer);
                queue.waiting.remove(&place.rank);
                (Released::Done, None)
            }
        }
    }

    fn ticket(&mut self) -> i64 {
        self.tickets += 1;
        self.tickets
    }

    /// Puts a claim among the waiting: first if asked, else where its peer already waits, else last.
    fn enqueue(&mut self, name: &str, claim: Claim, first: bool) {
        let ticket = self.ticket();
        let Some(name) = self.queues.get_key_value(name).map(|(name, _)| name.clone()) else { return };
        let Some(queue) = self.queues.get_mut(&name) else { return };
        let places = self.places.entry(claim.peer).or_default();
        self.total += usize::from(!places.contains_key(&name));
        let place = places.entry(name).or_insert(Place { joined: ticket, rank: ticket });
        if first {
            queue.waiting.remove(&place.rank);
            place.rank = -ticket;
        }
        queue.waiting.insert(place.rank, claim);
    }

    /// Drops the owner's claim, and passes the name to the next member or the first who waits.
    fn advance(&mut self, name: &str) -> Option<Transfer> {
        let queue = self.queues.get_mut(name)?;
        let old = Some(queue.owner.peer);
        let was_member = !queue.partners.is_empty();
        let next = if was_member {
            Some(queue.partners.remove(0))
        } else {
            queue.waiting.pop_first().map(|it| it.1)
        };
        let Some(next) = next else {
            self.queues.remove(name);
            return Some(Transfer { old, new: None, was_member });
        };
        queue.owner = next;
        Some(Transfer { old, new: Some(next.peer), was_member })
    }

    /// Takes a name off a peer's own list.
    fn forget(&mut self, name: &str, peer: PeerId) -> Option<Place> {
        let places = self.places.get_mut(&peer)?;
        let place = places.remove(name);
        self.total -= usize::from(place.is_some());
        if place.is_some() && !name.starts_with(':') {
            self.holdings.remove(peer, 1);
        }
        if places.is_empty() {
            self.places.remove(&peer);
        }
        place
    }
}
