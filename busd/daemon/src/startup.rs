//! From the command line to a bus that serves.
//!
//! The process has one thread until it has dropped its privileges. All that takes privileges or a look-up happens before any client is read,
//! and the bus's children are started by the process that serves, before it drops what they need.

mod accelerate;
mod descriptors;
mod fork;
mod lookups;
mod mediation;
mod pidfile;
mod resume;

pub use resume::{probe, resume};
#[cfg(test)]
pub use resume::{read_for_rehearsal, rehearse};

use crate::activation::Starter;
use crate::auth::Door;
use crate::lane::{Lanes, Quota};
use crate::listen::Listener;
use crate::log::{self, Sinks};
use crate::options::{Accel, Options};
use crate::privileges::{self, Account};
use crate::server::{Equipment, Server};
use crate::state::Origin;
use crate::tasks::{self, Entrance, Surroundings};
use crate::watch::Watcher;
use crate::{installed, network, notify, process, quotas, settings};
use anyhow::{Context, Result, anyhow, bail};
use busway_config::{Config, Listen, Mechanism, Own};
use descriptors::Reports;
use fork::Parent;
use pidfile::PidFile;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::process::ExitCode;

/// The status of `--check-config` for a sound configuration that calls for SELinux or AppArmor.
const MEDIATED: u8 = 3;

/// Reads all that a start would read.
pub fn check(options: &Options) -> Result<ExitCode> {
    log::start(Sinks::Stderr);
    let source = options.source();
    let config = source.load()?;
    config.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    Plan::new(options, &config)?;
    let Some(why) = config.mediation().filter(|_| !options.without_mediation) else {
        return Ok(ExitCode::SUCCESS);
    };
    tracing::warn!("{why}; busd cannot mediate, and would give way to dbus-daemon");
    Ok(MEDIATED.into())
}

pub fn run(options: &Options) -> Result<()> {
    descriptors::check(options)?;
    let source = options.source();
    let config = lookups::without_the_bus(&source, || source.load())?;
    let (sinks, mediation) = (options.sinks(config.syslog), config.mediation());
    if let Some(why) = mediation.as_ref().filter(|_| !options.without_mediation) {
        log::start(sinks);
        return Err(mediation::give_way(why));
    }
    let (sockets, reports) = descriptors::take(options)?;
    log::start(sinks);
    let manager = notify::claim().context("cannot use NOTIFY_SOCKET")?;
    config.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    if let Some(why) = mediation {
        tracing::warn!("{why}; going without, as --without-mediation asks");
    }
    let plan = lookups::without_the_bus(&source, || Plan::new(options, &config))?;

    let origin = Origin {
        installed: installed::path()?,
        source,
        own_file: options.own_file(),
        flagged_pools: options.pool.clone(),
        lane_users: options.lane_user.clone(),
        systemd_activation: options.systemd_activation,
        service_helper: config.servicehelper.is_some(),
        sinks,
        manager,
        pidfile: None,
    };

    let mut parent = None;
    if options.forks(config.fork) {
        parent = fork::detach(config.keep_umask)?;
        if parent.is_none() {
            return Ok(());
        }
    }
    let outcome = serve(options, (origin, config), plan, sockets, reports, &mut parent);
    if let (Err(error), Some(parent)) = (&outcome, parent) {
        parent.tell(Err(error));
    }
    outcome
}

/// What the flags and the configuration come to, as far as that can be known without changing anything.
struct Plan {
    listen: Vec<Listen>,
    /// The `<user>` to become.
    user: Option<Account>,
    own: Own,
    quotas: quotas::Configured,
}

impl Plan {
    fn new(options: &Options, config: &Config) -> Result<Self> {
        let listen = options.address.clone().map_or_else(|| config.listen(), |one| Ok(vec![one]))?;
        let user = config.user.as_deref().map(Account::named).transpose();
        let user = user.context("cannot run as the configuration's <user>")?;
        let own = options.own()?;
        network::check(&own)?;
        let mut warnings = Vec::new();
        let quotas = quotas::Configured::new(options.own_file(), &own, options.pool.clone(), &mut warnings)?;
        warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        Ok(Self { listen, user, own, quotas })
    }
}

/// `parent` is told, and taken, once the bus is ready.
fn serve(
    options: &Options,
    (mut origin, config): (Origin, Config),
    Plan { listen, user, own, quotas }: Plan,
    mut sockets: Vec<OwnedFd>,
    reports: Reports,
    parent: &mut Option<Parent>,
) -> Result<()> {
    let pidfile =
        config.pidfile.as_deref().filter(|_| !options.nopidfile).map(PidFile::create).transpose()?;
    origin.pidfile = pidfile.as_ref().map(|file| file.0.clone());
    let source = &origin.source;
    let passed: Vec<_> = sockets.iter().map(std::os::fd::AsRawFd::as_raw_fd).collect();
    // As dbus-daemon does, the bus's address has the last one first.
    let mut listeners = Vec::new();
    for one in &listen {
        listeners.splice(..0, lookups::without_the_bus(source, || Listener::open(one, &mut sockets))?);
    }
    drop(sockets);
    let (mut inline, plain): (Vec<_>, Vec<_>) =
        listeners.into_iter().partition(Listener::is_inherited_inline);
    if parent.is_some() {
        std::env::set_current_dir("/").context("cannot change to the root directory")?;
    }

    let guid = settings::guid()?;
    let mut addresses: Vec<_> = plain.iter().map(|one| format!("{},guid={guid}", one.address())).collect();
    addresses.dedup();
    let address = addresses.join(";");
    let ids = user.as_ref().map(|user| user.ids.clone());
    let owner = user.or_else(|| lookups::without_the_bus(source, || keyring_owner(&config)));
    let door = Door::new(&guid, &config.auth, config.allow_anonymous, owner);

    // Loading the programs can take seconds, in which no change may be missed.
    let watcher = Watcher::new(&config);
    let (inherited, descriptor_limit) = process::raise_descriptor_limit();
    let starter = Starter::new(&config, &origin, &address, inherited)?;
    let accelerated = match accelerate::veto(options.accel) {
        Some(cause) => Err(anyhow!(cause)),
        None => accelerate::accelerate(options.accel, (ids.as_ref(), &origin.installed), &plain, &inline),
    };
    let (views, helper) = match accelerated {
        Ok((views, helper, added)) => {
            inline.extend(added);
            (Ok(views), Some(helper))
        }
        Err(cause) => {
            match options.accel {
                Accel::Require => bail!("--accel=require, but the bus cannot be accelerated: {cause:#}"),
                Accel::Auto => tracing::warn!("not accelerated: {cause:#}"),
                Accel::Off => {}
            }
            accelerate::alone(&plain, &inline).for_each(Listener::remove_stale_inline);
            (Err(format!("{cause:#}")), None)
        }
    };
    let network = network::start(&own, &plain, &passed, ids.as_ref(), &origin);
    privileges::drop_all(ids.as_ref())?;

    let (settings, core) = settings::derive(&config, options.systemd_activation)?;
    let quota = Quota::for_this_machine(&options.lane_user, descriptor_limit);
    let equipment = views.map_or_else(Equipment::without_lanes, |views| {
        Equipment::with_lanes(views, |kernel| Lanes::new(kernel, quota, core.hash_seed))
    });
    let mut server = Server::new((settings, core), quotas, door, equipment, watcher);
    server.start();
    drop(config);
    let entrances =
        inline.into_iter().map(Entrance::Inline).chain(plain.into_iter().map(Entrance::Plain)).collect();
    let surroundings = Surroundings { entrances, helper, network, starter, origin, is_resumed: false };
    let _log = log::detach();
    tasks::run(tasks::runtime()?, server, surroundings, || {
        reports.print(&address)?;
        notify::ready();
        parent.take().into_iter().for_each(|parent| parent.tell(Ok(())));
        Ok(())
    })
}

/// The account of a bus that keeps its user, if DBUS_COOKIE_SHA1 needs it. A container's user may have none.
fn keyring_owner(config: &Config) -> Option<Account> {
    let is_offered = config.auth.is_empty() || config.auth.contains(&Mechanism::CookieSha1);
    let account =
        is_offered.then(|| Account::named(&rustix::process::geteuid().as_raw().to_string()))?.ok()?;
    // Clients look for the keyring under $HOME, whatever the account says.
    let home = std::env::var_os("HOME").map(PathBuf::from).filter(|home| home.is_absolute());
    Some(Account { home: home.unwrap_or(account.home), ..account })
}
