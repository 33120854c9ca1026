//! What the helper is to keep in force, and bringing the host in line with it after each change on either side.

mod heritage;

pub use heritage::Heritage;

use super::Kernel;
use super::attachment::{Role, Tools};
use super::filters;
use super::guard::{self, Listeners};
use super::links::{self, Link};
use super::netlink::{Netlink, News};
use super::owner::{self, Owner};
use super::slot::Slot;
use super::streams::Streams;
use super::trouble::Trouble;
use crate::traffic::uptime;
use crate::{Flow, LEASE, MIN_RATE, Plan, Programs, Report, StreamId};
use anyhow::{Context, Result, ensure};
use busway_loader::traffic::{Traffic, Uses};
use busway_shared::traffic::maps::Setting;
use std::time::{Duration, Instant};

pub struct State {
    tools: Tools,
    slots: Vec<Slot>,
    streams: Streams,
    listeners: Option<Listeners>,
    owner: Owner,
}

impl State {
    /// Puts the plan in force.
    pub fn start(plan: &Plan, traffic: Traffic) -> Result<Self> {
        let mut state = Self::new(plan, traffic, Owner::claim()?)?;
        owner::sweep(&state.tools.netlink)?;
        state.follow(&News::default());
        for slot in state.slots.iter().filter(|slot| slot.attachment.is_none()) {
            tracing::warn!("there is no network interface {}; waiting for it to appear", slot.name);
        }
        Ok(state)
    }

    fn new(plan: &Plan, mut traffic: Traffic, owner: Owner) -> Result<Self> {
        let netlink = Netlink::open().context("cannot open rtnetlink")?;
        let listeners = plan.guard.as_ref().map(|guard| Listeners::new(guard, &mut traffic)).transpose()?;
        let slot = |(slot, name): (u32, &str)| {
            let is_among = |names: &[String]| names.iter().any(|one| one == name);
            let is_guarded = plan.guard.as_ref().is_some_and(|guard| is_among(&guard.interfaces));
            let role = Role { slot, is_shaped: is_among(&plan.shape), is_guarded };
            Slot { name: name.into(), role, background: None, attachment: None, trouble: None }
        };
        Ok(Self {
            tools: Tools { netlink, traffic, token: owner.token, may_use_xdp: !plan.without_xdp },
            slots: (0..).zip(plan.interfaces()).map(slot).collect(),
            streams: Streams::default(),
            listeners,
            owner,
        })
    }

    pub fn port(&self) -> u32 {
        self.tools.netlink.port()
    }

    /// How soon [`Self::follow`] is to be called even without news.
    pub fn until_retry(&self) -> Option<Duration> {
        let first = self.slots.iter().filter_map(|slot| slot.trouble.as_ref()?.retry).min()?;
        Some(first.saturating_duration_since(Instant::now()))
    }

    /// Looks at the host afresh.
    pub fn follow(&mut self, news: &News) {
        self.slots.iter_mut().filter_map(|slot| slot.trouble.as_mut()).for_each(Trouble::end_pause_if_over);
        for attachment in self.slots.iter_mut().filter_map(|slot| slot.attachment.as_mut()) {
            let index = attachment.link.index;
            attachment.has_own_qdisc &= !news.stripped.contains(&index) && !news.vanished.contains(&index);
        }
        if let Some(listeners) = &mut self.listeners
            && let Err(error) = listeners.follow(&self.tools.netlink, &mut self.tools.traffic)
        {
            tracing::error!("the guard does not know all of this machine's addresses: {error:#}");
        }
        if let Err(error) = self.follow_links(&news.vanished) {
            tracing::error!("cannot look at the network interfaces: {error:#}");
        }
    }

    /// A link that has `vanished` may be back under the same index, without our programs.
    fn follow_links(&mut self, vanished: &[u32]) -> Result<()> {
        let mut present: Vec<Option<Link>> = Vec::new();
        for slot in &self.slots {
            let link = links::named(&self.tools.netlink, &slot.name)?;
            // Of two names for one link, the first counts.
            present.push(link.filter(|link| present.iter().flatten().all(|other| other.index != link.index)));
        }
        // All leave before any arrives, since two links may have swapped their names.
        for (slot, link) in self.slots.iter_mut().zip(&present) {
            let index = link.as_ref().map(|link| link.index).filter(|index| !vanished.contains(index));
            if let Some(attachment) = slot.attachment.take_if(|one| Some(one.link.index) != index) {
                attachment.remove(&mut self.tools);
                slot.trouble = None;
                tracing::info!("the network interface {} is gone; waiting for it to return", slot.name);
            }
        }
        let qdiscs = filters::qdiscs(&self.tools.netlink)?;
        for (slot, link) in self.slots.iter_mut().zip(present) {
            link.into_iter().for_each(|link| slot.attach(link, &mut self.tools, &qdiscs, &self.streams));
        }
        Ok(())
    }

    /// Lets the kernel go on limiting for another [`LEASE`], if there is a stream.
    pub fn renew(&mut self) -> Result<()> {
        let mut deadline = 0;
        if !self.streams.all.is_empty() {
            deadline = u64::try_from((uptime() + LEASE).as_nanos())?;
            for attachment in self.slots.iter_mut().filter_map(|slot| slot.attachment.as_mut()) {
                // It fails if the link has just vanished, of which news will come.
                let _ = attachment.give_way(&mut self.tools);
            }
        }
        self.tools.traffic.set(Setting::Deadline, deadline).kernel()
    }

    pub fn set_stream(&mut self, id: StreamId, flows: &[Flow], rate: Option<u64>) -> Result<()> {
        ensure!(
            self.slots.iter().any(|slot| slot.role.is_shaped),
            "no interface is shaped; pass --shape=IFACE"
        );
        let bytes = |class, slot: &Slot| self.tools.traffic.bytes(slot.role.slot, class).kernel();
        self.streams
            .set(id, flows, rate, |class| self.slots.iter().map(|slot| bytes(class, slot)).collect())?;
        self.apply()
    }

    pub fn remove_stream(&mut self, id: StreamId) -> Result<()> {
        self.streams.all.remove(&id);
        if self.streams.all.is_empty() {
            self.slots.iter_mut().for_each(|slot| slot.background = None);
        }
        self.apply()
    }

    pub fn set_background(&mut self, name: &str, rate: Option<u64>) -> Result<()> {
        let slot = self.slots.iter_mut().find(|slot| slot.name == name && slot.role.is_shaped);
        let slot = slot.with_context(|| format!("{name:?} is not among the shaped interfaces"))?;
        ensure!(
            rate.is_none() || !self.streams.all.is_empty(),
            "without a stream the background has no limit"
        );
        slot.background = rate.map(|rate| rate.max(MIN_RATE));
        slot.limit(&mut self.tools, &self.streams);
        Ok(())
    }

    fn apply(&mut self) -> Result<()> {
        self.streams.publish(&mut self.tools.traffic)?;
        self.slots.iter_mut().for_each(|slot| slot.limit(&mut self.tools, &self.streams));
        Ok(())
    }

    pub fn report(&self) -> Result<Report> {
        Ok(Report {
            interfaces: self
                .slots
                .iter()
                .map(|slot| slot.report(&self.tools, &self.streams))
                .collect::<Result<_>>()?,
            guard: self.listeners.as_ref().map(|_| guard::counts(&self.tools.traffic)).transpose()?,
        })
    }

    pub fn programs(&self) -> Result<Programs> {
        let mut uses = Uses::default();
        self.slots.iter().filter_map(|slot| slot.attachment.as_ref()).for_each(|one| one.describe(&mut uses));
        let inventory = self.tools.traffic.inventory(&uses).kernel()?;
        Ok((inventory.programs, inventory.maps))
    }
}

impl Drop for State {
    fn drop(&mut self) {
        self.slots
            .iter_mut()
            .filter_map(|slot| slot.attachment.take())
            .for_each(|one| one.remove(&mut self.tools));
    }
}
