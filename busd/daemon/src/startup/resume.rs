//! The successor's side of a re-execution: first in a child, to be asked, and then in the bus's own process.

use super::pidfile::PidFile;
use crate::activation::Starter;
use crate::auth::Door;
use crate::helper::Helper;
use crate::lane::{Lanes, Quota};
use crate::listen::Listener;
use crate::log::{self, Sinks};
use crate::server::{Equipment, SavedServer, Server};
use crate::state::{self, Origin, Prepared, State};
use crate::sys::process;
use crate::tasks::{self, Entrance, Surroundings};
use crate::watch::Watcher;
use crate::{network, notify, privileges, quotas, settings, sys};
use anyhow::{Context, Result};
use busway_core::saved::Kept;
use rustix::process::{DumpableBehavior, set_dumpable_behavior};
use std::fs::File;
use std::io::{Read, Seek};
use std::os::fd::{AsFd, RawFd};
use std::os::unix::net::UnixStream;
use std::rc::Rc;

/// Says whether this program could take over from the state on standard input, and prints the configuration for that.
pub fn probe() -> Result<()> {
    // The file may have capabilities of its own, and the state holds clients' bytes.
    privileges::drop_all(None)?;
    set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    log::start(Sinks::Stderr);
    let runtime = tasks::runtime()?;
    let _inside = runtime.enter();
    let (state, mut kept) = read_for_rehearsal(File::from(std::io::stdin().as_fd().try_clone_to_owned()?))?;
    let Origin { source, own_file, flagged_pools, .. } = &state.origin;
    let mut config = source.load_after(Some(&state.history))?;
    let quotas = quotas::Configured::new(
        own_file.clone(),
        &own_file.load()?,
        flagged_pools.clone(),
        &mut config.warnings,
    )?;
    let prepared = Prepared { config, quotas };
    state::encode(&prepared, std::io::stdout()).context("cannot pass the configuration on")?;
    rehearse(state, &mut kept, prepared).map(drop)
}

/// Reads a state with a stand-in for each descriptor.
pub fn read_for_rehearsal(from: impl Read + Seek) -> Result<(State, Kept)> {
    let (stand_in, _) = UnixStream::pair()?;
    State::read(from, |_| stand_in.as_fd().try_clone_to_owned())
}

/// Restores all that needs neither the kernel nor the real descriptors.
pub fn rehearse(state: State, kept: &mut Kept, prepared: Prepared) -> Result<Server> {
    let equipment = Equipment::without_lanes("this is a rehearsal".into());
    restore((state.server, kept), &state.origin, Door::restore(state.door), prepared, |_| equipment)
}

fn restore(
    (saved, kept): (SavedServer, &mut Kept),
    origin: &Origin,
    door: Rc<Door>,
    Prepared { config, quotas }: Prepared,
    equip: impl FnOnce(u64) -> Equipment,
) -> Result<Server> {
    let (settings, mut core) = settings::derive(&config, origin.systemd_activation)?;
    core.service_helper = origin.service_helper;
    let equipment = equip(core.hash_seed);
    let mut server = Server::new((settings, core), quotas, door, equipment, Watcher::new(&config));
    server.restore(saved, kept)?;
    Ok(server)
}

/// Serves on from the state in this inherited descriptor. Clients wait meanwhile, so it looks nothing up.
pub fn resume(state: RawFd) -> Result<()> {
    // The file may have capabilities of its own.
    privileges::drop_all(None)?;
    let _ = rustix::thread::set_name(c"busd");
    let (state, mut kept) = State::read(File::from(process::adopt(state)?), process::adopt)?;
    let State {
        origin,
        door,
        listeners,
        starter,
        server,
        changes,
        is_reload_due,
        is_dumpable,
        prepared,
        helper,
        network,
        ..
    } = state;
    if !is_dumpable {
        set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    }
    log::start(origin.sinks);
    let _log = log::detach();
    notify::resume(origin.manager.clone())?;
    let _pidfile = origin.pidfile.clone().map(PidFile::adopt);
    let prepared: Prepared =
        state::decode(File::from(kept.fd(prepared.context("the state is only a draft")?)?))?;
    prepared.config.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));

    let runtime = tasks::runtime()?;
    let _inside = runtime.enter();
    let (helper, views) = helper.map(|saved| Helper::restore(saved, &mut kept)).transpose()?.unzip();
    let cause = server.cause().unwrap_or_default().to_owned();
    let equip = |seed| match views {
        Some(views) => {
            let quota = Quota::for_this_machine(&origin.lane_users, crate::process::descriptor_limit());
            Equipment::with_lanes(views, |kernel| Lanes::new(kernel, quota, seed))
        }
        None => Equipment::without_lanes(cause),
    };
    let mut server = restore((server, &mut kept), &origin, Door::restore(door), prepared, equip)?;
    // The new watch is in place by now.
    let has_changed = changes.map(|changes| kept.fd(changes)).transpose()?.is_some_and(sys::is_readable);
    if is_reload_due || has_changed {
        server.request_reload();
    }
    let entrance = |(saved, is_inline)| {
        Listener::restore(saved, &mut kept).map(if is_inline { Entrance::Inline } else { Entrance::Plain })
    };
    let surroundings = Surroundings {
        entrances: listeners.into_iter().map(entrance).collect::<Result<_, _>>()?,
        helper,
        network: network.map(|saved| network::Network::restore(saved, &mut kept)).transpose()?,
        starter: Starter::restore(starter, &mut kept)?,
        origin,
        is_resumed: true,
    };
    drop(kept);
    tasks::run(runtime, server, surroundings, || Ok(()))
}
