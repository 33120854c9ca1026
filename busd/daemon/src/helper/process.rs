//! The helper's own side of its channel.

use super::{DONE, Request};
use crate::privileges::{self, Ids};
use crate::sys;
use anyhow::{Context, Result, bail};
use busway_loader::{FeedFilter, Network, Pair, Programs};
use rustix::process::DumpableBehavior;
use rustix::thread::CapabilitySet;
use std::fmt::Display;
use std::io::IoSlice;
use std::os::fd::OwnedFd;

pub fn serve(user: Option<&Ids>, wants_framer: bool) -> Result<()> {
    let _ = rustix::thread::set_name(c"busd-helper");
    // The daemon runs as the same user, and must not reach the programs by tracing this process.
    rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    let loaded = Network::enter().and_then(|network| {
        Ok((Programs::load_with(&network, wants_framer)?, FeedFilter::load(&network), network))
    });
    // Making a tap's ring takes it.
    let kept = if loaded.is_ok() { CapabilitySet::BPF } else { CapabilitySet::empty() };
    privileges::drop_all_but(kept, user)?;
    // A change of user sets it to the machine's default.
    rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    let (mut programs, feeds, network) = match loaded {
        Ok(((programs, handles), feeds, network)) => {
            answer(Ok::<_, String>(handles.0))?;
            (programs, feeds, network)
        }
        Err(cause) => return answer(Err(cause)),
    };
    // The bus is accelerated without this filter too.
    let mut filter = match feeds {
        Ok((filter, handles)) => answer(Ok::<_, String>(handles.0)).map(|()| Some(filter))?,
        Err(cause) => answer(Err(cause)).map(|()| None)?,
    };
    busway_loader::release_memory();

    loop {
        let mut request = [0; 3];
        // The daemon has gone if the channel is closed or reset.
        let len = rustix::io::read(std::io::stdin(), &mut request).unwrap_or(0);
        match (Request::decode(&request[..len]), &mut filter) {
            _ if len == 0 => return Ok(()),
            (Some(Request::Feed), Some(filter)) => {
                answer(filter.socket(&network).map(|socket| vec![socket]))?
            }
            (Some(Request::Pair), _) => answer(network.pair().map(|Pair { near, far }| vec![near, far]))?,
            (Some(Request::OpenTap(slot)), _) => {
                let ring = programs.open_tap(slot.try_into()?);
                answer(
                    ring.map(|ring| vec![ring]).map_err(|error| format!("it cannot make a ring: {error}")),
                )?;
            }
            (Some(Request::CloseTap(slot)), _) => {
                answer(programs.close_tap(slot.try_into()?).map(|()| Vec::new()))?
            }
            _ => bail!("the helper got a request that it does not know"),
        }
    }
}

fn answer(outcome: Result<Vec<OwnedFd>, impl Display>) -> Result<()> {
    let send = |text: &[u8], descriptors: &[OwnedFd]| {
        sys::send(std::io::stdin(), &[IoSlice::new(text)], descriptors)
    };
    let why = match outcome.map(|descriptors| send(DONE, &descriptors)) {
        Ok(Ok(_)) => return Ok(()),
        Ok(Err(error)) => format!("cannot pass descriptors: {error}"),
        Err(why) => why.to_string(),
    };
    send(why.as_bytes(), &[]).map(drop).context("the helper cannot reach the daemon")
}
