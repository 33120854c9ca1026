//! Network interfaces and their addresses, and making and deleting ifb devices.

use super::netlink::{Netlink, Refusal, find, nest, text};
use anyhow::{Context, Result};
use netlink_packet_core::{DefaultNla, Emitable, NLM_F_CREATE, NLM_F_EXCL, parse_ip, parse_u32};
use netlink_packet_route::RouteNetlinkMessage::{DelLink, GetAddress, GetLink, NewLink, SetLink};
use netlink_packet_route::address::{AddressHeader, AddressMessage};
use netlink_packet_route::link::{
    InfoKind, LinkAttribute, LinkFlags, LinkHeader, LinkInfo, LinkLayerType, LinkMessage,
};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};
use std::net::IpAddr;

const IFLA_IFNAME: u16 = 3;
const IFLA_MTU: u16 = 4;
const IFLA_LINKINFO: u16 = 18;
const IFLA_INFO_KIND: u16 = 1;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Link {
    pub index: u32,
    pub name: String,
    /// Such as `veth`. Hardware has none.
    pub kind: String,
    pub mtu: u32,
    pub is_up: bool,
    /// Its packets begin with an Ethernet header.
    pub is_ethernet: bool,
}

impl Link {
    fn parse(payload: &[u8]) -> Option<Self> {
        let header = LinkHeader::parse(payload).ok()?;
        let attributes = payload.get(header.buffer_len()..)?;
        Some(Self {
            index: header.index,
            name: text(attributes, IFLA_IFNAME)?,
            kind: find(attributes, IFLA_LINKINFO)
                .and_then(|info| text(&info, IFLA_INFO_KIND))
                .unwrap_or_default(),
            mtu: parse_u32(&find(attributes, IFLA_MTU)?).ok()?,
            is_up: header.flags.contains(LinkFlags::Up),
            is_ethernet: matches!(header.link_layer_type, LinkLayerType::Ether | LinkLayerType::Loopback),
        })
    }
}

fn message(index: u32, attributes: Vec<LinkAttribute>) -> LinkMessage {
    let mut message = LinkMessage::default();
    (message.header.index, message.attributes) = (index, attributes);
    message
}

pub fn all(netlink: &Netlink) -> Result<Vec<Link>, Refusal> {
    Ok(netlink.dump(&GetLink(LinkMessage::default()))?.iter().filter_map(|one| Link::parse(one)).collect())
}

/// The name may be one of the link's alternative ones.
pub fn named(netlink: &Netlink, name: &str) -> Result<Option<Link>, Refusal> {
    match netlink.request(GetLink(message(0, vec![LinkAttribute::IfName(name.into())])), 0) {
        Err(refusal) if refusal.errno == Errno::NODEV => Ok(None),
        answer => Ok(answer?.first().and_then(|one| Link::parse(one))),
    }
}

/// Makes one, and leaves it down.
pub fn add_ifb(netlink: &Netlink, name: &str) -> Result<u32> {
    let attributes = vec![
        LinkAttribute::IfName(name.into()),
        LinkAttribute::TxQueueLen(1000),
        LinkAttribute::LinkInfo(vec![LinkInfo::Kind(InfoKind::Ifb)]),
    ];
    netlink
        .request(NewLink(message(0, attributes)), NLM_F_CREATE | NLM_F_EXCL)
        .context("cannot make an ifb device, which takes CONFIG_IFB")?;
    Ok(named(netlink, name)?.context("the ifb device vanished")?.index)
}

/// Brings a device of ours up, without the link-local address and the route that IPv6 would give it.
pub fn raise(netlink: &Netlink, index: u32) -> Result<(), Refusal> {
    const IFLA_AF_SPEC: u16 = 26;
    const AF_INET6: u16 = 10;
    const IFLA_INET6_ADDR_GEN_MODE: u16 = 8;
    const NONE: u8 = 1;
    let mode = nest(IFLA_AF_SPEC, nest(AF_INET6, DefaultNla::new(IFLA_INET6_ADDR_GEN_MODE, vec![NONE])));
    // A kernel without IPv6 refuses.
    let _ = netlink.request(SetLink(message(index, vec![LinkAttribute::Other(mode)])), 0);
    let mut up = message(index, Vec::new());
    (up.header.flags, up.header.change_mask) = (LinkFlags::Up, LinkFlags::Up);
    netlink.request(SetLink(up), 0).map(drop)
}

pub fn delete(netlink: &Netlink, index: u32) -> Result<(), Refusal> {
    match netlink.request(DelLink(message(index, Vec::new())), 0) {
        Err(refusal) if refusal.errno != Errno::NODEV => Err(refusal),
        _ => Ok(()),
    }
}

/// All addresses of this machine, each with the length of its subnet's prefix.
pub fn addresses(netlink: &Netlink) -> Result<Vec<(IpAddr, u8)>, Refusal> {
    const IFA_ADDRESS: u16 = 1;
    const IFA_LOCAL: u16 = 2;
    let parse = |payload: &Vec<u8>| {
        let header = AddressHeader::parse(payload).ok()?;
        let attributes = payload.get(header.buffer_len()..)?;
        // On a point-to-point link, IFA_ADDRESS is the other end.
        let address = find(attributes, IFA_LOCAL).or_else(|| find(attributes, IFA_ADDRESS))?;
        Some((parse_ip(&address).ok()?, header.prefix_len))
    };
    Ok(netlink.dump(&GetAddress(AddressMessage::default()))?.iter().filter_map(parse).collect())
}
