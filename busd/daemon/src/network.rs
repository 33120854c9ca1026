//! Starting the network helper, which shapes ingress and guards the `tcp:` listeners, and being it.
//!
//! It is apart from the helper that loads the router: it stays in the machine's own network namespace, keeps
//! CAP_NET_ADMIN, and is wanted with `--accel=off` too. The bus serves whatever becomes of it.

use crate::listen::Listener;
use crate::log::Sinks;
use crate::options::Options;
use crate::privileges::{self, Ids};
use crate::state::Origin;
use crate::tasks::Daemon;
use anyhow::{Result, anyhow};
use busway_config::Own;
use busway_core::saved::{Keep, Kept};
use busway_shaper::{ConnectionRate, Guard, Helper, Plan};
use rustix::process::{DumpableBehavior, set_dumpable_behavior};
use std::net::{Ipv4Addr, SocketAddr};
use std::num::NonZeroU32;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::rc::Rc;
use std::time::Duration;

const SECONDS_PER_MINUTE: NonZeroU32 = NonZeroU32::new(60).unwrap();
const IPV6_PREFIX: u8 = 64;

/// How long the helper may take over an answer. The first one holds up the bus's start.
const PATIENCE: Duration = Duration::from_secs(60);

/// The network helper, and the shaper's service once it has begun.
pub struct Network {
    helper: Helper,
}

/// Their part of the [state](crate::state).
#[derive(serde::Serialize, serde::Deserialize)]
pub struct Saved;

impl Saved {
    /// Whether this program can take over from it.
    pub fn check(&self) -> Result<()> {
        Ok(())
    }
}

impl Network {
    /// Starts the service, or lets a restored one go on. The daemon has dropped its privileges by now.
    pub async fn begin(&self, daemon: &Rc<Daemon>) -> Result<()> {
        self.helper.watch()?;
        crate::tasks::shaper::start(daemon, self.helper.handle()).await;
        Ok(())
    }

    /// Brings the service to a halt at which it can be saved. The bus serves meanwhile.
    pub async fn suspend(&self, _: &Rc<Daemon>) -> Result<()> {
        anyhow::bail!("the shaper cannot be handed over")
    }

    /// Undoes as much of [`Self::suspend`] as has happened.
    pub fn resume(&self, _: &Rc<Daemon>) {}

    /// Unless the service is suspended, this is only a draft for the successor to look at.
    pub fn save(&self, _: &mut Keep) -> Saved {
        Saved
    }

    pub fn restore(_: Saved, _: &mut Kept) -> Result<Self> {
        anyhow::bail!("the shaper cannot be handed over")
    }
}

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
    command.arg0("busd").arg("--network-helper").args(user.map(|user| format!("--helper-user={user}")));
    command.arg(match origin.sinks {
        Sinks::Stderr => "--nosyslog",
        Sinks::System => "--syslog-only",
        Sinks::Both => "--syslog",
    });
    let helper = Helper::start(command, &plan, PATIENCE)
        .inspect_err(|why| tracing::error!("nothing is shaped or guarded: {why}"))
        .ok()?;
    if plan.guard.is_some() {
        let is_our_tcp = |one: &&Listener| !places(one).is_empty() && !passed.contains(&one.as_raw_fd());
        listeners.iter().filter(is_our_tcp).for_each(close_unjudged);
    }
    Some(Network { helper })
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

pub fn serve(options: &Options) -> Result<()> {
    let _ = rustix::thread::set_name(c"busd-network");
    let mut _log = None;
    busway_shaper::be_helper(|kept| {
        privileges::drop_all_but(kept, options.helper_user.as_ref())?;
        // Waiting for the log, it would leave the interfaces throttled.
        _log = Some(crate::log::detach());
        // The daemon runs as the same user, and must not reach the programs by tracing this process.
        Ok(set_dumpable_behavior(DumpableBehavior::NotDumpable)?)
    })
}
