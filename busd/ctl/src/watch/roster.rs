//! Who is behind each connection, kept current from the traffic, and remembered after it has left.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::Result;
use busway_capture::{Header, Identity, peer_number, unique_name};
use tokio::task::JoinSet;
use zbus::Connection;

use crate::survey::{self, Process};

/// A watch may miss departures, so these bound what it remembers.
const MAX_PEERS: usize = 16_384;
const MAX_NAMES: usize = 65_536;

/// How many questions may be open. A stock system bus allows 128.
const MAX_QUESTIONS: usize = 32;

pub struct Known {
    /// Its unique name, and then its well-known ones.
    names: Vec<String>,
    pub process: Process,
    has_left: bool,
}

impl Known {
    pub fn well_known_names(&self) -> &[String] {
        self.names.get(1..).unwrap_or_default()
    }
}

pub struct Roster {
    /// By the N of `:1.N`.
    peers: BTreeMap<u64, Known>,
    owners: HashMap<String, u64>,
    /// Whether the bus's process numbers are this machine's.
    is_local: bool,
    /// The peers whose process has not been asked for.
    strangers: Vec<u64>,
    questions: JoinSet<(u64, Process)>,
    /// The peers of which something has been learnt since [`Self::news`].
    changed: BTreeSet<u64>,
}

impl Roster {
    pub async fn read(connection: &Connection) -> Result<Self> {
        let mut roster = Self {
            peers: BTreeMap::new(),
            owners: HashMap::new(),
            is_local: survey::is_local(connection).await,
            strangers: Vec::new(),
            questions: JoinSet::new(),
            changed: BTreeSet::new(),
        };
        for peer in survey::peers(connection, None).await?.rows {
            let Some(number) = peer_number(&peer.connection) else { continue };
            roster.meet(number).process = peer.process;
            peer.names.iter().for_each(|name| roster.grant(name, number));
        }
        roster.strangers.clear();
        Ok(roster)
    }

    pub fn see(&mut self, header: &Header<'_>) {
        if let Some(sender) = header.sender.and_then(peer_number) {
            self.meet(sender);
        }
        let Some((name, owner)) = header.change_of_owner() else { return };
        match (peer_number(name), peer_number(owner)) {
            (Some(peer), _) => self.meet(peer).has_left = owner.is_empty(),
            (None, Some(owner)) => self.grant(name, owner),
            (None, None) => self.revoke(name),
        }
    }

    fn meet(&mut self, peer: u64) -> &mut Known {
        if self.peers.len() >= MAX_PEERS && !self.peers.contains_key(&peer) {
            self.forget_some();
        }
        self.peers.entry(peer).or_insert_with(|| {
            self.strangers.push(peer);
            self.changed.insert(peer);
            Known { names: vec![unique_name(peer)], process: Process::default(), has_left: false }
        })
    }

    /// Halves the peers: first those that have left, and then the oldest.
    fn forget_some(&mut self) {
        let mut order: Vec<_> = self.peers.iter().map(|(&peer, known)| (!known.has_left, peer)).collect();
        order.sort_unstable();
        order.iter().take(MAX_PEERS / 2).for_each(|(_, peer)| _ = self.peers.remove(peer));
        self.owners.retain(|_, peer| self.peers.contains_key(peer));
        self.strangers.retain(|peer| self.peers.contains_key(peer));
        self.changed.retain(|peer| self.peers.contains_key(peer));
    }

    fn grant(&mut self, name: &str, peer: u64) {
        self.revoke(name);
        if self.owners.len() < MAX_NAMES {
            self.meet(peer).names.push(name.into());
            self.owners.insert(name.into(), peer);
            self.changed.insert(peer);
        }
    }

    fn revoke(&mut self, name: &str) {
        if let Some(known) = self.owners.remove(name).and_then(|peer| self.peers.get_mut(&peer)) {
            known.names.retain(|own| own != name);
            known.names.shrink_to_fit();
        }
    }

    /// Asks for the newcomers' processes, and takes the answers that have come. It waits for nothing.
    pub fn inquire(&mut self, connection: &Connection) {
        while let Some(answer) = self.questions.try_join_next() {
            if let Ok((peer, process)) = answer
                && let Some(known) = self.peers.get_mut(&peer)
            {
                known.process = process;
                self.changed.insert(peer);
            }
        }
        while self.questions.len() < MAX_QUESTIONS
            && let Some(peer) = self.strangers.pop()
        {
            let (connection, is_local) = (connection.clone(), self.is_local);
            if self.peers.get(&peer).is_some_and(|known| !known.has_left) {
                let name = unique_name(peer);
                self.questions
                    .spawn(async move { (peer, survey::process(&connection, &name, is_local).await) });
            }
        }
    }

    /// The peer that has this unique name, or had it.
    pub fn peer(&self, name: &str) -> Option<&Known> {
        self.peers.get(&peer_number(name)?)
    }

    /// The peer that has this name now, unique or well-known.
    pub fn owner(&self, name: &str) -> Option<u64> {
        let peer = peer_number(name).or_else(|| self.owners.get(name).copied())?;
        self.peers.get(&peer).is_some_and(|known| !known.has_left).then_some(peer)
    }

    /// All names of the owner of `name`, or only that if nobody is known to have it.
    pub fn aliases(&self, name: &str) -> Cow<'_, [String]> {
        match self.owner(name).and_then(|peer| self.peers.get(&peer)) {
            Some(known) => known.names.as_slice().into(),
            None => vec![name.to_owned()].into(),
        }
    }

    /// The peers of which something has been learnt since the last call, for a capture.
    pub fn news(&mut self) -> impl Iterator<Item = Identity> {
        let peers = &self.peers;
        let identity = |peer| {
            let known = peers.get(&peer)?;
            let name = known.well_known_names().first().cloned();
            let Process { pid, name: process, .. } = known.process.clone();
            (name.is_some() || pid.is_some()).then(|| Identity {
                connection: unique_name(peer),
                name,
                pid,
                process,
            })
        };
        std::mem::take(&mut self.changed).into_iter().filter_map(identity)
    }
}
