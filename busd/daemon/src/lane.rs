//! The daemon's side of the inline lane: who is on it, and their holds and turns.
//!
//! A peer is held from the moment that something is queued for it until its queue is empty.

mod delivery;
mod foresight;
mod inspect;
mod multicast;
mod permits;
mod quota;
mod refusal;
mod saved;
mod settle;
mod tables;
mod taps;
mod watchers;

pub use quota::Quota;
pub use refusal::{Refusal, Refusals};
pub use saved::SavedLanes;
pub use settle::Settled;

use crate::sys;
use busway_core::{PeerId, Status};
use busway_loader::{Kernel, Probed};
use busway_shared::index;
use busway_shared::lane::maps::Identity;
use busway_shared::lane::{Atomic, Cell, Decline, LaneId, SLOTS};
use multicast::{Beginning, Repairs};
use permits::Permits;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;
use tables::Tables;
use taps::Taps;
use watchers::Newcomer;

/// How long the daemon waits for a flight. A redirect takes microseconds, unless its sender is kept from running.
pub const HOLD_DEADLINE: Duration = Duration::from_secs(2);

/// The peer that a lane is given to, from the hand-over until its socket has left the map.
struct Tenant {
    peer: PeerId,
    uid: u32,
    /// The bus's duplicate of the client's socket, so that it cannot leave the map during a redirect.
    socket: Option<OwnedFd>,
    /// How many of its calls the core tracks, and their highest serial.
    pending: (usize, u32),
    /// What its cell had counted for earlier tenants.
    carried_before: u64,
    /// It may no longer send inline.
    barred: bool,
    /// It is held for good.
    leaving: bool,
    /// A mark on it has outlasted the deadline.
    overdue: bool,
    /// The multicast of its own that the daemon finished, until its next message.
    repeat: Option<Beginning>,
}

pub struct Lanes {
    kernel: Kernel,
    tables: Tables,
    permits: Permits,
    newcomers: Vec<Newcomer>,
    repairs: Repairs,
    pub taps: Taps,
    quota: Quota,
    /// By lane, up to the highest that was ever given.
    tenants: Vec<Option<Tenant>>,
    vacant: Vec<LaneId>,
    max_replies: usize,
    /// The tables stay in change, so that the router declines everything.
    is_grounded: bool,
}

impl Lanes {
    pub fn new(kernel: Kernel, quota: Quota, hash_seed: u64) -> Self {
        kernel.control().seed.store(hash_seed);
        kernel.control().peer_interface.store(index::hash(hash_seed, b"org.freedesktop.DBus.Peer"));
        Self {
            kernel,
            tables: Tables::default(),
            permits: Permits::default(),
            newcomers: Vec::new(),
            repairs: Repairs::default(),
            taps: Taps::default(),
            quota,
            tenants: Vec::new(),
            vacant: Vec::new(),
            max_replies: 0,
            is_grounded: false,
        }
    }

    pub fn set_max_message(&self, len: usize) {
        self.kernel.control().max_message.store(len as u64);
    }

    pub fn quota(&self) -> &Quota {
        &self.quota
    }

    /// Lanes that have been granted keep their windows.
    pub fn set_quotas(&mut self, quotas: busway_core::Quotas) {
        self.quota.quotas = quotas;
    }

    /// Why this user may have no lane now.
    pub fn refusal(&mut self, uid: u32) -> Option<Refusal> {
        self.quota.refusal(uid)
    }

    /// Has the log tell if the kernel is short of TCP memory.
    pub fn notice_pressure(&mut self) {
        self.quota.is_tcp_under_pressure();
    }

    /// Whether this user may have a lane at all.
    pub fn admits(&self, uid: u32) -> bool {
        self.quota.admits(uid)
    }

    /// Puts a socket on a lane, held and unable to send. Returns `None` if the user may have no lane now.
    pub fn grant(&mut self, peer: PeerId, uid: u32, socket: OwnedFd) -> io::Result<Option<LaneId>> {
        let Some(window) = self.quota.next_window(uid) else { return Ok(None) };
        if self.vacant.is_empty() {
            self.vacant.push(LaneId(self.tenants.len().try_into().map_err(io::Error::other)?));
            self.tenants.push(None);
        }
        let Some(&lane) = self.vacant.last() else { return Ok(None) };
        let identity = self.admit(lane, peer, window)?;
        self.kernel.attach(socket.as_fd(), identity)?;

        self.vacant.pop();
        self.quota.charge(uid, lane, window);
        let tenant = Tenant {
            peer,
            uid,
            socket: Some(socket),
            pending: (0, 0),
            carried_before: self.cell(lane).carried.load(),
            barred: false,
            leaving: false,
            overdue: false,
            repeat: None,
        };
        self.tenants[lane.0 as usize] = Some(tenant);
        Ok(Some(lane))
    }

    /// Prepares a lane's cell for a peer, and returns what its socket's storage must hold.
    fn admit(&mut self, lane: LaneId, peer: PeerId, window: u16) -> io::Result<Identity> {
        let epoch = self.cell(lane).admit(window);
        self.set_pending(lane, 0, 0);
        // Never 0, which is what an honest client's trailer holds.
        let nonce = u64::from_ne_bytes(sys::random()?).max(1);
        Ok(Identity { peer: peer.0.get(), epoch, nonce, lane, reserved: 0 })
    }

    /// The socket to hand to the client.
    pub fn socket(&self, lane: LaneId) -> Option<&OwnedFd> {
        self.tenant(lane)?.socket.as_ref()
    }

    pub fn cell(&self, lane: LaneId) -> &Cell {
        self.kernel.cell(lane)
    }

    /// Lets the peer send inline once it has written exactly this much to its unix socket.
    pub fn set_turn(&self, lane: LaneId, consumed: u64) {
        if self.tenant(lane).is_some_and(|tenant| !tenant.barred && tenant.repeat.is_none()) {
            self.cell(lane).set_turn(consumed);
        }
    }

    /// Keeps the router from repeating a serial that the core tracks for this caller, and from passing its limit.
    fn set_pending(&mut self, lane: LaneId, count: usize, highest_serial: u32) {
        self.cell(lane).set_floor(if count + SLOTS > self.max_replies { u32::MAX } else { highest_serial });
        if let Some(tenant) = self.tenant_mut(lane) {
            tenant.pending = (count, highest_serial);
        }
    }

    fn set_max_replies(&mut self, max_replies: usize) {
        self.max_replies = max_replies;
        let pending: Vec<_> = self.tenants().map(|(lane, tenant)| (lane, tenant.pending)).collect();
        for (lane, (count, highest_serial)) in pending {
            self.set_pending(lane, count, highest_serial);
        }
    }

    /// Stops all new redirects from and to a peer.
    pub fn close(&mut self, lane: LaneId) {
        self.bar(lane);
        self.cell(lane).hold();
        if let Some(tenant) = self.tenant_mut(lane) {
            tenant.leaving = true;
        }
    }

    /// Frees the reply slots that wait for a closed peer, and returns each one's caller and serial.
    ///
    /// Until the peer is `evicted`, a call to it that is in flight may yet fail and come to the daemon, which would
    /// answer it again. Such a caller's slots stay.
    pub fn take_owed(&self, lane: LaneId, evicted: bool) -> Vec<(PeerId, u32)> {
        let (callee, mut owed) = (self.cell(lane), Vec::new());
        for (caller, tenant) in self.tenants().take_while(|_| callee.owes_replies()) {
            let caller = self.cell(caller);
            if !evicted && caller.flight().is_some_and(|flight| flight.recipient() == lane) {
                continue;
            }
            let serials = caller.pending().map(|(serial, _)| serial);
            owed.extend(
                serials
                    .filter(|&serial| caller.take(serial, (lane, callee)))
                    .map(|serial| (tenant.peer, serial)),
            );
        }
        owed.sort_unstable_by(|one, other| other.cmp(one));
        owed
    }

    /// Frees the reply slots of a closed peer's own calls.
    pub fn forget_calls(&self, lane: LaneId) {
        let caller = self.cell(lane);
        for (serial, callee) in caller.pending() {
            caller.take(serial, (callee, self.cell(callee)));
        }
    }

    /// Cuts a closed peer's socket off from its cell, unless a redirect from or to it is under way.
    pub fn evict(&mut self, lane: LaneId) -> bool {
        let cell = self.cell(lane);
        if !(cell.is_idle() && cell.evict()) {
            return false;
        }
        self.forget_calls(lane);
        if let Some(tenant) = self.tenant_mut(lane) {
            tenant.socket = None;
        }
        true
    }

    /// Frees an evicted peer's lane. That destroys what its client has not read, so it waits unless `overdue`.
    pub fn vacate(&mut self, lane: LaneId, overdue: bool) -> bool {
        if !overdue
            && !matches!(self.kernel.probe(lane), Probed::Absent | Probed::Present { drained: true, .. })
        {
            return false;
        }
        self.kernel.detach(lane);
        if let Some(tenant) = self.tenants[lane.0 as usize].take() {
            self.quota.refund(tenant.uid, lane);
            self.vacant.push(lane);
        }
        true
    }

    pub fn doorbell(&self) -> BorrowedFd<'_> {
        self.kernel.doorbell()
    }

    pub fn silence_doorbell(&mut self) {
        self.kernel.silence_doorbell();
    }

    /// The lane's part of the bus's status.
    pub fn status(&self) -> Status {
        let lanes = (0..).map(LaneId).take(self.tenants.len());
        let present = self.tenants().filter(|(_, tenant)| !tenant.leaving).count();
        Status {
            kernel_messages: lanes.map(|lane| self.cell(lane).carried.load()).sum(),
            declines: Decline::ALL
                .map(|(reason, name)| (name, self.kernel.control().declines(reason)))
                .into(),
            inline_peers: present.try_into().unwrap_or(u32::MAX),
            taps: self.taps.status(),
            multicast: self.multicast_status(),
            dispatched: self.kernel.control().dispatched.load(),
            ..Status::default()
        }
    }

    fn bar(&mut self, lane: LaneId) {
        self.cell(lane).close();
        if let Some(tenant) = self.tenant_mut(lane) {
            tenant.barred = true;
        }
    }

    fn tenant(&self, lane: LaneId) -> Option<&Tenant> {
        self.tenants.get(lane.0 as usize)?.as_ref()
    }

    fn tenant_mut(&mut self, lane: LaneId) -> Option<&mut Tenant> {
        self.tenants.get_mut(lane.0 as usize)?.as_mut()
    }

    fn tenants(&self) -> impl Iterator<Item = (LaneId, &Tenant)> {
        (0..).zip(&self.tenants).filter_map(|(lane, tenant)| Some((LaneId(lane), tenant.as_ref()?)))
    }
}
