//! The guard's maps: who may connect, how often, and where the bus listens.

use super::netlink::Netlink;
use super::{Kernel, links};
use crate::{Guard, GuardCounts, IpNet};
use anyhow::Result;
use busway_loader::traffic::{Set, Traffic};
use busway_shared::traffic::maps::{PLACE_BITS, Place, Setting, Verdict, place};
use busway_shared::traffic::packet::Address;
use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

/// A place, and how many of its bits count.
type Member = (Place, u32);

pub struct Listeners {
    bound: Vec<SocketAddr>,
    /// What the kernel has been told.
    places: BTreeSet<Member>,
}

impl Listeners {
    /// [`Self::follow`] must follow.
    pub fn new(guard: &Guard, traffic: &mut Traffic) -> Result<Self> {
        let everybody =
            [Ipv4Addr::UNSPECIFIED.into(), Ipv6Addr::UNSPECIFIED.into()].map(|any| IpNet::new_assert(any, 0));
        for &prefix in if guard.allow.is_empty() { &everybody[..] } else { &guard.allow } {
            traffic.set_member(Set::Prefixes, member(0, prefix), true).kernel()?;
        }
        if let Some(rate) = guard.rate {
            let interval = 60_000_000_000 / u64::from(rate.per_minute.get());
            // The kernel adds to it, and must not overflow.
            let tolerance = interval.saturating_mul((rate.burst.get() - 1).into()).min(u64::MAX / 4);
            traffic.set(Setting::Tolerance, tolerance).kernel()?;
            traffic.set(Setting::Interval, interval).kernel()?;
            let mask = IpNet::new(Ipv6Addr::UNSPECIFIED.into(), rate.ipv6_prefix)?.netmask();
            let [a, b, c, d] = words(mask).map(u64::from);
            traffic.set(Setting::NetworkMask, a | b << 32).kernel()?;
            traffic.set(Setting::HostMask, c | d << 32).kernel()?;
        }
        Ok(Self { bound: guard.listeners.clone(), places: BTreeSet::new() })
    }

    /// A listener on a wildcard address is at each address that the machine has now. It is not at any other, since
    /// packets for the same port may be passing through to another machine.
    pub fn follow(&mut self, netlink: &Netlink, traffic: &mut Traffic) -> Result<()> {
        let own = |(address, bits): (IpAddr, u8)| match address {
            // All of loopback's subnet is this machine.
            IpAddr::V4(one) if one.is_loopback() => IpNet::new(address, bits).unwrap_or(address.into()),
            _ => address.into(),
        };
        let own: Vec<_> = links::addresses(netlink)?.into_iter().map(own).collect();
        let mut wanted = BTreeSet::new();
        for listener in &self.bound {
            let address = listener.ip().to_canonical();
            let mut nets = if address.is_unspecified() { own.clone() } else { vec![address.into()] };
            nets.retain(|net| net.addr().is_ipv4() == address.is_ipv4());
            wanted.extend(nets.into_iter().flat_map(|net| [member(listener.port(), net), member(0, net)]));
        }
        for one in &self.places ^ &wanted {
            let is_new = wanted.contains(&one);
            traffic.set_member(Set::Places, one, is_new).kernel()?;
            let _ = if is_new { self.places.insert(one) } else { self.places.remove(&one) };
        }
        Ok(())
    }
}

pub fn counts(traffic: &Traffic) -> Result<GuardCounts> {
    Ok(GuardCounts {
        admitted: traffic.verdicts(Verdict::Admitted).kernel()?,
        dropped_prefix: traffic.verdicts(Verdict::Prefix).kernel()?,
        dropped_rate: traffic.verdicts(Verdict::Rate).kernel()?,
        dropped_malformed: traffic.verdicts(Verdict::Malformed).kernel()?,
    })
}

/// Lets the counts go on from a predecessor's.
pub fn preset(traffic: &mut Traffic, counts: GuardCounts) -> Result<()> {
    let all = [
        (Verdict::Admitted, counts.admitted),
        (Verdict::Prefix, counts.dropped_prefix),
        (Verdict::Rate, counts.dropped_rate),
        (Verdict::Malformed, counts.dropped_malformed),
    ];
    all.into_iter().try_for_each(|(verdict, count)| traffic.preset_verdicts(verdict, count)).kernel()
}

/// An IPv4-mapped prefix stands for the IPv4 one.
fn member(port: u16, net: IpNet) -> Member {
    let (network, free_bits) = (net.network().to_canonical(), net.max_prefix_len() - net.prefix_len());
    (place(network.is_ipv6(), port, words(network)), PLACE_BITS - u32::from(free_bits))
}

pub fn words(address: IpAddr) -> Address {
    let octets = match address {
        IpAddr::V4(address) => address.to_ipv6_mapped().octets(),
        IpAddr::V6(address) => address.octets(),
    };
    std::array::from_fn(|index| u32::from_ne_bytes(octets.as_chunks().0[index]))
}
