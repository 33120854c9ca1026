//! Shapes the ingress of network interfaces so that streams do not stall, and guards the bus's `tcp:` listeners.
//!
//! Only the network helper, a process of its own, holds CAP_NET_ADMIN. The bus starts it as a [`Helper`] with the
//! administrator's [`Plan`], and steers it through a [`Handle`].

#![forbid(unsafe_code)]

mod control;
mod handle;
mod host;
mod plan;
/// For the fuzz targets. Not a stable interface.
#[doc(hidden)]
pub mod protocol;
mod service;
mod traffic;

pub use handle::{Error, Handle, Helper};
pub use host::{Process, be_helper};
pub use ipnet::IpNet;
pub use plan::{ConnectionRate, Guard, Plan};
pub use service::{Halt, Memory, ServiceThread};
pub use traffic::{
    Class, ClassKind, FLOOR_RATE, Flow, GuardCounts, Hook, Interface, LEASE, MAX_FLOWS, MAX_STREAMS,
    MIN_RATE, Programs, Protocol, Report, StreamId,
};
