//! What the administrator asked for. The network helper is told once, before the bus reads any client, and no
//! later request can widen it.

use busway_shared::traffic::maps::{MAX_INTERFACES, MAX_PREFIXES};
use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use std::net::SocketAddr;
use std::num::NonZeroU32;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Plan {
    /// The interfaces to shape. They need not exist yet.
    pub shape: Vec<String>,
    pub guard: Option<Guard>,
    /// Leaves the interfaces' XDP hooks free for others: tc counts and guards.
    pub without_xdp: bool,
}

/// Who may reach the bus's `tcp:` listeners.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Guard {
    /// Where to enforce it. They need not exist yet.
    pub interfaces: Vec<String>,
    /// The sources that may connect. With none, any may.
    pub allow: Vec<IpNet>,
    pub rate: Option<ConnectionRate>,
    /// As they are bound. The bus's start-up fills them in.
    pub listeners: Vec<SocketAddr>,
}

/// How many new connections one source may make.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ConnectionRate {
    pub per_minute: NonZeroU32,
    /// How many may come at once after a pause.
    pub burst: NonZeroU32,
    /// IPv6 addresses that agree in this many bits are one source.
    pub ipv6_prefix: u8,
}

impl Plan {
    /// Whether it needs no network helper.
    pub fn is_empty(&self) -> bool {
        self.shape.is_empty() && self.guard.is_none()
    }

    /// Says what is wrong with it, as far as that can be known without the kernel.
    pub fn check(&self) -> Result<(), String> {
        let names = self.interfaces();
        if let Some(name) = names.iter().find(|name| !is_interface_name(name)) {
            return Err(format!(
                "{name:?} cannot name an interface: a name has 1 to 15 bytes, and no space, '/' or ':'"
            ));
        }
        if names.len() > MAX_INTERFACES {
            return Err(format!("{} interfaces are named; the limit is {MAX_INTERFACES}", names.len()));
        }
        match &self.guard {
            Some(guard) if guard.interfaces.is_empty() => {
                Err("the guard has no interface; name those on which clients arrive".into())
            }
            Some(guard) if guard.allow.len() > MAX_PREFIXES => {
                Err(format!("the guard has {} prefixes; the limit is {MAX_PREFIXES}", guard.allow.len()))
            }
            _ => Ok(()),
        }
    }

    /// Each interface that it names, once.
    pub(crate) fn interfaces(&self) -> Vec<&str> {
        let guarded = self.guard.iter().flat_map(|guard| &guard.interfaces);
        let mut names: Vec<_> = self.shape.iter().chain(guarded).map(String::as_str).collect();
        names.sort_unstable();
        names.dedup();
        names
    }
}

/// The kernel's rule.
fn is_interface_name(name: &str) -> bool {
    let is_odd = |c: char| c.is_whitespace() || c.is_control() || matches!(c, '/' | ':');
    (1..16).contains(&name.len()) && !matches!(name, "." | "..") && !name.contains(is_odd)
}
