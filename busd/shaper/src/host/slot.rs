//! One interface of the plan, present or not: bringing it in line, and reporting on it.

use super::Kernel;
use super::attachment::{Attachment, Role, Tools};
use super::filters::Qdiscs;
use super::links::Link;
use super::queues::Rates;
use super::streams::Streams;
use super::trouble::Trouble;
use crate::{ClassKind, FLOOR_RATE, Hook, Interface};
use anyhow::Result;
use busway_shared::traffic::maps::Class;

/// An interface that the plan names.
pub struct Slot {
    pub name: String,
    pub role: Role,
    pub background: Option<u64>,
    pub attachment: Option<Attachment>,
    pub trouble: Option<Trouble>,
}

impl Slot {
    /// Adds what is missing. An interface that cannot be shaped keeps its guard.
    pub fn attach(&mut self, link: Link, tools: &mut Tools, qdiscs: &Qdiscs, streams: &Streams) {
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
    pub fn limit(&mut self, tools: &mut Tools, streams: &Streams) {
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

    pub fn report(&self, tools: &Tools, streams: &Streams) -> Result<Interface> {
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
