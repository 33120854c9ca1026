//! All that is ours on one interface.
//!
//! A packet that comes back from the ifb device skips the interface's ingress. So the redirect must be the last
//! thing there, or other people's filters would not see the packet. A link needs no qdisc and leaves that place free
//! for others, but runs before all filters: it is used only while the interface has no ingress qdisc.

use super::Kernel;
use super::filters::{self, Priority, Qdiscs, Wanted};
use super::links::{self, Link};
use super::netlink::Netlink;
use super::owner::Token;
use super::queues::{Queues, Rates};
use anyhow::Result;
use busway_loader::traffic::{Attached, Traffic, Uses};
use busway_shared::traffic::maps::{Interface, Stage};
use serde::{Deserialize, Serialize};
use std::io;
use std::os::fd::OwnedFd;

/// What attaching takes.
pub struct Tools {
    pub netlink: Netlink,
    pub traffic: Traffic,
    pub token: Token,
    pub may_use_xdp: bool,
}

/// What the plan asks of an interface.
#[derive(Clone, Copy, Debug)]
pub struct Role {
    pub slot: u32,
    pub is_shaped: bool,
    pub is_guarded: bool,
}

#[derive(Serialize, Deserialize)]
enum Hook<L = Attached> {
    None,
    Xdp(L),
    Link(L),
    Filter,
}

impl<L> Hook<L> {
    fn convert<M>(&self, convert: impl FnOnce(&L) -> io::Result<M>) -> io::Result<Hook<M>> {
        Ok(match self {
            Self::None => Hook::None,
            Self::Xdp(link) => Hook::Xdp(convert(link)?),
            Self::Link(link) => Hook::Link(convert(link)?),
            Self::Filter => Hook::Filter,
        })
    }
}

/// An attachment, as a successor gets it. A link is a position among the descriptors that come with it.
#[derive(Serialize, Deserialize)]
pub struct Bequest {
    link: Link,
    queues: Option<Queues>,
    has_own_qdisc: bool,
    arrival: Hook<usize>,
    redirect: Hook<usize>,
}

/// It must be given to [`Attachment::remove`].
pub struct Attachment {
    pub link: Link,
    pub queues: Option<Queues>,
    /// A helper made the interface's ingress qdisc.
    pub has_own_qdisc: bool,
    role: Role,
    /// Guards and counts. There is one, so nothing is counted twice.
    arrival: Hook,
    redirect: Hook,
}

impl Attachment {
    pub fn new(link: Link, role: Role) -> Self {
        Self { link, queues: None, has_own_qdisc: false, role, arrival: Hook::None, redirect: Hook::None }
    }

    pub fn bequeath(&self, descriptors: &mut Vec<OwnedFd>) -> io::Result<Bequest> {
        let mut pass = |link: &Attached| {
            descriptors.push(link.0.try_clone()?);
            Ok(descriptors.len() - 1)
        };
        Ok(Bequest {
            link: self.link.clone(),
            queues: self.queues.clone(),
            has_own_qdisc: self.has_own_qdisc,
            arrival: self.arrival.convert(&mut pass)?,
            redirect: self.redirect.convert(&mut pass)?,
        })
    }

    /// It still runs the predecessor's programs.
    pub fn inherit(bequest: Bequest, role: Role, descriptors: &[OwnedFd]) -> io::Result<Self> {
        let take =
            |&at: &usize| descriptors.get(at).ok_or(io::ErrorKind::NotFound)?.try_clone().map(Attached);
        let Bequest { link, queues, has_own_qdisc, arrival, redirect } = bequest;
        Ok(Self {
            link,
            queues,
            has_own_qdisc,
            role,
            arrival: arrival.convert(take)?,
            redirect: redirect.convert(take)?,
        })
    }

    /// Lets each hook run this process's program, from one packet to the next.
    pub fn retarget(&self, tools: &mut Tools, is_limited: bool) -> Result<()> {
        self.publish(tools, is_limited)?;
        for (hook, stage) in [(&self.arrival, Stage::Arrival), (&self.redirect, Stage::Select)] {
            match hook {
                Hook::None => {}
                Hook::Xdp(link) => tools.traffic.retarget_xdp(link).kernel()?,
                Hook::Link(link) => tools.traffic.retarget_tc(link, stage).kernel()?,
                Hook::Filter => {
                    filters::retarget(&tools.netlink, self.link.index, &self.wanted(tools, stage)?)?
                }
            }
        }
        Ok(())
    }

    pub fn uses_xdp(&self) -> bool {
        matches!(self.arrival, Hook::Xdp(_))
    }

    /// Whether [`Self::arm`] has got as far as the guard.
    pub fn is_armed(&self) -> bool {
        !matches!(self.arrival, Hook::None)
    }

    /// Puts the guard and the counting in place, or back. They do not depend on the ifb device.
    pub fn arm(&mut self, tools: &mut Tools) -> Result<()> {
        if !self.is_armed() {
            self.publish(tools, false)?;
            // A bond runs an XDP program on its members, under their indices.
            let fits = tools.may_use_xdp && self.link.is_ethernet && self.link.kind != "bond";
            self.arrival = fits
                .then(|| tools.traffic.attach_xdp(self.link.index).ok())
                .flatten()
                .map(Hook::Xdp)
                .or_else(|| self.tc_link(tools, Stage::Arrival))
                .unwrap_or(Hook::Filter);
        }
        if matches!(self.arrival, Hook::Filter) {
            self.filter(tools, Stage::Arrival).inspect_err(|_| self.arrival = Hook::None)?;
        }
        Ok(())
    }

    /// Puts the ifb device and the redirect in place, or back. [`Self::limit`] must follow.
    pub fn divert(&mut self, tools: &mut Tools, qdiscs: &Qdiscs) -> Result<()> {
        if self.queues.as_ref().map(|queues| queues.is_intact(&tools.netlink, qdiscs)).transpose()?
            != Some(true)
        {
            self.undivert(tools)?;
            self.queues =
                Some(Queues::create(&tools.netlink, format!("{}-{}", tools.token, self.role.slot))?);
            self.publish(tools, false)?;
        }
        if self.link.is_ethernet && !qdiscs.has_ingress(self.link.index) {
            if !matches!(self.redirect, Hook::Link(_)) {
                self.redirect = self.tc_link(tools, Stage::Select).unwrap_or(Hook::Filter);
            }
            if matches!(self.redirect, Hook::Link(_)) {
                return Ok(());
            }
        }
        self.filter(tools, Stage::Select)?;
        self.redirect = Hook::Filter;
        Ok(())
    }

    /// Moves the redirect behind programs that others have linked since. The kernel gives no news of those.
    pub fn give_way(&mut self, tools: &mut Tools) -> Result<()> {
        if matches!(self.redirect, Hook::Link(_))
            && !tools.traffic.redirects_last(self.link.index).kernel()?
        {
            // An interface takes a program only once.
            self.redirect = Hook::None;
            self.redirect = Hook::Link(tools.traffic.attach_tc(self.link.index, Stage::Select).kernel()?);
        }
        Ok(())
    }

    pub fn limit(&mut self, tools: &mut Tools, rates: &Rates, is_limited: bool) -> Result<()> {
        let Some(queues) = &mut self.queues else { return Ok(()) };
        queues.set(&tools.netlink, rates, self.link.mtu)?;
        self.publish(tools, is_limited)
    }

    /// Takes off the redirect, and only then the device that it leads to.
    pub fn undivert(&mut self, tools: &Tools) -> Result<()> {
        self.redirect = Hook::None;
        let unhooked = self.unfilter(tools, Stage::Select);
        let deleted = self.queues.take().map_or(Ok(()), |queues| links::delete(&tools.netlink, queues.index));
        unhooked.and(deleted.map_err(Into::into))
    }

    /// Every step is tried, whatever becomes of the others.
    pub fn remove(mut self, tools: &mut Tools) {
        let steps = [
            tools.traffic.set_interface(self.link.index, None).kernel(),
            self.undivert(tools),
            self.unfilter(tools, Stage::Arrival),
        ];
        for error in steps.into_iter().filter_map(Result::err) {
            tracing::warn!("cannot clean up on {}: {error:#}", self.link.name);
        }
    }

    pub fn describe(&self, uses: &mut Uses) {
        let note = |names: Option<&mut Vec<_>>| {
            names.into_iter().for_each(|names| names.push(self.link.name.clone()))
        };
        note(match self.arrival {
            Hook::None => None,
            Hook::Xdp(_) => Some(&mut uses.xdp),
            Hook::Link(_) => Some(&mut uses.arrival_link),
            Hook::Filter => Some(&mut uses.arrival_filter),
        });
        note(match self.redirect {
            Hook::None | Hook::Xdp(_) => None,
            Hook::Link(_) => Some(&mut uses.redirect_link),
            Hook::Filter => Some(&mut uses.redirect_filter),
        });
    }

    fn publish(&self, tools: &mut Tools, is_limited: bool) -> Result<()> {
        let flags = [
            (self.link.is_ethernet, Interface::ETHERNET),
            (self.role.is_shaped, Interface::SHAPED),
            (self.role.is_guarded, Interface::GUARDED),
            (is_limited, Interface::LIMITED),
        ];
        let interface = Interface {
            slot: self.role.slot,
            flags: flags.into_iter().filter_map(|(holds, flag)| holds.then_some(flag)).sum(),
            ifb: self.queues.as_ref().map_or(0, |queues| queues.index),
        };
        tools.traffic.set_interface(self.link.index, Some(interface)).kernel()
    }

    fn tc_link(&self, tools: &mut Tools, stage: Stage) -> Option<Hook> {
        tools.traffic.attach_tc(self.link.index, stage).ok().map(Hook::Link)
    }

    fn filter(&mut self, tools: &Tools, stage: Stage) -> Result<()> {
        self.has_own_qdisc = filters::ensure(&tools.netlink, self.link.index, &self.wanted(tools, stage)?)?;
        Ok(())
    }

    fn wanted<'a>(&self, tools: &'a Tools, stage: Stage) -> Result<Wanted<'a>> {
        Ok(Wanted {
            token: tools.token,
            stage,
            program: tools.traffic.filter_program(stage).kernel()?,
            ifb: self.queues.as_ref().map(|queues| queues.index).filter(|_| stage == Stage::Select),
            // Counting alone is no reason to take a priority that others are likely to want.
            priority: match stage {
                Stage::Arrival if self.role.is_guarded => Priority::Lowest,
                Stage::Arrival => Priority::AtMost(u16::MAX - 0xff),
                Stage::Select => Priority::AtMost(u16::MAX),
            },
            has_own_qdisc: self.has_own_qdisc,
        })
    }

    fn unfilter(&mut self, tools: &Tools, stage: Stage) -> Result<()> {
        let is_ours = |token, its_stage| token == tools.token && its_stage == stage;
        self.has_own_qdisc = filters::remove(&tools.netlink, self.link.index, self.has_own_qdisc, is_ours)?;
        Ok(())
    }
}
