//! Peers: the authenticated connections.
//!
//! A peer has no name until it says Hello, and no unique name is given twice. Only peers with a name count
//! toward the limits on connections.

use std::collections::BTreeSet;
use std::num::NonZeroU64;
use std::ops::RangeInclusive;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::admission::Admissions;
use crate::driver::Peaks;
use crate::error::Error;
use crate::policy::judge::Standing;
use crate::{Limits, Quotas};

/// The host numbers the peers, so a fast hash is safe.
pub(crate) type PeerMap<T> = rustc_hash::FxHashMap<PeerId, T>;

/// Identifies a connection. The host chooses it, counting up from 1, and never uses one again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct PeerId(pub NonZeroU64);

impl PeerId {
    pub(crate) const MIN: Self = Self(NonZeroU64::MIN);
    pub(crate) const MAX: Self = Self(NonZeroU64::MAX);
}

/// Who is at the other end of a connection.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Credentials {
    /// An anonymous peer has none.
    pub uid: Option<u32>,
    pub pid: Option<u32>,
    /// All groups, the primary one included, in any order.
    pub groups: Option<Vec<u32>>,
    /// As `SO_PEERSEC` gives it, with or without a final NUL.
    pub security_label: Option<Vec<u8>>,
}

pub(crate) struct Peer {
    pub name: Option<Arc<str>>,
    pub credentials: Credentials,
    /// As of its Hello, if a quota then depended on it.
    pub cgroup: Option<Arc<str>>,
    pub accepts_descriptors: bool,
    /// The bytes of awaited answers that were added to the peer's queue since it became full.
    pub overdraft: usize,
    /// The connection is gone, and the peer is kept only while others are told so.
    pub leaving: bool,
    /// It has become a monitor: it owns no name, and may send nothing.
    pub monitors: bool,
    /// Until Hello it may receive anything, as only the driver can write to it.
    pub standing: Standing,
    pub peaks: Peaks,
}

impl Peer {
    pub fn check_descriptors(&self, has_descriptors: bool) -> Result<(), Error> {
        (self.accepts_descriptors || !has_descriptors).then_some(()).ok_or(Error::DescriptorsUnsupported)
    }
}

#[derive(Default)]
pub(crate) struct Peers {
    peers: PeerMap<Peer>,
    /// Their ids, in order.
    ids: BTreeSet<PeerId>,
    pub admissions: Admissions,
    pub names_given: u64,
}

impl Peers {
    pub fn insert(&mut self, id: PeerId, credentials: Credentials, accepts_descriptors: bool) {
        self.ids.insert(id);
        self.peers.entry(id).or_insert(Peer {
            name: None,
            credentials,
            cgroup: None,
            accepts_descriptors,
            overdraft: 0,
            leaving: false,
            monitors: false,
            standing: Standing::default(),
            peaks: Peaks::default(),
        });
    }

    pub fn remove(&mut self, id: PeerId) -> Option<Peer> {
        let peer = self.peers.remove(&id)?;
        self.ids.remove(&id);
        if peer.name.is_some() {
            self.admissions.dismiss(&peer.credentials, peer.cgroup.clone());
        }
        Some(peer)
    }

    pub fn get(&self, id: PeerId) -> Option<&Peer> {
        self.peers.get(&id)
    }

    pub fn get_mut(&mut self, id: PeerId) -> Option<&mut Peer> {
        self.peers.get_mut(&id)
    }

    pub fn name(&self, id: PeerId) -> Option<&Arc<str>> {
        self.get(id)?.name.as_ref()
    }

    pub fn uid(&self, id: PeerId) -> Option<u32> {
        self.get(id)?.credentials.uid
    }

    /// How many peers have said Hello.
    pub fn named(&self) -> usize {
        self.admissions.total
    }

    pub fn nameless(&self) -> usize {
        self.peers.len() - self.named()
    }

    /// Every peer, the oldest first.
    pub fn all(&self) -> Vec<PeerId> {
        self.ids.iter().copied().collect()
    }

    /// The peers within a range of ids, the oldest first.
    pub fn within(&self, ids: RangeInclusive<PeerId>) -> impl Iterator<Item = (PeerId, &Peer)> {
        self.ids.range(ids).filter_map(|&id| Some((id, self.get(id)?)))
    }

    /// How many of a user's peers have said Hello.
    pub fn named_of(&self, uid: Option<u32>) -> usize {
        self.admissions.by_user.of(&uid)
    }

    /// A peer's queue has had room for a message that `payer` pays for. Another user's quota tells nothing of its own.
    pub fn note_room(&mut self, id: PeerId, payer: PeerId) {
        if self
            .peers
            .get(&id)
            .is_some_and(|peer| peer.overdraft > 0 && peer.credentials.uid == self.uid(payer))
            && let Some(peer) = self.peers.get_mut(&id)
        {
            peer.overdraft = 0;
        }
    }

    /// Gives a peer the next unique name.
    pub fn give_name(
        &mut self,
        id: PeerId,
        cgroup: Option<Arc<str>>,
        limits: &Limits,
        quotas: &Quotas,
    ) -> Result<Arc<str>, Error> {
        let peer = self.peers.get(&id).filter(|peer| peer.name.is_none()).ok_or(Error::SecondHello)?;
        self.admissions.check(&peer.credentials, cgroup.clone(), limits, quotas)?;
        let name = Arc::<str>::from(format!(":1.{}", self.names_given));
        self.names_given += 1;
        self.set_name(id, name.clone(), cgroup);
        Ok(name)
    }

    /// Gives a peer that has none a unique name, whatever the limits say.
    pub fn set_name(&mut self, id: PeerId, name: Arc<str>, cgroup: Option<Arc<str>>) {
        if let Some(peer) = self.peers.get_mut(&id) {
            self.admissions.admit(&peer.credentials, cgroup.clone());
            (peer.name, peer.cgroup) = (Some(name), cgroup);
        }
    }
}
