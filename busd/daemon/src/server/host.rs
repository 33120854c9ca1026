//! What the core asks of the daemon. Whatever takes waiting becomes an [`Errand`].

use super::Errand;
use super::peers::Peers;
use crate::connection::Connection;
use crate::framing::Framing;
use crate::lane::Lanes;
use crate::sys;
use busway_core::{
    Backlog, Cause, Change, Credentials, Denial, Ground, Host, Launch, Outgoing, PeerId, Service, Shortage,
    Status, Token, Usage, Workload,
};
use busway_shared::lane::Decline;
use std::collections::BTreeMap;
use std::fmt::Display;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;
use tokio::time::Instant;
use tracing::field::display;

impl Peers {
    /// Holds a peer that is about to be sent something, and lists it for the next flush.
    pub(super) fn touch(&mut self, peer: PeerId) -> Option<(&mut Connection, Option<&mut Lanes>)> {
        let connection = self.connections.get_mut(&peer)?;
        if !std::mem::replace(&mut connection.touched, true) {
            self.touched.push((peer, connection.outbox.backlog()));
            if let (Some(lane), Ok(lanes)) = (connection.lane, &self.lanes) {
                lanes.cell(lane).hold();
            }
        }
        Some((connection, self.lanes.as_mut().ok()))
    }

    /// Queues a message, and says whether it is one to charge for.
    fn enqueue(&mut self, to: PeerId, message: &Outgoing) -> bool {
        let Some((connection, lanes)) = self.touch(to) else { return false };
        let (earlier, size) = (connection.outbox.backlog(), message.size());
        if let Some(lanes) = lanes {
            lanes.taps.note_recipient(message, connection.account.name.as_deref(), earlier.bytes == 0);
        }
        connection.outbox.push(message, connection.lane.is_some());
        self.queued_descriptors += size.descriptors;
        earlier.charges(size)
    }

    /// Queues what failed multicasts owe. All else in those queues came later, and has waited for them.
    pub(super) fn queue_repairs(&mut self) {
        for (peer, message) in self.lanes.as_mut().map(Lanes::take_repairs).unwrap_or_default() {
            if let Some((connection, _)) = self.touch(peer) {
                connection.outbox.push_front(message);
            }
        }
    }
}

impl Host for Peers {
    fn send(&mut self, to: PeerId, message: &Outgoing) {
        self.enqueue(to, message);
    }

    fn send_charged(&mut self, to: PeerId, message: &Outgoing, cause: Cause) {
        if matches!(cause, Cause::Asked(_))
            && self.speaker != Some(to)
            && let Some(listener) = self.connections.get(&to)
        {
            self.pacemakers.note(self.messages, listener.outbox.backlog().bytes, to);
        }
        if self.enqueue(to, message)
            && let Some((route, connection)) = self.route(to, cause).zip(self.connections.get(&to))
        {
            self.ledger.charge(route, message.size(), &connection.outbox);
        }
    }

    fn check_quota(&self, to: PeerId, cause: Cause, size: Backlog) -> Result<(), Shortage> {
        let Some((route, connection)) = self.route(to, cause).zip(self.connections.get(&to)) else {
            return Ok(());
        };
        self.ledger.check(route, size, connection.outbox.backlog())
    }

    fn usage(&self, peer: PeerId) -> Usage {
        self.usage_of(peer).unwrap_or_default()
    }

    fn usage_by_user(&self) -> BTreeMap<Option<u32>, Usage> {
        self.usage_of_users()
    }

    fn cgroup(&self, peer: PeerId) -> Option<String> {
        self.connections.get(&peer)?.credentials.pid.map(crate::cgroup::of)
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
        if let Change::Named { peer, name } = change
            && let Some(connection) = self.connections.get_mut(&peer)
        {
            connection.named = true;
            connection.account.name = Some(name.into());
            self.refusals.named(peer, connection.credentials.pid, connection.lane.is_some());
        }
        if let Ok(lanes) = &mut self.lanes {
            let is_framed = |peer| self.connections.get(&peer).is_some_and(|one| one.framed.is_some());
            lanes.publish(change, |peer| self.connections.get(&peer)?.lane, is_framed);
            if lanes.asks_for_annex() {
                self.errands.push_back(Errand::OpenAnnex);
            }
        }
    }

    fn feed(&mut self, order: busway_core::FeedOrder<'_>) {
        self.obey(order);
    }

    fn tap(&mut self, order: busway_core::TapOrder<'_>) {
        self.obey_tap(order);
    }

    fn workload(&self, member: PeerId) -> Workload {
        let lane = self.lane(member).zip(self.lanes.as_ref().ok());
        lane.map(|(lane, lanes)| lanes.workload(lane)).unwrap_or_default()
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

    fn refused(&mut self, from: PeerId, to: Option<PeerId>, why: &dyn Display) {
        if let Some(connection) = self.connections.get_mut(&from) {
            connection.account.refused += 1;
        }
        let action = if to.is_some() { "refusing a message from" } else { "refusing a message from or for" };
        self.complain(action, from, to, why);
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

    fn reexecute(&mut self) {
        self.errands.push_back(Errand::Reexecute);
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
