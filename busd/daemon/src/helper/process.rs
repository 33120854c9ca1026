//! The helper's own side of its channel.

use super::{DONE, Request};
use crate::options::Options;
use crate::{installed, privileges, sys};
use anyhow::{Context, Result, anyhow, bail};
use busway_loader::{Anchor, Built, FeedFilter, Handles, Network, Pair, Programs};
use rustix::process::{DumpableBehavior, PidfdFlags};
use rustix::thread::CapabilitySet;
use std::fmt::Display;
use std::io::IoSlice;
use std::mem::ManuallyDrop;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

/// What a successor needs to load its programs. The first also makes the taps' rings and the annex.
const LOADING: CapabilitySet =
    CapabilitySet::BPF.union(CapabilitySet::PERFMON).union(CapabilitySet::NET_ADMIN);

struct Loaded {
    network: Network,
    programs: Programs,
    /// The bus is accelerated without this filter too.
    filter: Option<FeedFilter>,
}

pub fn serve(options: &Options) -> Result<()> {
    let _ = rustix::thread::set_name(c"busd-helper");
    // The daemon runs as the same user, and must not reach the programs by tracing this process.
    rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    let loaded = load(options);
    privileges::drop_all_but(
        if loaded.is_ok() { LOADING } else { CapabilitySet::empty() },
        options.helper_user.as_ref(),
    )?;
    // A change of user sets it to the machine's default.
    rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    let (loaded, Handles(router), feeds) = match loaded {
        Ok(loaded) => loaded,
        Err(cause) => return answer(Err(cause)),
    };
    // The gate must stay attached when this process ends.
    let Loaded { network, programs, filter } = &mut *ManuallyDrop::new(loaded);
    answer(Ok::<_, String>(router))?;
    answer(feeds.map(|handles| handles.0))?;
    busway_loader::release_memory();

    loop {
        let mut request = [0; 3];
        // The daemon has gone if the channel is closed or reset.
        let len = rustix::io::read(std::io::stdin(), &mut request).unwrap_or(0);
        match (Request::decode(&request[..len]), &mut *filter) {
            _ if len == 0 => return Ok(()),
            (Some(Request::Feed), Some(filter)) => answer(filter.socket(network).map(|socket| vec![socket])),
            (Some(Request::Pair), _) => answer(network.pair().map(|Pair { near, far }| vec![near, far])),
            (Some(Request::OpenTap(slot)), _) => answer(
                programs.open_tap(slot.try_into()?).map(|ring| vec![ring]).context("it cannot make a ring"),
            ),
            (Some(Request::CloseTap(slot)), _) => {
                answer(programs.close_tap(slot.try_into()?).map(|()| Vec::new()))
            }
            (Some(Request::Annex), _) => answer(programs.annex().map(Vec::from)),
            (Some(Request::Activate), filter) => {
                let activated =
                    programs.activate().and_then(|()| filter.as_ref().map_or(Ok(()), FeedFilter::activate));
                answer(activated.map(|()| Vec::new()))
            }
            (Some(Request::Successor), filter) => {
                let anchors =
                    [&programs.anchor().0[..], filter.as_ref().map_or(&[], |filter| &filter.anchor().0)];
                answer(start_successor(options, anchors))
            }
            _ => bail!("the helper got a request that it does not know"),
        }?;
    }
}

/// With the handles of the router, and those of the feeds or the cause of their absence.
fn load(options: &Options) -> Result<(Loaded, Handles, Result<Handles>)> {
    Built::check()?;
    let (network, router, feeds) = if options.helper_succeeds {
        (Network::inherit(), earlier_anchor()?, earlier_anchor()?)
    } else {
        (Network::enter()?, None, None)
    };
    let (programs, handles) = Programs::load_with(&network, options.helper_framer, router)?;
    let is_needed = feeds.is_some();
    let (filter, feeds) = match FeedFilter::load(&network, feeds) {
        Ok((filter, handles)) => (Some(filter), Ok(handles)),
        Err(cause) if is_needed => bail!("{cause}"),
        Err(cause) => (None, Err(anyhow!("{cause}"))),
    };
    Ok((Loaded { network, programs, filter }, handles, feeds))
}

/// The predecessor has put the anchors in the channel before the daemon had it.
fn earlier_anchor() -> Result<Option<Anchor>> {
    let descriptors =
        super::answer(&std::io::stdin().as_fd().try_clone_to_owned()?)?.map_err(|why| anyhow!(why))?;
    Ok((!descriptors.is_empty()).then_some(Anchor(descriptors)))
}

/// Starts the installed program as a further child of the daemon, in this namespace and with these capabilities.
fn start_successor(options: &Options, anchors: [&[OwnedFd]; 2]) -> Result<Vec<OwnedFd>> {
    let path: &Path =
        options.installed.as_deref().context("the helper does not know where busd is installed")?;
    let program = installed::open_trusted(path)?;
    let (channel, theirs) = sys::packet_pair()?;
    for anchor in anchors {
        sys::send(&channel, &[IoSlice::new(DONE)], anchor)?;
    }
    let flags = ["busd", "--helper", "--helper-succeeds"]
        .into_iter()
        .chain(options.helper_framer.then_some("--helper-framer"));
    let arguments = flags.map(Into::into).chain([installed::argument(path)]);
    let sibling = sys::process::fork_sibling(|| {
        let prepared =
            nix::unistd::dup2_stdin(&theirs).map_err(Into::into).and_then(|()| privileges::pass_on(LOADING));
        let error = prepared.err().unwrap_or_else(|| installed::execute(&program, arguments));
        let _ = sys::send(
            &theirs,
            &[IoSlice::new(format!("cannot execute {path:?}: {error}").as_bytes())],
            &anchors[0][..0],
        );
    })?;
    Ok(vec![channel, rustix::process::pidfd_open(sibling, PidfdFlags::empty())?, program.into()])
}

fn answer(outcome: Result<Vec<OwnedFd>, impl Display>) -> Result<()> {
    let send = |text: &[u8], descriptors: &[OwnedFd]| {
        sys::send(std::io::stdin(), &[IoSlice::new(text)], descriptors)
    };
    let why = match outcome.map(|descriptors| send(DONE, &descriptors)) {
        Ok(Ok(_)) => return Ok(()),
        Ok(Err(error)) => format!("cannot pass descriptors: {error}"),
        Err(why) => format!("{why:#}"),
    };
    send(why.as_bytes(), &[]).map(drop).context("the helper cannot reach the daemon")
}
