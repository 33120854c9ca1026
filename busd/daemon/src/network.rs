//! Starting the network helper, which shapes ingress and guards the `tcp:` listeners.
//!
//! It is apart from the helper that loads the router: it stays in the machine's own network namespace, and is wanted
//! with `--accel=off` too. The bus serves whatever becomes of it.

mod process;
mod running;

pub use process::serve;
pub use running::{Network, Saved};

use crate::listen::Listener;
use crate::privileges::Ids;
use crate::state::Origin;
use anyhow::{Result, anyhow};
use busway_config::Own;
use busway_shaper::{ConnectionRate, Guard, Helper, Plan};
use std::net::{Ipv4Addr, SocketAddr};
use std::num::NonZeroU32;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

const SECONDS_PER_MINUTE: NonZeroU32 = NonZeroU32::new(60).unwrap();
const IPV6_PREFIX: u8 = 64;

/// How long the helper may take over an answer. The first one holds up the bus's start.
const PATIENCE: Duration = Duration::from_secs(60);

/// Refuses what the helper would, so that a bus does not start unguarded for a fault in its configuration.
pub fn check(own: &Own) -> Result<()> {
    plan(own, &[]).check().map_err(|why| anyhow!(why))
}

/// Starts it if anything is asked of it. If that fails, it says why in the log. `passed` are the service manager's
/// sockets.
pub fn start(
    own: &Own,
    listeners: &[Listener],
    passed: &[RawFd],
    user: Option<&Ids>,
    origin: &Origin,
) -> Option<Network> {
    let mut plan = plan(own, listeners);
    if plan.guard.take_if(|guard| guard.listeners.is_empty()).is_some() {
        tracing::warn!("[guard] has nothing to guard: the bus has no tcp: listener");
    }
    if plan.is_empty() {
        return None;
    }
    let mut command = Command::new("/proc/self/exe");
    command.arg0("busd").args(process::arguments(origin.sinks, &origin.installed));
    command.args(user.map(|user| format!("--helper-user={user}")));
    let helper = Helper::start(command, &plan, PATIENCE)
        .inspect_err(|why| tracing::error!("nothing is shaped or guarded: {why}"))
        .ok()?;
    if plan.guard.is_some() {
        let is_our_tcp = |one: &&Listener| !places(one).is_empty() && !passed.contains(&one.as_raw_fd());
        listeners.iter().filter(is_our_tcp).for_each(close_unjudged);
    }
    Some(Network::new(helper))
}

/// Closes the connections that came before the guard, with whatever they have sent. The bus has told nobody yet that
/// it is ready. On a socket of the service manager's, by contrast, clients are meant to wait for it.
fn close_unjudged(listener: &Listener) {
    /// Above any usual backlog. Later arrivals must not keep the bus here.
    const MOST: usize = 65_536;
    std::iter::from_fn(|| rustix::net::accept(listener).ok()).take(MOST).for_each(drop);
}

fn plan(own: &Own, listeners: &[Listener]) -> Plan {
    let guard = own.guard.as_ref().map(|settings| Guard {
        interfaces: settings.interfaces.clone(),
        allow: settings.allow.clone().unwrap_or_default(),
        rate: settings.rate.map(|rate| ConnectionRate {
            per_minute: rate.saturating_mul(SECONDS_PER_MINUTE),
            burst: settings.burst.unwrap_or(rate),
            ipv6_prefix: settings.ipv6_prefix.unwrap_or(IPV6_PREFIX),
        }),
        listeners: listeners.iter().flat_map(places).collect(),
    });
    Plan { shape: own.shape.clone(), guard, without_xdp: own.xdp == Some(false) }
}

/// Where a TCP listener is bound. One from the service manager may take both families.
fn places(listener: &Listener) -> Vec<SocketAddr> {
    let bound =
        rustix::net::getsockname(&listener.socket).ok().and_then(|name| SocketAddr::try_from(name).ok());
    let takes_both = |bound: &SocketAddr| {
        bound.ip().is_unspecified() && rustix::net::sockopt::ipv6_v6only(&listener.socket) == Ok(false)
    };
    let other = bound.filter(takes_both).map(|bound| (Ipv4Addr::UNSPECIFIED, bound.port()).into());
    bound.into_iter().chain(other).collect()
}
