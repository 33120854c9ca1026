//! The lanes' part of the [state](crate::state).
//!
//! The successor has maps of its own, so nothing here depends on their layout. The calls in reply slots are saved with
//! the core's, and the daemon carries their replies.

use super::multicast::Beginning;
use super::{Lanes, Settled};
use anyhow::{Result, ensure};
use busway_core::PeerId;
use busway_core::saved::{Fd, Keep, Kept};
use busway_shared::lane::{Atomic, Decline, LANES, LaneId};
use serde::{Deserialize, Serialize};
use std::os::fd::AsFd;

#[derive(Serialize, Deserialize)]
pub struct SavedLanes {
    /// By lane, each with what the router has carried for all its tenants.
    lanes: Vec<(Option<SavedTenant>, u64)>,
    /// By slot.
    taps: Vec<Option<Fd>>,
    declines: Vec<(String, u64)>,
    /// The multicasts, their deliveries and repairs, the calls to pools, and the closed taps' losses.
    totals: [u64; 5],
}

#[derive(Serialize, Deserialize)]
struct SavedTenant {
    peer: PeerId,
    uid: u32,
    socket: Option<Fd>,
    window: u16,
    unread: u64,
    carried_before: u64,
    dispatched: u64,
    barred: bool,
    leaving: bool,
    repeat: Option<Beginning>,
}

impl Lanes {
    /// Lets no new flight begin, and returns whether all others have ended. One that has yet to check the generation
    /// can only back out.
    pub fn ground(&mut self) -> bool {
        self.is_grounded = true;
        self.begin_change();
        let lanes: Vec<_> = self.tenants().map(|(lane, _)| lane).collect();
        lanes.into_iter().filter(|&lane| self.settle(lane) != Settled::Yes).count() == 0
    }

    pub fn unground(&mut self) {
        self.is_grounded = false;
    }

    /// The lanes whose peers have left, and that are yet to be freed. Each with whether it is evicted.
    pub fn abandoned(&self, is_connected: impl Fn(PeerId) -> bool) -> Vec<(LaneId, bool)> {
        let abandoned = self.tenants().filter(|(_, tenant)| !is_connected(tenant.peer));
        abandoned.map(|(lane, tenant)| (lane, tenant.socket.is_none())).collect()
    }

    pub fn save(&self, keep: &mut Keep) -> SavedLanes {
        let control = self.kernel.control();
        let lanes = (0..).map(LaneId).zip(&self.tenants).map(|(lane, tenant)| {
            let cell = self.cell(lane);
            let (unread, window) = cell.window();
            let tenant = tenant.as_ref().map(|tenant| SavedTenant {
                peer: tenant.peer,
                uid: tenant.uid,
                socket: tenant.socket.as_ref().map(|socket| keep.fd(socket)),
                window: window.try_into().unwrap_or(u16::MAX),
                unread,
                carried_before: tenant.carried_before,
                dispatched: cell.dispatched.load(),
                barred: tenant.barred,
                leaving: tenant.leaving,
                repeat: tenant.repeat,
            });
            (tenant, cell.carried.load())
        });
        SavedLanes {
            lanes: lanes.collect(),
            taps: self.taps.descriptors().map(|ring| ring.map(|ring| keep.fd(ring))).collect(),
            declines: Decline::ALL.map(|(reason, name)| (name.into(), control.declines(reason))).into(),
            totals: [
                control.multicast.broadcasts.load(),
                control.multicast.deliveries.load(),
                self.repairs.count,
                control.dispatched.load(),
                self.taps.lost_before,
            ],
        }
    }

    /// Every lane is then held, and may not send.
    pub fn restore(&mut self, saved: SavedLanes, kept: &mut Kept) -> Result<()> {
        ensure!(saved.lanes.len() <= LANES, "the state has more lanes than this busd");
        self.tenants.resize_with(saved.lanes.len(), || None);
        for (lane, (tenant, carried)) in (0..).map(LaneId).zip(saved.lanes) {
            self.cell(lane).carried.store(carried);
            match tenant {
                Some(tenant) => self.restore_tenant(lane, tenant, kept)?,
                None => self.vacant.push(lane),
            }
        }
        for (slot, ring) in saved.taps.into_iter().enumerate() {
            if let Some(ring) = ring
                && let Err(error) = self.adopt_tap(slot, kept.fd(ring)?)
            {
                tracing::warn!("a tap gets no further message: {error}");
            }
        }
        let control = self.kernel.control();
        for (name, count) in saved.declines {
            let known = Decline::ALL.into_iter().filter(|(_, known)| *known == name);
            known.for_each(|(reason, _)| control.set_declines(reason, count));
        }
        let [broadcasts, deliveries, repairs, dispatched, lost] = saved.totals;
        control.multicast.broadcasts.store(broadcasts);
        control.multicast.deliveries.store(deliveries);
        control.dispatched.store(dispatched);
        (self.repairs.count, self.taps.lost_before) = (repairs, lost);
        Ok(())
    }

    fn restore_tenant(&mut self, lane: LaneId, saved: SavedTenant, kept: &mut Kept) -> Result<()> {
        let SavedTenant { peer, uid, window, carried_before, barred, leaving, repeat, .. } = saved;
        let socket = saved.socket.map(|socket| kept.fd(socket)).transpose()?;
        let identity = self.admit(lane, peer, window)?;
        // Without its storage the router declines all that it sends, and it still receives.
        if let Some(Err(error)) = socket.as_ref().map(|socket| self.kernel.identify(socket.as_fd(), identity))
        {
            tracing::warn!("a peer sends through the daemon from now on: {error}");
        }
        self.cell(lane).charge(saved.unread, 0);
        self.cell(lane).dispatched.store(saved.dispatched);
        self.quota.charge(uid, lane, window);
        self.tenants[lane.0 as usize] = Some(super::Tenant {
            peer,
            uid,
            socket,
            pending: (0, 0),
            carried_before,
            barred,
            leaving,
            overdue: false,
            repeat,
        });
        Ok(())
    }
}
