//! What one helper leaves to the next: all that is on the host, and what its maps hold beyond the plan.
//!
//! The next may be of a later version, which must still read this.

use super::State;
use crate::host::attachment::{Attachment, Bequest};
use crate::host::owner::{Owner, Token};
use crate::host::streams::Stream;
use crate::host::{Kernel, guard};
use crate::traffic::uptime;
use crate::{Flow, Plan, Report, StreamId};
use anyhow::{Context, Result};
use busway_loader::traffic::Traffic;
use busway_shared::traffic::maps::{Class, Place};
use serde::{Deserialize, Serialize};
use std::os::fd::OwnedFd;

#[derive(Serialize, Deserialize)]
pub struct Heritage {
    token: u32,
    /// The position of the token's socket among the descriptors.
    owner: usize,
    /// In the order of the plan's interfaces.
    attachments: Vec<Option<Bequest>>,
    /// Each with its class, flows and rate.
    streams: Vec<(StreamId, u16, Vec<Flow>, Option<u64>)>,
    /// Those that have used some of their burst.
    sources: Vec<(Place, u64)>,
    /// The limits and the counters.
    report: Report,
}

impl State {
    pub fn bequeath(&self, descriptors: &mut Vec<OwnedFd>) -> Result<Heritage> {
        let mut sources = self.tools.traffic.sources().kernel()?;
        let now = uptime().as_nanos();
        sources.retain(|&(_, paid_until)| u128::from(paid_until) > now);
        descriptors.push(self.owner.socket.try_clone()?.into());
        let owner = descriptors.len() - 1;
        let attachments = self
            .slots
            .iter()
            .map(|slot| slot.attachment.as_ref().map(|one| one.bequeath(descriptors)).transpose());
        let streams =
            self.streams.all.iter().map(|(&id, one)| (id, one.class.0, one.flows.clone(), one.rate));
        Ok(Heritage {
            token: self.owner.token.0,
            owner,
            attachments: attachments.collect::<Result<_, _>>()?,
            streams: streams.collect(),
            sources,
            report: self.report()?,
        })
    }

    /// Fills the maps. The host is not touched, even after an error, and [`Self::retarget`] must follow.
    pub fn inherit(
        plan: &Plan,
        traffic: Traffic,
        heritage: Heritage,
        descriptors: &[OwnedFd],
    ) -> Result<Self> {
        let socket = descriptors.get(heritage.owner).context("a descriptor is missing")?.try_clone()?.into();
        let mut state = Self::new(plan, traffic, Owner { token: Token(heritage.token), socket })?;
        let traffic = &mut state.tools.traffic;
        if let Some(listeners) = &mut state.listeners {
            listeners.follow(&state.tools.netlink, traffic)?;
        }
        guard::preset(traffic, heritage.report.guard.unwrap_or_default())?;
        for (source, paid_until) in heritage.sources {
            traffic.set_source(source, paid_until).kernel()?;
        }
        for (id, class, flows, rate) in heritage.streams {
            state
                .streams
                .all
                .insert(id, Stream::new(Class(class), &flows, rate, vec![0; state.slots.len()])?);
        }
        state.streams.publish(traffic)?;
        for (slot, earlier) in state.slots.iter_mut().zip(&heritage.report.interfaces) {
            slot.background = earlier.background_rate;
            let streams = state
                .streams
                .all
                .iter()
                .filter_map(|(id, one)| Some((one.class, *earlier.stream_bytes.get(id)?)));
            let others =
                [(Class::BACKGROUND, earlier.background_bytes), (Class::CONTROL, earlier.floor_bytes)];
            for (class, bytes) in streams.chain(others) {
                traffic.preset_bytes(slot.role.slot, class, bytes).kernel()?;
            }
        }
        state.renew()?;

        let attachments = state.slots.iter().zip(heritage.attachments).map(|(slot, bequest)| {
            bequest.map(|one| Attachment::inherit(one, slot.role, descriptors)).transpose()
        });
        let attachments: Vec<_> = attachments.collect::<Result<_, _>>()?;
        state.slots.iter_mut().zip(attachments).for_each(|(slot, attachment)| slot.attachment = attachment);
        Ok(state)
    }

    /// Lets all hooks run this process's programs. Every interface is tried, whatever becomes of the others.
    pub fn retarget(&mut self) -> Result<()> {
        let mut outcome = Ok(());
        for slot in &self.slots {
            let Some(attachment) = &slot.attachment else { continue };
            let step = attachment.retarget(&mut self.tools, slot.background.is_some());
            outcome =
                outcome.and(step.with_context(|| format!("cannot change the programs on {}", slot.name)));
        }
        outcome
    }

    /// Leaves what is on the host to the successor.
    pub fn abandon(&mut self) {
        self.slots.iter_mut().for_each(|slot| slot.attachment = None);
    }
}
