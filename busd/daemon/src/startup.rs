//! From the command line to a bus that serves. All that takes privileges happens before any client is read.

use crate::helper::Helper;
use crate::lane::{Lanes, Quota};
use crate::listen::Listener;
use crate::options::{Accel, Options};
use crate::server::Server;
use crate::tasks::{self, Entrance};
use crate::{privileges, settings};
use anyhow::{Context, Result, anyhow, bail, ensure};
use busway_config::Config;
use busway_loader::Kernel;
use rustix::process::{Resource, Rlimit};
use std::io::Write;

pub fn run(options: &Options) -> Result<()> {
    let config = options.config_file.as_deref().map_or_else(Config::session, Config::load)?;
    for warning in &config.warnings {
        tracing::warn!("{warning}");
    }
    let addresses = options.address.as_ref().map_or(&config.listen[..], std::slice::from_ref);
    ensure!(
        !addresses.is_empty(),
        "there is nowhere to listen: add <listen> to the configuration, or pass --address"
    );
    let (settings, core) = settings::derive(&config)?;
    let descriptors = raise_descriptor_limit();

    let listeners = addresses.iter().map(Listener::bind).collect::<Result<Vec<_>>>()?;
    // As dbus-daemon does, the last one first.
    let address: Vec<_> =
        listeners.iter().rev().map(|one| format!("{},guid={}", one.address(), settings.guid)).collect();

    let mut entrances = Vec::new();
    let (lanes, helper) = match accelerate(options.accel, &listeners) {
        Ok((kernel, helper, inline)) => {
            entrances.extend(inline.into_iter().map(Entrance::Inline));
            let quota = Quota::for_this_machine(&options.lane_user, descriptors);
            (Ok(Lanes::new(kernel, quota, &core, settings.max_message)), Some(helper))
        }
        Err(cause) => {
            match options.accel {
                Accel::Require => bail!("--accel=require, but the bus cannot be accelerated: {cause:#}"),
                Accel::Auto => tracing::warn!("not accelerated: {cause:#}"),
                Accel::Off => {}
            }
            listeners.iter().for_each(Listener::remove_stale_inline);
            (Err(format!("{cause:#}")), None)
        }
    };
    entrances.extend(listeners.into_iter().map(Entrance::Plain));
    privileges::drop_all()?;

    tasks::run(Server::new(settings, core, lanes), &entrances, helper, || {
        if options.print_address {
            writeln!(std::io::stdout(), "{}", address.join(";")).context("cannot print the address")?;
        }
        Ok(())
    })
}

/// Loads the programs, and opens the listeners that hand out lanes.
fn accelerate(accel: Accel, listeners: &[Listener]) -> Result<(Kernel, Helper, Vec<Listener>)> {
    ensure!(accel != Accel::Off, "it was started with --accel=off");
    let (helper, handles) = Helper::start()?;
    let kernel = Kernel::open(handles).context("cannot open the maps that the helper made")?;
    let inline =
        listeners.iter().filter_map(|one| one.bind_inline().transpose()).collect::<Result<Vec<_>>>()?;
    if inline.is_empty() {
        return Err(anyhow!(
            "it listens only at abstract addresses, which have no lane; add one with a path"
        ));
    }
    Ok((kernel, helper, inline))
}

/// Returns how many descriptors the bus may now have.
fn raise_descriptor_limit() -> u64 {
    let Rlimit { current, maximum } = rustix::process::getrlimit(Resource::Nofile);
    let raised = rustix::process::setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    if raised.is_ok() { maximum } else { current }.unwrap_or(u64::MAX)
}
