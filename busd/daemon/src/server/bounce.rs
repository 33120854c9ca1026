//! Messages that the bus gives up because of their descriptors. That never costs anybody a connection.

use super::Server;
use crate::descriptors::Loss;
use crate::sys;
use busway_core::PeerId;
use std::time::Duration;
use tokio::time::Instant;

impl Server {
    /// Answers for the messages that were dropped from a peer's queue.
    pub fn bounce(&mut self, peer: PeerId) {
        let connection = self.peers.connections.get_mut(&peer);
        let dropped = connection.map(|one| std::mem::take(&mut one.dropped)).unwrap_or_default();
        let Some((_, loss)) = dropped.first() else { return };
        self.log(peer, "dropping a message for", loss);
        for (message, loss) in dropped {
            let text = format!("The message was dropped: {loss}");
            self.bus.bounce(peer, &message, loss.error_name(), &text, &mut self.peers);
        }
        self.commit(None);
    }

    /// Drops the messages with unix sockets from a queue that has not moved for so long.
    ///
    /// Such a socket may be this very connection's, or hold that in its own queue. The client may then be long gone,
    /// and only the bus's copy keeps it from seeing the end.
    pub fn drop_sockets(&mut self, peer: PeerId, after: Duration) {
        let Some(connection) = self.peers.connections.get_mut(&peer) else { return };
        let before = connection.outbox.backlog().descriptors;
        if before > 0 {
            connection.drop_messages(Loss::Stale(after), |descriptors| {
                descriptors.iter().any(|one| sys::is_unix(one).unwrap_or(false))
            });
            self.peers.queued_descriptors -= before - connection.outbox.backlog().descriptors;
        }
    }

    /// Notes since when the descriptors in a peer's inbox have waited, and keeps those of all within the budget.
    /// With `afresh`, they count as having just come.
    pub(super) fn count_unclaimed(&mut self, peer: PeerId, afresh: bool) {
        let Some(connection) = self.peers.connections.get_mut(&peer) else { return };
        let (uid, count) = (connection.credentials.uid, connection.inbox.descriptors.len());
        let earlier = connection.descriptors_since.take();
        if let Some(since) = earlier {
            self.unclaimed.remove(uid, since, peer);
        }
        if count == 0 {
            return;
        }
        let since = earlier.filter(|_| !afresh).unwrap_or_else(Instant::now);
        connection.descriptors_since = Some(since);
        self.unclaimed.insert(uid, since, peer, count);
        while let Some(hoarder) = self.unclaimed.take_excess(self.peers.budget.unclaimed()) {
            let why = "too many wait for the rest of their messages; raise the bus's limit on open files";
            self.log(hoarder, "closing the descriptors of", &why);
            if let Some(connection) = self.peers.connections.get_mut(&hoarder) {
                connection.inbox.strip();
                connection.descriptors_since = None;
            }
        }
    }
}
