//! What the network helper is told and what it reports. Rates are in bytes a second, and all bytes include the
//! packets' headers.

use busway_shared::traffic::maps;
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

/// The most streams, of all clients together.
pub const MAX_STREAMS: usize = maps::MAX_STREAMS;

/// The most flows of one stream.
pub const MAX_FLOWS: usize = maps::MAX_FLOWS_OF_A_STREAM;

/// No limit is set lower than this.
pub const MIN_RATE: u64 = 5_000;

/// Each of the floor's classes has the background's rate, and at least this.
pub const FLOOR_RATE: u64 = 16_000;

/// The kernel stops limiting when the helper has had no request for this long, and resumes at the next.
pub const LEASE: Duration = Duration::from_secs(4);

/// The clock of the kernel's programs.
pub(crate) fn uptime() -> Duration {
    Duration::try_from(clock_gettime(ClockId::Monotonic)).unwrap_or_default()
}

/// The caller chooses it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct StreamId(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Protocol {
    Tcp,
    Udp,
}

/// The arriving packets of a stream. No address, an unspecified one and port 0 match any. An IPv4-mapped address
/// is the IPv4 one. A packet belongs to the most specific flow that matches it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Flow {
    pub protocol: Protocol,
    /// The application's own end.
    pub local: Option<IpAddr>,
    pub local_port: u16,
    pub remote: Option<IpAddr>,
    pub remote_port: u16,
}

impl Flow {
    pub(crate) fn is_of_one_family(&self) -> bool {
        let [local, remote] = [self.local, self.remote].map(|end| end.and_then(specified));
        local.zip(remote).is_none_or(|(local, remote)| local.is_ipv4() == remote.is_ipv4())
    }
}

/// The address as packets have it, unless it stands for any.
pub(crate) fn specified(address: IpAddr) -> Option<IpAddr> {
    Some(address.to_canonical()).filter(|address| !address.is_unspecified())
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Report {
    /// All that the plan names, present or not, by name.
    pub interfaces: Vec<Interface>,
    pub guard: Option<GuardCounts>,
}

/// Its counters only grow, also over an absence, but for those of its `classes`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Interface {
    pub name: String,
    pub is_shaped: bool,
    pub is_guarded: bool,
    /// Where its packets are counted and guarded. None while it is absent, or cannot have either.
    pub hook: Option<Hook>,
    /// Why it is not shaped, or not even guarded, although it exists.
    pub problem: Option<String>,
    /// The name of its ifb device.
    pub ifb: Option<String>,
    /// The background's limit.
    pub background_rate: Option<u64>,
    /// What has arrived, before any limit: for each stream since it was first set, for the floor's classes, and
    /// for all else.
    pub stream_bytes: BTreeMap<StreamId, u64>,
    pub floor_bytes: u64,
    pub background_bytes: u64,
    /// The classes on the ifb device. They see packets only while there is a limit.
    pub classes: Vec<Class>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Hook {
    /// In the driver.
    Xdp,
    Tc,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Class {
    pub kind: ClassKind,
    pub rate: Option<u64>,
    pub sent_bytes: u64,
    pub dropped_packets: u64,
    pub queued_bytes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum ClassKind {
    /// All streams that have no rate of their own.
    Streams,
    /// One that has.
    Stream(StreamId),
    Background,
    /// The floor: DNS, DHCP, ICMP, and what is not IP, such as ARP.
    Control,
    /// The floor: TCP port 22.
    Ssh,
    /// The floor: TCP segments without data, on which uploads and new connections depend.
    Acks,
}

/// Packets for the listeners, on all guarded interfaces.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct GuardCounts {
    /// Requests for a connection that passed.
    pub admitted: u64,
    /// Dropped: the source is in none of the prefixes.
    pub dropped_prefix: u64,
    /// Dropped: the source asked for connections too often.
    pub dropped_rate: u64,
    /// Dropped: fragments or extension headers hide the TCP header.
    pub dropped_malformed: u64,
}

/// The loaded programs and their maps, in the shape of `GetPrograms`: each program's name, id, type and where it is
/// attached, and each map's name, id, type, entries in use, capacity and memory.
pub type Programs = (Vec<(String, u32, String, String)>, Vec<(String, u32, String, i64, u32, u64)>);
