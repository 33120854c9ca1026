//! Quotas: how much one user may hold over all its connections, and how those share it.
//!
//! Whoever holds much may take more only while it leaves as much free, and an eighth besides. So no number of greedy
//! connections uses up a quota, and that eighth serves those that ask for little.

use std::collections::BTreeMap;
use std::ops::{Index, IndexMut};

use serde::{Deserialize, Serialize};

use crate::PeerId;

/// A queue this short costs nobody anything, as a socket's buffer does not. So the usual message meets no quota.
pub const FREE_QUEUE: usize = 64 * 1024;

/// What a quota bounds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Resource {
    /// In the daemon's queues.
    Bytes,
    Descriptors,
    /// Of messages that have arrived in part.
    UnfinishedBytes,
    /// What the windows of the user's lanes can pin in the kernel.
    WindowBytes,
    Rules,
    /// Well-known ones, owned or waited for.
    Names,
    /// Those that wait for replies.
    Calls,
    Connections,
    ConnectionsPerProcess,
    ConnectionsPerCgroup,
}

impl Resource {
    pub const ALL: [Self; 10] = [
        Self::Bytes,
        Self::Descriptors,
        Self::UnfinishedBytes,
        Self::WindowBytes,
        Self::Rules,
        Self::Names,
        Self::Calls,
        Self::Connections,
        Self::ConnectionsPerProcess,
        Self::ConnectionsPerCgroup,
    ];

    /// Its name in the configuration, in errors and in inspection.
    pub fn key(self) -> &'static str {
        match self {
            Self::Bytes => "bytes",
            Self::Descriptors => "descriptors",
            Self::UnfinishedBytes => "unfinished_bytes",
            Self::WindowBytes => "window_bytes",
            Self::Rules => "rules",
            Self::Names => "names",
            Self::Calls => "calls",
            Self::Connections => "connections",
            Self::ConnectionsPerProcess => "connections_per_process",
            Self::ConnectionsPerCgroup => "connections_per_cgroup",
        }
    }
}

/// One user's bounds, by [`Resource`]. `None` is no bound; for connections, that leaves `max_connections_per_user`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Quota([Option<usize>; Resource::ALL.len()]);

impl Index<Resource> for Quota {
    type Output = Option<usize>;

    fn index(&self, resource: Resource) -> &Option<usize> {
        &self.0[resource as usize]
    }
}

impl IndexMut<Resource> for Quota {
    fn index_mut(&mut self, resource: Resource) -> &mut Option<usize> {
        &mut self.0[resource as usize]
    }
}

impl Quota {
    /// With the bounds of `other` where this has none.
    pub fn or(mut self, other: &Self) -> Self {
        for resource in Resource::ALL {
            self[resource] = self[resource].or(other[resource]);
        }
        self
    }
}

/// Every user's quota. The default bounds nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Quotas {
    /// For each user that is not listed, and for all anonymous peers together.
    pub default: Quota,
    pub users: BTreeMap<u32, Quota>,
}

impl Quotas {
    pub fn of(&self, uid: Option<u32>) -> &Quota {
        uid.and_then(|uid| self.users.get(&uid)).unwrap_or(&self.default)
    }

    /// What would be left of a user's quota if it used `total`.
    ///
    /// # Errors
    ///
    /// That is more than the quota.
    pub fn room(&self, uid: Option<u32>, resource: Resource, total: usize) -> Result<Room, Excess> {
        let limit = self.of(uid)[resource].unwrap_or(usize::MAX);
        let excess = Excess { uid, resource, limit, whose: None };
        Ok(Room { left: limit.checked_sub(total).ok_or(excess)?, excess })
    }
}

/// What is left of a quota.
#[derive(Clone, Copy, Debug)]
pub struct Room {
    pub left: usize,
    excess: Excess,
}

impl Room {
    /// The same, less the eighth that is kept for those who hold little.
    pub fn unreserved(self) -> Self {
        Self { left: self.left.saturating_sub(self.excess.limit / 8), ..self }
    }

    /// Checks that a holder leaves as much as it has. `whose` names its share, as in "this connection's".
    ///
    /// # Errors
    ///
    /// It does not.
    pub fn check(self, held: usize, whose: &'static str) -> Result<(), Excess> {
        (held <= self.left).then_some(()).ok_or(Excess { whose: Some(whose), ..self.excess })
    }
}

/// A quota, or a share of one, that has no room for something.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Excess {
    uid: Option<u32>,
    resource: Resource,
    limit: usize,
    whose: Option<&'static str>,
}

impl Excess {
    /// How an administrator raises the quota.
    pub fn remedy(&self) -> String {
        let table = self.uid.map_or_else(|| "default".into(), |uid| format!("user.{uid}"));
        format!(
            "to raise it, set `{}` under [quota.{table}] in Busway's own file, and reload",
            self.resource.key()
        )
    }
}

impl std::fmt::Display for Excess {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if let Some(whose) = self.whose {
            write!(out, "{whose} share of ")?;
        }
        match self.uid {
            Some(uid) => write!(out, "the quota of UID {uid}")?,
            None => write!(out, "the quota of anonymous peers")?,
        }
        write!(out, " has no room for it ({}={})", self.resource.key(), self.limit)
    }
}

impl std::error::Error for Excess {}

/// Why a queue that is not full does not take a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shortage {
    Quota(Excess),
    /// The sender, or its user, has had its part of this `<limit>` on the queue.
    Queue(&'static str, usize),
}

impl From<Excess> for Shortage {
    fn from(excess: Excess) -> Self {
        Self::Quota(excess)
    }
}

/// Why a message is in a queue, which decides whose quota it takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Cause {
    /// This peer addressed it to the recipient unasked, and pays.
    Sent(PeerId),
    /// The recipient asked for it, by a call or a match rule, and pays. It is from this peer, or from the driver.
    Asked(Option<PeerId>),
    /// The same, but its sender cannot help it: it is a peer's reply, or a monitor's copy.
    Due(Option<PeerId>),
}

impl Cause {
    /// The peer that the message is from.
    pub fn source(self) -> Option<PeerId> {
        match self {
            Self::Sent(from) => Some(from),
            Self::Asked(from) | Self::Due(from) => from,
        }
    }

    pub(crate) fn of_unicast(from: Option<PeerId>, requested: bool) -> Self {
        match from {
            None => Self::Asked(None),
            Some(_) if requested => Self::Due(from),
            Some(from) => Self::Sent(from),
        }
    }
}

/// What the host keeps account of, for a peer or for a user.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub held: Vec<(Resource, usize)>,
    /// Of a peer: how many messages from or for it a limit has stopped, and how often its input was put off.
    pub refused: u64,
    pub slowed: u64,
}
