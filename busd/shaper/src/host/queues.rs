//! The ifb device of a shaped interface: an htb qdisc, and under each of its classes a short queue.
//!
//! No class has a parent. One would run into debt whenever the floor used its guarantee above the background's rate,
//! and the background would pay that off long after its rate had risen.

use super::filters::{Qdiscs, TCA_OPTIONS, message};
use super::links::{self, Link};
use super::netlink::{Netlink, find};
use anyhow::{Context, Result};
use busway_shared::traffic::maps::Class;
use netlink_packet_core::{DefaultNla, Emitable, NLM_F_CREATE, NLM_F_EXCL, NLM_F_REPLACE};
use netlink_packet_route::RouteNetlinkMessage::{
    DelTrafficClass, GetTrafficClass, NewQueueDiscipline, NewTrafficClass,
};
use netlink_packet_route::tc::{TcAttribute, TcHandle, TcHeader, TcOption, TcStats};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

const ROOT: TcHandle = TcHandle { major: Class::MAJOR, minor: 0 };
/// The handle of a class's queue is this plus the class's number.
const QUEUES: u16 = 0x1000;

/// A queue holds this much time at its class's rate: TCP learns of a lower rate only once the queue is full.
const QUEUE_MILLIS: u64 = 150;
/// Several TCP connections need room for some packets each, but not at the price of any delay. These are the packets
/// and the most seconds. What the background's queue drops has used the link in vain, so it is long.
const BACKGROUND_ROOM: (u64, u64) = (128, 6);
const OTHER_ROOM: (u64, u64) = (32, 1);
const MIN_QUEUE_PACKETS: u64 = 6;
const MAX_QUEUE_BYTES: u32 = 16 << 20;
const ETHERNET_HEADER: u64 = 14;

/// The rate of each class that is to exist, if it has one.
pub type Rates = BTreeMap<Class, Option<u64>>;

#[derive(Clone, Serialize, Deserialize)]
pub struct Queues {
    pub name: String,
    pub index: u32,
    /// What the kernel has been told, by the number of the class.
    rates: BTreeMap<u16, Option<u64>>,
    mtu: u32,
}

impl Queues {
    pub fn create(netlink: &Netlink, name: String) -> Result<Self> {
        const TCA_HTB_INIT: u16 = 2;
        let index = links::add_ifb(netlink, &name)?;
        // The version and the usual divisor for quanta. With no default class, a stray packet is not limited.
        let root = message(index, TcHandle::ROOT, ROOT, htb(TCA_HTB_INIT, &[3, 10, 0, 0, 0]));
        let ready = netlink
            .request(NewQueueDiscipline(root), NLM_F_CREATE | NLM_F_EXCL)
            .context("cannot add an htb qdisc, which takes CONFIG_NET_SCH_HTB")
            .and_then(|_| links::raise(netlink, index).context("cannot bring the ifb device up"));
        if ready.is_err() {
            let _ = links::delete(netlink, index);
        }
        ready.map(|()| Self { name, index, rates: BTreeMap::new(), mtu: 0 })
    }

    /// Whether nobody has deleted or stopped the device, or replaced its qdisc.
    pub fn is_intact(&self, netlink: &Netlink, qdiscs: &Qdiscs) -> Result<bool> {
        let is_ours = |link: Link| link.index == self.index && link.is_up;
        Ok(links::named(netlink, &self.name)?.is_some_and(is_ours) && qdiscs.has(self.index, ROOT))
    }

    /// Makes, changes and deletes classes, where they differ from `wanted`. `mtu` is the shaped interface's.
    pub fn set(&mut self, netlink: &Netlink, wanted: &Rates, mtu: u32) -> Result<()> {
        for (&class, &rate) in wanted {
            if self.rates.get(&class.0) != Some(&rate) || mtu != self.mtu {
                self.set_class(netlink, class, rate.unwrap_or(u64::MAX), mtu)?;
                self.rates.insert(class.0, rate);
            }
        }
        self.mtu = mtu;
        for (class, _) in self.rates.extract_if(.., |class, _| !wanted.contains_key(&Class(*class))) {
            let request = message(self.index, ROOT, handle(Class(class)), Vec::new());
            netlink.request(DelTrafficClass(request), 0).context("cannot delete a class")?;
        }
        Ok(())
    }

    fn set_class(&self, netlink: &Netlink, class: Class, rate: u64, mtu: u32) -> Result<()> {
        const TCA_HTB_PARMS: u16 = 1;
        /// Saying that the link is Ethernet spares the kernel a table of rates.
        const ETHERNET: u32 = u32::from_ne_bytes([0, 1, 0, 0]);
        const TICK_NANOS: u64 = 64;
        const MIN_BURST_NANOS: u64 = 5_000_000;
        let narrow = |number| u32::try_from(number).unwrap_or(u32::MAX);
        let (rate, packet) = (narrow(rate).max(1), u64::from(mtu) + ETHERNET_HEADER);
        let burst = narrow((packet * 1_000_000_000 / u64::from(rate)).max(MIN_BURST_NANOS) / TICK_NANOS);
        // `struct tc_htb_opt`: the rate and the ceiling, a burst for each, the quantum, the level and the priority.
        let parameters = [ETHERNET, 0, rate, ETHERNET, 0, rate, burst, burst, narrow(packet), 0, 0];
        let request = message(self.index, ROOT, handle(class), htb(TCA_HTB_PARMS, &parameters));
        netlink.request(NewTrafficClass(request), NLM_F_CREATE).context("cannot set a class's rate")?;

        let (packets, seconds) = if class == Class::BACKGROUND { BACKGROUND_ROOM } else { OTHER_ROOM };
        let room = (u64::from(rate) * seconds).clamp(MIN_QUEUE_PACKETS * packet, packets * packet);
        let limit = narrow((u64::from(rate) * QUEUE_MILLIS / 1000).max(room));
        let limit = DefaultNla::new(TCA_OPTIONS, limit.min(MAX_QUEUE_BYTES).to_ne_bytes().into());
        let attributes = vec![TcAttribute::Kind("bfifo".into()), TcAttribute::Other(limit)];
        let queue =
            message(self.index, handle(class), TcHandle { major: QUEUES + class.0, minor: 0 }, attributes);
        netlink
            .request(NewQueueDiscipline(queue), NLM_F_CREATE | NLM_F_REPLACE)
            .map(drop)
            .context("cannot set a class's queue, which takes CONFIG_NET_SCH_FIFO")
    }

    /// Each class, its rate and its counters.
    pub fn classes(&self, netlink: &Netlink) -> Result<Vec<(Class, Option<u64>, TcStats)>> {
        const TCA_STATS: u16 = 3;
        let parse = |payload: &Vec<u8>| {
            let header = TcHeader::parse(payload).ok()?;
            let stats = TcStats::parse(&find(payload.get(header.buffer_len()..)?, TCA_STATS)?).ok()?;
            let class = Class(header.handle.minor);
            Some((class, *self.rates.get(&class.0)?, stats))
        };
        let all = netlink.dump(&GetTrafficClass(message(self.index, ROOT, TcHandle::UNSPEC, Vec::new())))?;
        Ok(all.iter().filter_map(parse).collect())
    }
}

fn handle(class: Class) -> TcHandle {
    TcHandle { major: Class::MAJOR, minor: class.0 }
}

/// The crate has no types for htb's options, which are structures of 32-bit words.
fn htb(kind: u16, words: &[u32]) -> Vec<TcAttribute> {
    let option = DefaultNla::new(kind, words.iter().flat_map(|word| word.to_ne_bytes()).collect());
    vec![TcAttribute::Kind("htb".into()), TcAttribute::Options(vec![TcOption::Other(option)])]
}
