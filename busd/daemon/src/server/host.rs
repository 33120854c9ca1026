//! What the core asks of the daemon. Whatever takes waiting becomes an [`Errand`].

use super::Errand;
use super::peers::Peers;
use crate::framing::Framing;
use crate::lane::Lanes;
use crate::sys;
use busway_core::{
    Backlog, Change, Credentials, Denial, Ground, Host, Launch, Outgoing, PeerId, Service, Status, Token,
};
use busway_shared::lane::Decline;
use std::collections::BTreeMap;
use std::fmt::Display;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;
use tokio::time::Instant;
use tracing::field::display;

impl Host for Peers {
    fn send(&mut self, to: PeerId, message: &Outgoing) {
        let Some(connection) = self.connections.get_mut(&to) else { return };
        if !std::mem::replace(&mut connection.touched, true) {
            self.touched.push((to, connection.outbox.backlog()));
            if let (Some(lane), Ok(lanes)) = (connection.lane, &self.lanes) {
                lanes.cell(lane).hold();
            }
        }
        connection.outbox.push(message, connection.lane.is_some());
        self.queued_descriptors += message.descriptors.as_deref().map_or(0, <[_]>::len);
    }

    fn backlog(&self, peer: PeerId) -> Backlog {
        let backlog =
            self.connections.get(&peer).map(|connection| connection.outbox.backlog()).unwrap_or_default();
        let share = self.budget.queued(self.queued_descriptors);
        // The core's limit is the share on an idle bus, so a queue beyond its present share is just beyond that.
        if backlog.descriptors > share {
            return Backlog { descriptors: backlog.descriptors.max(self.budget.queued(0) + 1), ..backlog };
        }
        backlog
    }

    fn publish(&mut self, change: Change<'_>) {
        if let Change::Named { peer, .. } = change
            && let Some(connection) = self.connections.get_mut(&peer)
        {
            connection.named = true;
            self.refusals.named(peer, connection.credentials.pid, connection.lane.is_some());
        }
        if let Ok(lanes) = &mut self.lanes {
            let is_framed = |peer| self.connections.get(&peer).is_some_and(|one| one.framed.is_some());
            lanes.publish(change, |peer| self.connections.get(&peer)?.lane, is_framed);
        }
    }

    fn feed(&mut self, order: busway_core::FeedOrder<'_>) {
        self.obey(order);
    }

    fn status(&self) -> Status {
        let lanes = self.lanes.as_ref().map_or_else(
            |cause| Status {
                cause: Some(cause.clone()),
                declines: Decline::ALL.map(|(_, name)| (name, 0)).into(),
                ..Status::default()
            },
            Lanes::status,
        );
        let framer = self.framing.as_ref().map(Framing::totals);
        Status { daemon_messages: self.messages, feeds: self.feeds.status(), framer, ..lanes }
    }

    fn inline_calls(&self, caller: PeerId) -> usize {
        self.cell(caller).map_or(0, |(_, caller)| caller.pending().count())
    }

    fn has_inline_call(&self, caller: PeerId, callee: PeerId, serial: u32) -> bool {
        self.cell(caller)
            .is_some_and(|(_, caller)| self.lane(callee).is_some_and(|callee| caller.awaits(serial, callee)))
    }

    fn take_inline_call(&mut self, caller: PeerId, callee: PeerId, serial: u32) -> bool {
        self.cell(caller)
            .zip(self.cell(callee))
            .is_some_and(|((_, caller), callee)| caller.take(serial, callee))
    }

    /// Logs once for each peer at fault, so that a flood does not become one in the log.
    fn refused(&mut self, from: PeerId, to: Option<PeerId>, why: &dyn Display) {
        let Some(connection) = self.connections.get_mut(&from) else { return };
        if std::mem::replace(&mut connection.refusal_logged, true)
            || !self.warnings.allows(connection.credentials.uid)
        {
            return;
        }
        let from = connection.to_string();
        match to.and_then(|to| self.connections.get(&to)) {
            Some(to) => tracing::warn!("refusing a message from {from} to {to}: {why}"),
            None => tracing::warn!("refusing a message between {from} and the bus: {why}"),
        }
    }

    fn denied(&mut self, Denial { peer, what, ground }: Denial<'_>) {
        let Some(connection) = self.connections.get(&peer) else { return };
        let Credentials { uid, pid, .. } = connection.credentials;
        if self.warnings.allows(uid) {
            let rule = if let Ground::Rule(origin) = ground { Some(display(origin)) } else { None };
            tracing::warn!(peer_pid = pid, peer_uid = uid, rule, "{connection}: {what}; {ground}");
        }
    }

    fn note(&mut self, peer: Option<PeerId>, what: &dyn Display) {
        let connection = peer.and_then(|peer| self.connections.get(&peer));
        match connection {
            Some(connection) if self.notes.allows(connection.credentials.uid) => {
                tracing::info!("{connection}: {what}");
            }
            None if self.notes.allows(None) => tracing::info!("{what}"),
            _ => {}
        }
    }

    fn retire(&mut self, peer: PeerId) {
        if let (Some(lane), Ok(lanes)) = (self.lane(peer), &mut self.lanes) {
            lanes.close(lane);
            self.errands.push_back(Errand::Retire(peer));
        }
    }

    fn process_descriptor(&mut self, peer: Option<PeerId>) -> Option<OwnedFd> {
        // The driver answers even a peer whose queue is full, and it can do without this.
        if self.backlog(self.speaker?).descriptors > self.budget.queued(self.queued_descriptors) {
            return None;
        }
        match peer {
            Some(peer) => sys::pidfd(self.connections.get(&peer)?.socket.get_ref()),
            // So the bus has one exactly where its peers do.
            None => sys::pidfd(&UnixStream::pair().ok()?.0),
        }
    }

    fn set_timer(&mut self, token: Token, after: Duration) {
        if self.timers.set(token, Instant::now() + after) {
            self.errands.push_back(Errand::Wind);
        }
    }

    fn cancel_timer(&mut self, token: Token) {
        self.timers.cancel(token);
    }

    fn load_configuration(&mut self) {
        self.errands.push_back(Errand::Load);
    }

    fn start_service(&mut self, launch: Launch<'_>) {
        self.errands.push_back(Errand::Start(launch.token, Box::new(launch.into())));
    }

    fn end_launch(&mut self, token: Token, timed_out: bool) {
        if timed_out {
            self.errands.push_back(Errand::Kill(token));
        }
    }

    fn rescan_services(&mut self) -> Option<BTreeMap<String, Service>> {
        self.notice_changes();
        self.watcher.rescan()
    }
}
