//! Where the quotas meet the connections: charging, slowing, and telling the log.

use super::peers::Peers;
use super::{Server, ration};
use crate::connection::{Connection, hang_up};
use crate::inbox::SCRATCH_LEN;
use crate::ledger::{Holder, Route};
use busway_core::{Backlog, Cause, Limits, PeerId, Resource, Usage};
use rustc_hash::FxHashSet;
use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::time::Instant;

impl Server {
    /// Puts the configured quotas into force.
    pub(super) fn apply_quotas(&mut self, limits: &Limits) {
        let quotas = self.quotas.complete(limits, self.settings.max_message, self.peers.budget);
        if let Some(lanes) = self.lanes() {
            lanes.set_quotas(quotas.clone());
        }
        self.bus.set_quotas(quotas.clone());
        self.peers.ledger.quotas = quotas;
        self.peers.ledger.max_outgoing =
            Backlog { bytes: limits.max_outgoing_bytes, descriptors: limits.max_outgoing_unix_fds };
    }
}

fn queued(held: Backlog) -> [(Resource, usize); 2] {
    [(Resource::Bytes, held.bytes), (Resource::Descriptors, held.descriptors)]
}

/// A peer's unique name and its process.
fn who(connection: &Connection) -> impl Display {
    fmt::from_fn(move |out| match &connection.account.name {
        Some(name) => write!(out, "{name}, {connection}"),
        None => connection.fmt(out),
    })
}

impl Peers {
    pub fn route(&self, to: PeerId, cause: Cause) -> Option<Route> {
        let uid = |peer| Some(self.connections.get(&peer)?.credentials.uid);
        let recipient = uid(to)?;
        Some(Route { cause, sender: cause.source().and_then(uid).unwrap_or(recipient), to, recipient })
    }

    /// Logs what the bus does to a peer's messages, unless it has just said the same.
    pub fn complain(&mut self, action: &str, from: PeerId, to: Option<PeerId>, why: &dyn Display) {
        let Some(connection) = self.connections.get(&from) else { return };
        let why = why.to_string();
        let recipient = to.and_then(|to| self.connections.get(&to));
        let payer = ration::payer(connection.credentials.uid, recipient.map(|to| to.credentials.uid));
        let Some(repeats) = self.warnings.allows_again(payer, (from, to, &why)) else { return };
        let to = recipient.map(|to| format!(" to {}", who(to)));
        let more = (repeats > 0).then(|| format!(" ({repeats} more times since the last such line)"));
        let busway_core::Credentials { uid, pid, .. } = connection.credentials;
        let [to, more] = [to, more].map(Option::unwrap_or_default);
        tracing::warn!(peer_pid = pid, peer_uid = uid, "{action} {}{to}: {why}{more}", who(connection));
    }

    /// Puts off a sender's input if it outruns a reader. `left` is what it has just added to each queue. Of its
    /// listeners only the `pacemakers` count.
    pub fn slow(&mut self, sender: PeerId, left: &[(PeerId, Backlog)], pacemakers: &FxHashSet<PeerId>) {
        let Some(connection) = self.connections.get_mut(&sender) else { return };
        let now = Instant::now();
        let strains = left.iter().filter_map(|&(to, added)| {
            let route = self.ledger.latest((sender, connection.credentials.uid), to)?;
            (!matches!(route.cause, Cause::Asked(_)) || pacemakers.contains(&to)).then_some(())?;
            Some((route, self.ledger.strain(route, now)? * added.bytes as f64))
        });
        if let Some((route, bytes)) = strains.max_by(|one, other| one.1.total_cmp(&other.1))
            && connection.account.slow(route, bytes, now)
        {
            let why = "it sends faster than they are read, and would soon reach the quota `bytes` or \
                       max_outgoing_bytes";
            self.complain("slowing the messages from", sender, Some(route.to), &why);
        }
    }

    /// Charges for the part of a long message that a peer has sent, and disconnects it if there is no room. Waiting
    /// would not do, since several such messages could wait for each other.
    pub fn count_unfinished(&mut self, peer: PeerId) {
        let Some(connection) = self.connections.get_mut(&peer) else { return };
        let (uid, bytes) = (connection.credentials.uid, connection.inbox.bytes.len());
        if let Some((uid, earlier)) = connection.account.unfinished.take() {
            self.ledger.resize_unfinished(uid, earlier, 0);
        }
        if bytes <= SCRATCH_LEN || connection.inbox.has_message() {
            return;
        }
        connection.account.unfinished = Some((uid, bytes));
        self.ledger.resize_unfinished(uid, 0, bytes);
        if let Err(excess) = self.ledger.check_unfinished(uid, bytes) {
            hang_up(connection.socket.get_ref());
            let why = format_args!("it is sending a long message, and {excess}; {}", excess.remedy());
            self.complain("disconnecting", peer, None, &why);
        }
    }

    pub fn usage_of(&self, peer: PeerId) -> Option<Usage> {
        let Connection { account, lane, .. } = self.connections.get(&peer)?;
        let window =
            lane.zip(self.lanes.as_ref().ok()).map_or(0, |(lane, lanes)| lanes.quota().of_lane(lane));
        let mut held = Vec::from(queued(self.ledger.held(Holder::Peer(peer))));
        held.push((Resource::UnfinishedBytes, account.unfinished.map_or(0, |(_, bytes)| bytes)));
        held.push((Resource::WindowBytes, window));
        Some(Usage { held, refused: account.refused, slowed: account.slowed })
    }

    pub fn usage_of_users(&self) -> BTreeMap<Option<u32>, Usage> {
        let mut users = BTreeMap::<_, Usage>::new();
        for (holder, held) in self.ledger.holdings() {
            match holder {
                Holder::User(uid) => users.entry(uid).or_default().held.extend(queued(held)),
                Holder::Unfinished(uid) => {
                    users.entry(uid).or_default().held.push((Resource::UnfinishedBytes, held.bytes));
                }
                _ => {}
            }
        }
        for (uid, bytes) in self.lanes.iter().flat_map(|lanes| lanes.quota().of_users()) {
            users.entry(Some(uid)).or_default().held.push((Resource::WindowBytes, bytes));
        }
        users
    }
}
