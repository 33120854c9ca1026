//! The network helper: the only process that changes anything on the host.
//!
//! It is `busd --network-helper`, with a socket to the bus as its standard input. It trusts the [`Plan`], which
//! comes before the bus has read any client, and no request after that. It ends when the bus does or on SIGTERM,
//! and takes all that is ours off the host first.

mod attachment;
mod filters;
mod guard;
mod links;
mod netlink;
mod owner;
mod queues;
mod state;
mod streams;
mod trouble;

use crate::Plan;
use crate::protocol::{self, Request};
use anyhow::{Context, Result, anyhow, ensure};
use busway_loader::traffic::{Needs, Traffic};
use netlink::{Events, News};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::thread::{CapabilitySet, capabilities};
use serde::Serialize;
use state::State;
use std::io::{self, BufReader};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

/// How long the bus may take over the rest of a request, or over reading an answer.
const PATIENCE: Duration = Duration::from_secs(30);

/// `drop_privileges` is called once the programs are loaded, with the capabilities to keep.
pub fn be_helper(drop_privileges: impl FnOnce(CapabilitySet) -> Result<()>) -> Result<()> {
    let signals = SigSet::from_iter([Signal::SIGTERM, Signal::SIGINT, Signal::SIGHUP]);
    signals.thread_block()?;
    let signals = SignalFd::with_flags(&signals, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?;
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    socket.set_read_timeout(Some(PATIENCE)).context("only busd itself starts the network helper")?;
    socket.set_write_timeout(Some(PATIENCE))?;
    let mut requests = BufReader::new(&socket);

    let plan = protocol::receive(&mut requests).context("the network helper got no plan")?;
    let (mut state, events) = match start(&plan, drop_privileges) {
        Ok(started) => started,
        Err(cause) => return Ok(answer(&socket, Err::<(), _>(cause))?),
    };
    answer(&socket, Ok(()))?;

    loop {
        let mut watched = [socket.as_fd(), events.as_fd(), signals.as_fd()]
            .map(|descriptor| PollFd::from_borrowed_fd(descriptor, PollFlags::IN));
        let is_buffered = !requests.buffer().is_empty();
        let wait = if is_buffered { Some(Duration::ZERO) } else { state.until_retry() };
        let wait = wait.map(Timespec::try_from).transpose()?;
        rustix::io::retry_on_intr(|| poll(&mut watched, wait.as_ref()))?;
        // SIGHUP is meant for the bus, which reloads.
        if signals.read_signal()?.is_some_and(|signal| signal.ssi_signo != Signal::SIGHUP as u32) {
            tracing::info!("the network helper was told to stop: nothing is shaped or guarded any more");
            return Ok(());
        }
        // Before a request, so that its answer takes in all that has happened before it.
        let is_due = state.until_retry() == Some(Duration::ZERO);
        if let Some(news) = events.take(state.port())?.or(is_due.then(News::default)) {
            state.follow(&news);
        }
        if is_buffered || !watched[0].revents().is_empty() {
            match protocol::receive(&mut requests).and_then(|request| obey(&mut state, request, &socket)) {
                Err(error) if is_hang_up(&error) => return Ok(()),
                outcome => outcome.context("the network helper cannot understand the bus")?,
            }
        }
    }
}

fn start(plan: &Plan, drop_privileges: impl FnOnce(CapabilitySet) -> Result<()>) -> Result<(State, Events)> {
    plan.check().map_err(|why| anyhow!(why))?;
    let needed = CapabilitySet::BPF | CapabilitySet::PERFMON | CapabilitySet::NET_ADMIN;
    let missing = needed - capabilities(None)?.effective;
    let names: Vec<_> = missing.iter_names().map(|(name, _)| format!("CAP_{name}")).collect();
    ensure!(
        missing.is_empty(),
        "busd lacks {}; start it as root, or with these as ambient capabilities",
        names.join(", ")
    );
    let needs = Needs { xdp: !plan.without_xdp, redirect: !plan.shape.is_empty() };
    let traffic = Traffic::load(needs).map_err(|why| {
        anyhow!(
            "the kernel refused the programs ({why}); they need Linux 6.1 or later with CONFIG_BPF_SYSCALL and \
             CONFIG_BPF_JIT, and CAP_BPF outside a user namespace"
        )
    })?;
    busway_loader::release_memory();
    drop_privileges(CapabilitySet::NET_ADMIN)?;
    // Listening first, so that no change is missed.
    let events = Events::open().context("cannot watch the network interfaces")?;
    Ok((State::new(plan, traffic)?, events))
}

fn obey(state: &mut State, request: Request, socket: &UnixStream) -> io::Result<()> {
    fn finish<T: Serialize>(outcome: Result<T>, state: &mut State, socket: &UnixStream) -> io::Result<()> {
        answer(socket, state.renew().and(outcome))
    }
    match request {
        Request::SetStream { id, flows, rate } => finish(state.set_stream(id, &flows, rate), state, socket),
        Request::RemoveStream(id) => finish(state.remove_stream(id), state, socket),
        Request::SetBackground { interface, rate } => {
            finish(state.set_background(&interface, rate), state, socket)
        }
        Request::Report => finish(state.report(), state, socket),
        Request::Programs => finish(state.programs(), state, socket),
    }
}

fn answer(socket: &UnixStream, outcome: Result<impl Serialize>) -> io::Result<()> {
    protocol::send(socket, &outcome.map_err(|error| format!("{error:#}")))
}

fn is_hang_up(error: &io::Error) -> bool {
    use io::ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
    matches!(error.kind(), UnexpectedEof | ConnectionReset | BrokenPipe)
}

/// Lets `?` take the loader's errors.
trait Kernel<T> {
    fn kernel(self) -> Result<T>;
}

impl<T> Kernel<T> for Result<T, Box<dyn std::error::Error + Send + Sync>> {
    fn kernel(self) -> Result<T> {
        self.map_err(anyhow::Error::from_boxed)
    }
}
