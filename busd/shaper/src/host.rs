//! The network helper: the only process that changes anything on the host.
//!
//! It is `busd --network-helper`, with a socket to the bus as its standard input. It trusts the [`Plan`], which
//! comes before the bus has read any client, and no request after that. It ends when the bus does or on SIGTERM,
//! and takes all that is ours off the host first, or else when a [successor](succession) has taken that over.

mod attachment;
mod filters;
mod guard;
mod links;
mod netlink;
mod owner;
mod queues;
mod slot;
mod state;
mod streams;
mod succession;
mod trouble;

use crate::Plan;
use crate::protocol::{self, Request};
use anyhow::{Context, Result, anyhow, ensure};
use busway_loader::traffic::{Needs, Traffic};
use netlink::{Events, News};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::Pid;
use rustix::thread::{CapabilitySet, capabilities};
use serde::Serialize;
use state::State;
use std::fmt::Display;
use std::io::{self, BufReader};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;
use succession::{Opening, Successor};

/// How long the bus may take over the rest of a request, or over reading an answer.
const PATIENCE: Duration = Duration::from_secs(30);

/// What it takes to load the programs. The helper keeps it for its successor.
const LOADING: CapabilitySet =
    CapabilitySet::BPF.union(CapabilitySet::PERFMON).union(CapabilitySet::NET_ADMIN);

/// What the helper needs of the program that it is a part of.
pub trait Process {
    /// It is called once the programs are loaded.
    fn drop_privileges(&mut self, kept: CapabilitySet) -> Result<()>;

    /// Runs the installed program as a network helper and a child of the bus, with this standard input.
    fn start_successor(&self, input: &UnixStream, capabilities: CapabilitySet) -> Result<Pid>;
}

pub fn be_helper(process: &mut impl Process) -> Result<()> {
    let signals = SigSet::from_iter([Signal::SIGTERM, Signal::SIGINT, Signal::SIGHUP]);
    signals.thread_block()?;
    let signals = SignalFd::with_flags(&signals, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?;
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    socket.set_read_timeout(Some(PATIENCE)).context("only busd itself starts the network helper")?;
    socket.set_write_timeout(Some(PATIENCE))?;
    let Opening { plan, succeeds } =
        protocol::receive(BufReader::new(&socket)).context("the network helper got no plan")?;
    let traffic = load(&plan, process);
    let started = if succeeds {
        succession::take_over(&socket, &plan, traffic)?
    } else {
        let started = traffic.and_then(|traffic| start(&plan, traffic));
        answer(&socket, started.as_ref().map(drop))?;
        started.ok().map(|(state, events)| (state, events, socket))
    };
    let Some((mut state, events, socket)) = started else { return Ok(()) };
    let (mut requests, mut successor) = (BufReader::new(&socket), Successor::new(&plan, process));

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
            let request = protocol::receive(&mut requests);
            match request.and_then(|request| obey(&mut state, &mut successor, request, &socket)) {
                Err(error) if is_hang_up(&error) => return Ok(()),
                outcome => outcome.context("the network helper cannot understand the bus")?,
            }
            if successor.has_taken_over() {
                return Ok(());
            }
        }
    }
}

fn load(plan: &Plan, process: &mut impl Process) -> Result<Traffic> {
    plan.check().map_err(|why| anyhow!(why))?;
    let missing = LOADING - capabilities(None)?.effective;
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
    process.drop_privileges(LOADING)?;
    Ok(traffic)
}

fn start(plan: &Plan, traffic: Traffic) -> Result<(State, Events)> {
    // Listening first, so that no change is missed.
    let events = Events::open().context("cannot watch the network interfaces")?;
    Ok((State::start(plan, traffic)?, events))
}

fn obey(
    state: &mut State,
    successor: &mut Successor<'_>,
    request: Request,
    socket: &UnixStream,
) -> io::Result<()> {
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
        // The next request that has an answer tells of a failure.
        Request::Renew => state.renew().or(Ok(())),
        Request::StartSuccessor => answer(socket, successor.start()),
        Request::HandOver => answer(socket, successor.hand_over(state, socket)),
    }
}

fn answer(socket: &UnixStream, outcome: Result<impl Serialize, impl Display>) -> io::Result<()> {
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
