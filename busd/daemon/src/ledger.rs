//! Who is charged for what waits in the daemon's queues, and whether a quota has room for more.
//!
//! Only a message that makes a queue longer than [`FREE_QUEUE`], or has descriptors, comes here. It is charged to one
//! user until it has left, and within that user's quota to several [`Holder`]s, none of which may take it all.

#[cfg(test)]
mod tests;

use crate::debt::combine;
use crate::outbox::Outbox;
use crate::privileges::FIRST_REGULAR_UID;
use busway_core::{Backlog, Cause, Excess, FREE_QUEUE, PeerId, Quotas, Resource, Shortage};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use std::collections::VecDeque;
use std::time::{Duration, Instant};

/// One sender has at most a fifth of what the others have left, in one queue.
const FLOW_WEIGHT: usize = 4;

/// A sender is slowed once it has this much in one queue, or a quarter of what it may have.
const STRAIN_BYTES: usize = 4 << 20;

/// A reader that has taken nothing for so long slows nobody.
const STALLED: Duration = Duration::from_secs(1);

/// About what a queued message takes beside its bytes. For a short one that is most of its memory.
const OVERHEAD: usize = 320;

fn cost(size: Backlog) -> Backlog {
    Backlog { bytes: size.bytes + OVERHEAD, ..size }
}

type Uid = Option<u32>;

/// The two ends of a message, with their users. The driver counts as the recipient's user.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Route {
    pub cause: Cause,
    pub sender: Uid,
    pub to: PeerId,
    pub recipient: Uid,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Holder {
    /// All that a user pays for.
    User(Uid),
    /// The part of it that one of its peers caused.
    Peer(PeerId),
    /// The part in one queue.
    Queue(Uid, PeerId),
    /// The part whose other end is another user's, who could bring that about on any number of connections.
    Partner(Uid, Uid),
    /// What one sender, or the driver, has in a queue.
    Flow(Option<PeerId>, PeerId),
    /// What one user has in another's queue, whoever pays.
    Inflow(Uid, PeerId),
    /// What a user has sent of messages that are not yet whole.
    Unfinished(Uid),
}

impl Route {
    /// The peer and the user that pay, and the user at the other end.
    fn parties(self) -> (PeerId, Uid, Uid) {
        match self.cause {
            Cause::Sent(from) => (from, self.sender, self.recipient),
            Cause::Asked(_) | Cause::Due(_) => (self.to, self.recipient, self.sender),
        }
    }

    fn flow(self) -> Holder {
        Holder::Flow(self.cause.source(), self.to)
    }

    fn holders(self) -> impl Iterator<Item = Holder> {
        let (peer, payer, partner) = self.parties();
        let across = [Holder::Partner(payer, partner), Holder::Inflow(self.sender, self.to)];
        let own = [Holder::User(payer), Holder::Peer(peer), Holder::Queue(payer, self.to), self.flow()];
        own.into_iter().chain(across.into_iter().filter(move |_| payer != partner))
    }

    /// Whether the sender may be slowed for this reader's sake. Otherwise anybody could slow a system service, and one
    /// slow caller or monitor would hold up a service's other clients.
    fn owes_patience(self) -> bool {
        let is_senior = self.sender != Some(0) && self.recipient.is_some_and(|uid| uid < FIRST_REGULAR_UID);
        !matches!(self.cause, Cause::Due(_)) && (self.sender == self.recipient || is_senior)
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Charge {
    /// It ends when so many bytes have ever left the queue.
    end: u64,
    route: Route,
    amount: Backlog,
}

#[derive(Default)]
struct Queue {
    charges: VecDeque<Charge>,
    /// How much had left at the last look, and when that last grew.
    written: Option<u64>,
    moved: Option<Instant>,
}

#[derive(Default)]
struct Held(FxHashMap<Holder, Backlog>);

impl Held {
    fn by(&self, holder: Holder) -> Backlog {
        self.0.get(&holder).copied().unwrap_or_default()
    }

    fn change(&mut self, holder: Holder, amount: Backlog, operation: fn(usize, usize) -> usize) {
        let held = self.0.entry(holder).or_default();
        *held = combine(*held, amount, operation);
        if *held == Backlog::default() {
            self.0.remove(&holder);
        }
    }

    fn refund(&mut self, charge: &Charge) {
        charge.route.holders().for_each(|holder| self.change(holder, charge.amount, usize::saturating_sub));
    }
}

#[derive(Default)]
pub struct Ledger {
    pub quotas: Quotas,
    /// `max_outgoing_bytes` and `max_outgoing_unix_fds`.
    pub max_outgoing: Backlog,
    held: Held,
    /// Only those with a charge.
    queues: FxHashMap<PeerId, Queue>,
}

/// Its part of the [state](crate::state): all charges, each queue's in their order.
#[derive(Serialize, Deserialize)]
pub struct SavedLedger(Vec<Charge>);

impl Ledger {
    pub fn save(&self) -> SavedLedger {
        SavedLedger(self.queues.values().flat_map(|queue| &queue.charges).copied().collect())
    }

    pub fn restore(&mut self, SavedLedger(charges): SavedLedger) {
        for charge in charges {
            charge
                .route
                .holders()
                .for_each(|holder| self.held.change(holder, charge.amount, usize::saturating_add));
            self.queues.entry(charge.route.to).or_default().charges.push_back(charge);
        }
    }

    pub fn held(&self, holder: Holder) -> Backlog {
        self.held.by(holder)
    }

    pub fn holdings(&self) -> impl Iterator<Item = (Holder, Backlog)> {
        self.held.0.iter().map(|(&holder, &held)| (holder, held))
    }

    /// Checks that a message of `size` may join a queue that holds `backlog`.
    pub fn check(&self, route: Route, size: Backlog, backlog: Backlog) -> Result<(), Shortage> {
        // The message that the reader is taking does not count against the next, or a long one would shut its sender out.
        let front = self.queues.get(&route.to).and_then(|queue| queue.charges.front());
        let front =
            front.filter(|it| it.route.flow() == route.flow() && it.route.parties() == route.parties());
        let check = |amount: fn(Backlog) -> usize, resource, little, limit| {
            let ((_, payer, partner), held) = (route.parties(), |holder| amount(self.held(holder)));
            let room = self.quotas.room(payer, resource, held(Holder::User(payer)) + amount(cost(size)))?;
            let bytes = |size: Backlog| amount(Backlog { descriptors: 0, ..size });
            let leaving = front.map_or(0, |it| bytes(it.amount));
            let [flow, queue] =
                [route.flow(), Holder::Queue(payer, route.to)].map(|it| held(it).saturating_sub(leaving));
            let most = amount(self.max_outgoing);
            if flow < little {
                room.check(queue + bytes(size), "the destination's")?;
            } else if queue > flow && amount(backlog) > most - most / 8 {
                return Err(Shortage::Queue(limit, most));
            } else {
                room.unreserved().check(flow.saturating_mul(FLOW_WEIGHT), "this sender's")?;
                room.unreserved().check(queue, "the destination's")?;
            }
            if payer != partner {
                room.check(held(Holder::Partner(payer, partner)), "the other user's")?;
                let inflow = held(Holder::Inflow(route.sender, route.to));
                if route.sender != Some(0) && inflow > most.saturating_sub(amount(backlog)) {
                    return Err(Shortage::Queue(limit, most));
                }
            }
            Ok(())
        };
        if backlog.bytes + size.bytes > FREE_QUEUE {
            check(|it| it.bytes, Resource::Bytes, FREE_QUEUE, "max_outgoing_bytes")?;
        }
        if size.descriptors > 0 {
            check(|it| it.descriptors, Resource::Descriptors, 1, "max_outgoing_unix_fds")?;
        }
        Ok(())
    }

    /// Charges for the message that has just joined `outbox`.
    pub fn charge(&mut self, route: Route, size: Backlog, outbox: &Outbox) {
        let amount = cost(size);
        route.holders().for_each(|holder| self.held.change(holder, amount, usize::saturating_add));
        let end = outbox.written() + outbox.backlog().bytes as u64;
        let charges = &mut self.queues.entry(route.to).or_default().charges;
        match charges.back_mut() {
            // A flood of short messages makes few charges.
            Some(last) if last.route == route && last.amount.descriptors == 0 && last.amount.bytes < 4096 => {
                (last.end, last.amount) = (end, combine(last.amount, amount, usize::saturating_add));
            }
            _ => charges.push_back(Charge { end, route, amount }),
        }
    }

    /// Refunds what has left a peer's queue.
    pub fn release(&mut self, peer: PeerId, outbox: &Outbox) {
        let Some(queue) = self.queues.get_mut(&peer) else { return };
        // The first write only fills the socket.
        if queue.written.replace(outbox.written()).is_some_and(|earlier| earlier != outbox.written()) {
            queue.moved = Some(Instant::now());
        }
        let has_left = |charge: &mut Charge| outbox.is_empty() || charge.end <= outbox.written();
        while let Some(charge) = queue.charges.pop_front_if(has_left) {
            self.held.refund(&charge);
        }
        if queue.charges.is_empty() {
            self.queues.remove(&peer);
        }
    }

    /// Refunds all that was queued for a peer that has left.
    pub fn close(&mut self, peer: PeerId) {
        self.queues.remove(&peer).unwrap_or_default().charges.iter().for_each(|it| self.held.refund(it));
    }

    /// The route of the latest charge in a queue, if this peer sent it or made the driver send it.
    pub fn latest(&self, (from, sender): (PeerId, Uid), to: PeerId) -> Option<Route> {
        let route = self.queues.get(&to)?.charges.back()?.route;
        route.cause.source().is_none_or(|source| source == from).then_some(Route { sender, ..route })
    }

    /// How far a sender has outrun its reader, if it has: up to 1, well before its messages are refused.
    pub fn strain(&self, route: Route, now: Instant) -> Option<f64> {
        if !route.owes_patience() || now - self.queues.get(&route.to)?.moved? >= STALLED {
            return None;
        }
        let ((_, payer, _), held) = (route.parties(), self.held(route.flow()).bytes);
        let others = self.held(Holder::User(payer)).bytes.saturating_sub(held);
        let room = self.quotas.room(payer, Resource::Bytes, others).map_or(0, |room| room.unreserved().left);
        let of_queue = self.max_outgoing.bytes / if route.sender == route.recipient { 1 } else { 2 };
        let most = (room / (FLOW_WEIGHT + 1)).min(of_queue);
        let start = STRAIN_BYTES.min(most / 4);
        let beyond = held.checked_sub(start).filter(|&beyond| beyond > 0)?;
        Some((2.0 * beyond as f64 / (most - start).max(1) as f64).min(1.0))
    }

    /// Notes that a connection's unfinished message has gone from one size to another.
    pub fn resize_unfinished(&mut self, uid: Uid, from: usize, to: usize) {
        let bytes = |bytes| Backlog { bytes, descriptors: 0 };
        self.held.change(Holder::Unfinished(uid), bytes(to), usize::saturating_add);
        self.held.change(Holder::Unfinished(uid), bytes(from), usize::saturating_sub);
    }

    /// Checks that a connection may keep the unfinished message that it has.
    pub fn check_unfinished(&self, uid: Uid, bytes: usize) -> Result<(), Excess> {
        let total = self.held(Holder::Unfinished(uid)).bytes;
        self.quotas.room(uid, Resource::UnfinishedBytes, total)?.check(bytes, "this connection's")
    }
}
