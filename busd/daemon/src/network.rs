//! Starting the network helper, which shapes ingress and guards the `tcp:` listeners, and being it.
//!
//! It is apart from the helper that loads the router: it stays in the machine's own network namespace, keeps
//! CAP_NET_ADMIN, and is wanted with `--accel=off` too. The bus serves whatever becomes of it.

use crate::listen::Listener;
use crate::log::Sinks;
use crate::privileges::{self, Ids};
use anyhow::Result;
use busway_config::Own;
use busway_shaper::{ConnectionRate, Guard, Helper, Plan};
use rustix::process::{DumpableBehavior, set_dumpable_behavior};
use std::net::{Ipv4Addr, SocketAddr};
use std::num::NonZeroU32;
use std::os::unix::process::CommandExt;
use std::process::Command;

const SECONDS_PER_MINUTE: NonZeroU32 = NonZeroU32::new(60).unwrap();

/// Starts it if anything is asked of it. If that fails, it says why in the log.
pub fn start(own: &Own, listeners: &[Listener], user: Option<&Ids>, sinks: Sinks) -> Option<Helper> {
    let guard = own.guard.as_ref().and_then(|settings| guard(settings, listeners));
    let plan = Plan { shape: own.shape.clone(), guard, without_xdp: own.xdp == Some(false) };
    if plan.is_empty() {
        return None;
    }
    let mut command = Command::new("/proc/self/exe");
    command.arg0("busd").arg("--network-helper").args(user.map(|user| format!("--helper-user={user}")));
    command.arg(match sinks {
        Sinks::Stderr => "--nosyslog",
        Sinks::System => "--syslog-only",
        Sinks::Both => "--syslog",
    });
    Helper::start(command, &plan)
        .inspect_err(|why| tracing::error!("nothing is shaped or guarded: {why}"))
        .ok()
}

fn guard(settings: &busway_config::Guard, listeners: &[Listener]) -> Option<Guard> {
    let listeners: Vec<_> = listeners.iter().flat_map(places).collect();
    if listeners.is_empty() {
        tracing::warn!("[guard] has nothing to guard: the bus has no tcp: listener");
        return None;
    }
    let rate = settings.rate.map(|rate| ConnectionRate {
        per_minute: rate.saturating_mul(SECONDS_PER_MINUTE),
        burst: settings.burst.unwrap_or(rate),
    });
    let allow = settings.allow.clone().unwrap_or_default();
    Some(Guard { interfaces: settings.interfaces.clone(), allow, rate, listeners })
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

pub fn serve(user: Option<&Ids>) -> Result<()> {
    let _ = rustix::thread::set_name(c"busd-network");
    busway_shaper::be_helper(|kept| {
        privileges::drop_all_but(kept, user)?;
        // The daemon runs as the same user, and must not reach the programs by tracing this process.
        Ok(set_dumpable_behavior(DumpableBehavior::NotDumpable)?)
    })
}
