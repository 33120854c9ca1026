//! What the helper is to keep in force, and bringing the host in line with it after each change on either side.

use super::Kernel;
use super::attachment::{Attachment, Role, Tools};
use super::filters::{self, Qdiscs};
use super::guard::{self, Listeners};
use super::links::{self, Link};
use super::netlink::{Netlink, News};
use super::owner::{self, Owner};
use super::queues::Rates;
use super::streams::Streams;
use super::trouble::Trouble;
use crate::{
    ClassKind, FLOOR_RATE, Flow, Hook, Interface, LEASE, MIN_RATE, Plan, Programs, Report, StreamId,
};
use anyhow::{Context, Result, ensure};
use busway_loader::traffic::{Traffic, Uses};
use busway_shared::traffic::maps::{Class, Setting};
use rustix::time::{ClockId, clock_gettime};
use std::time::{Duration, Instant};

/// An interface that the plan names.
struct Slot {
    name: String,
    role: Role,
    background: Option<u64>,
    attachment: Option<Attachment>,
    trouble: Option<Trouble>,
}

pub struct State {
    tools: Tools,
    slots: Vec<Slot>,
    streams: Streams,
    listeners: Option<Listeners>,
    _owner: Owner,
}

impl State {
    pub fn new(plan: &Plan, mut traffic: Traffic) -> Result<Self> {
        let netlink = Netlink::open().context("cannot open rtnetlink")?;
        owner::sweep(&netlink)?;
        let owner = Owner::claim()?;
        let listeners = plan.guard.as_ref().map(|guard| Listeners::new(guard, &mut traffic)).transpose()?;
        let slot = |(slot, name): (u32, &str)| {
            let is_among = |names: &[String]| names.iter().any(|one| one == name);
            let is_guarded = plan.guard.as_ref().is_some_and(|guard| is_among(&guard.interfaces));
            let role = Role { slot, is_shaped: is_among(&plan.shape), is_guarded };
            Slot { name: name.into(), role, background: None, attachment: None, trouble: None }
        };
        let mut state = Self {
            tools: Tools { netlink, traffic, token: owner.token, may_use_xdp: !plan.without_xdp },
            slots: (0..).zip(plan.interfaces()).map(slot).collect(),
            streams: Streams::default(),
            listeners,
            _owner: owner,
        };
        state.follow(&News::default());
        for slot in state.slots.iter().filter(|slot| slot.attachment.is_none()) {
            tracing::warn!("there is no network interface {}; waiting for it to appear", slot.name);
        }
        Ok(state)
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
            deadline =
                u64::try_from((Duration::try_from(clock_gettime(ClockId::Monotonic))? + LEASE).as_nanos())?;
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

impl Slot {
    /// Adds what is missing. An interface that cannot be shaped keeps its guard.
    fn attach(&mut self, link: Link, tools: &mut Tools, qdiscs: &Qdiscs, streams: &Streams) {
        let (is_new, rates) = (self.attachment.is_none(), self.rates(streams));
        let may_try = self.trouble.as_ref().is_none_or(|trouble| !trouble.forbids_a_try(&link));
        let attachment = self.attachment.get_or_insert_with(|| Attachment::new(link.clone(), self.role));
        attachment.link = link;
        if !may_try && !attachment.is_armed() {
            return;
        }
        let mut outcome = attachment.arm(tools);
        if self.role.is_shaped && may_try {
            outcome = outcome
                .and_then(|()| attachment.divert(tools, qdiscs))
                .and_then(|()| attachment.limit(tools, &rates, self.background.is_some()));
        }
        let hook = if attachment.uses_xdp() { "XDP" } else { "tc" };
        if let Err(error) = outcome {
            self.fail(tools, &error);
        } else if may_try && (self.trouble.take().is_some() || is_new) {
            let verbs = self.verbs(self.role.is_guarded);
            tracing::info!("ready to {verbs} {}, where {hook} sees packets first", self.name);
        }
    }

    /// A failure is the interface's and not the request's: the others are still served.
    fn limit(&mut self, tools: &mut Tools, streams: &Streams) {
        let rates = self.rates(streams);
        if let Some(attachment) = &mut self.attachment
            && let Err(error) = attachment.limit(tools, &rates, self.background.is_some())
        {
            self.fail(tools, &error);
        }
    }

    fn rates(&self, streams: &Streams) -> Rates {
        let mut rates = Rates::from([(Class::STREAMS, None), (Class::BACKGROUND, self.background)]);
        rates.extend(Class::FLOOR.map(|class| (class, self.background.map(|rate| rate.max(FLOOR_RATE)))));
        rates.extend(streams.all.values().filter(|one| one.rate.is_some()).map(|one| (one.class, one.rate)));
        rates
    }

    /// Stops shaping for now, and says why unless that was the last thing said.
    fn fail(&mut self, tools: &Tools, error: &anyhow::Error) {
        let Some(attachment) = &mut self.attachment else { return };
        let _ = attachment.undivert(tools);
        let is_unguarded = self.role.is_guarded && !attachment.is_armed();
        let trouble = Trouble::new(format!("{error:#}"), attachment.link.clone(), self.trouble.as_ref());
        if self.trouble.as_ref().is_none_or(|earlier| earlier.why != trouble.why) {
            tracing::error!("cannot {} {}: {}", self.verbs(is_unguarded), self.name, trouble.why);
        }
        self.trouble = Some(trouble);
    }

    fn verbs(&self, with_guard: bool) -> &'static str {
        match (self.role.is_shaped, with_guard) {
            (true, true) => "shape and guard",
            (true, false) => "shape",
            (false, _) => "guard",
        }
    }

    fn report(&self, tools: &Tools, streams: &Streams) -> Result<Interface> {
        let bytes = |class| tools.traffic.bytes(self.role.slot, class).kernel();
        let attachment = self.attachment.as_ref().filter(|one| one.is_armed());
        let queues = attachment.and_then(|one| one.queues.as_ref());
        let mut interface = Interface {
            name: self.name.clone(),
            is_shaped: self.role.is_shaped,
            is_guarded: self.role.is_guarded,
            hook: attachment.map(|one| if one.uses_xdp() { Hook::Xdp } else { Hook::Tc }),
            problem: self.trouble.as_ref().map(|trouble| trouble.why.clone()),
            ifb: queues.map(|queues| queues.name.clone()),
            background_rate: self.background,
            floor_bytes: Class::FLOOR.into_iter().map(bytes).sum::<Result<_>>()?,
            background_bytes: bytes(Class::BACKGROUND)?,
            ..Interface::default()
        };
        for (&id, stream) in streams.all.iter().filter(|_| self.role.is_shaped) {
            let inherited = stream.inherited_bytes[self.role.slot as usize];
            interface.stream_bytes.insert(id, bytes(stream.class)?.wrapping_sub(inherited));
        }
        for (class, rate, stats) in
            queues.map(|queues| queues.classes(&tools.netlink)).transpose()?.unwrap_or_default()
        {
            interface.classes.extend(kind(class, streams).map(|kind| crate::Class {
                kind,
                rate,
                sent_bytes: stats.bytes,
                dropped_packets: stats.drops.into(),
                queued_bytes: stats.backlog.into(),
            }));
        }
        interface.classes.sort_by_key(|class| class.kind);
        Ok(interface)
    }
}

fn kind(class: Class, streams: &Streams) -> Option<ClassKind> {
    Some(match class {
        Class::STREAMS => ClassKind::Streams,
        Class::BACKGROUND => ClassKind::Background,
        Class::CONTROL => ClassKind::Control,
        Class::SSH => ClassKind::Ssh,
        Class::ACKS => ClassKind::Acks,
        _ => ClassKind::Stream(*streams.all.iter().find(|(_, stream)| stream.class == class)?.0),
    })
}
