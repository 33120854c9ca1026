//! The helper: the process that loads the programs and lives in the private network namespace.
//!
//! It is `busd --helper`, with a sequenced-packet socket as its standard input. It first sends the router's maps
//! and then the feeds', each or the cause of its failure. By then it has kept only what loading takes, and it answers
//! [`Request`]s until the daemon leaves. It never sees a client's bytes, and no request names a file.
//!
//! In a re-execution, an older daemon starts a newer helper's work. So those two answers, [`Request::Activate`] and
//! the helper's flags never change.

mod process;
mod successor;

pub use process::serve;
pub use successor::{SavedHelper, Successor};

use crate::privileges::Ids;
use crate::{installed, sys};
use anyhow::{Context, Result, anyhow, bail};
use busway_loader::{Cause, Framer, Handles, Kernel, Publisher};
use busway_shared::tap::TAPS;
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::net::SendFlags;
use rustix::net::sockopt::{Timeout, set_socket_timeout};
use rustix::process::{Pid, PidfdFlags, Signal, WaitId, WaitIdOptions};
use std::cell::Cell;
use std::ffi::OsString;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::sync::oneshot;

/// What the daemon can ask for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Request {
    /// A TCP pair.
    Pair,
    /// A feed's socket, with its filter locked on.
    Feed,
    /// A new ring in a tap's slot.
    OpenTap(usize),
    CloseTap(usize),
    /// The maps for many match rules.
    Annex,
    /// The installed program as a helper: its channel, its process and its file.
    Successor,
    /// That sockets run this helper's programs from now on.
    Activate,
}

impl Request {
    fn encode(self) -> [u8; 2] {
        let with_slot = |letter, slot| [letter, u8::try_from(slot).unwrap_or(u8::MAX)];
        match self {
            Self::Pair => *b"P\0",
            Self::Feed => *b"F\0",
            Self::OpenTap(slot) => with_slot(b'T', slot),
            Self::CloseTap(slot) => with_slot(b't', slot),
            Self::Annex => *b"R\0",
            Self::Successor => *b"S\0",
            Self::Activate => *b"A\0",
        }
    }

    fn decode(bytes: &[u8]) -> Option<Self> {
        let of_taps = (0..TAPS).flat_map(|slot| [Self::OpenTap(slot), Self::CloseTap(slot)]);
        let others = [Self::Pair, Self::Feed, Self::Annex, Self::Successor, Self::Activate];
        others.into_iter().chain(of_taps).find(|request| request.encode() == bytes)
    }
}

/// The descriptors that were asked for, or the text of an error.
pub type Answer = Result<Vec<OwnedFd>, String>;

/// The whole text of an answer that is no error.
const DONE: &[u8] = b".";

/// How long a killed helper is waited for. One that is stuck in the kernel must not keep the bus.
const EXIT_PATIENCE: Timespec = Timespec { tv_sec: 0, tv_nsec: 250_000_000 };

/// The daemon's end. Dropping it ends the helper.
pub struct Helper {
    channel: OwnedFd,
    process: Process,
    has_framer: bool,
    /// Whoever waits for an answer, in case that has to be read on its behalf.
    asker: Cell<Option<oneshot::Sender<Answer>>>,
}

/// A child of the daemon, by its pidfd. Dropping it ends it.
struct Process(OwnedFd);

/// A helper's first two answers.
struct Loaded {
    router: Vec<OwnedFd>,
    feeds: Answer,
}

/// The daemon's side of a helper's programs.
pub struct Views {
    pub kernel: Kernel,
    pub publisher: Option<Publisher>,
    pub framer: Option<Framer>,
}

impl Helper {
    fn new(channel: OwnedFd, process: Process, has_framer: bool) -> Self {
        Self { channel, process, has_framer, asker: Cell::new(None) }
    }

    /// Waits until the programs are loaded and tested. An error is the cause of their absence.
    pub fn start(
        user: Option<&Ids>,
        has_framer: bool,
        installed: &Path,
        patience: Duration,
    ) -> Result<(Self, Views)> {
        Cause::rule_out()?;
        let (channel, theirs) = sys::packet_pair()?;
        let mut command = Command::new("/proc/self/exe");
        command
            .arg0("busd")
            .arg("--helper")
            .arg(installed::argument(installed))
            .stdin(theirs)
            .stdout(Stdio::null());
        // Loading would leave small freed blocks in glibc's caches, which pin 400 kB of pages for good.
        let mut tunables = OsString::from("glibc.malloc.tcache_count=0:glibc.malloc.mxfast=0:");
        tunables.push(std::env::var_os("GLIBC_TUNABLES").unwrap_or_default());
        command.env("GLIBC_TUNABLES", tunables);
        command.args(user.map(|user| format!("--helper-user={user}")));
        command.args(has_framer.then_some("--helper-framer"));
        let child = { command }.spawn().context("cannot start the helper")?;
        let process = Process(rustix::process::pidfd_open(Pid::from_child(&child), PidfdFlags::empty())?);
        let helper = Self::new(channel, process, has_framer);
        let views = helper.open(helper.await_programs(patience)?)?;
        Ok((helper, views))
    }

    fn await_programs(&self, patience: Duration) -> Result<Loaded> {
        set_socket_timeout(&self.channel, Timeout::Recv, Some(patience))?;
        let router = match answer(&self.channel) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                bail!("the programs did not load within {} seconds", patience.as_secs())
            }
            answer => answer.context("the helper did not answer")?.map_err(|cause| anyhow!(cause))?,
        };
        Ok(Loaded { router, feeds: answer(&self.channel).context("the helper did not answer")? })
    }

    fn open(&self, Loaded { router, feeds }: Loaded) -> Result<Views> {
        let publisher =
            (feeds.map_err(io::Error::other).and_then(|handles| Publisher::open(Handles(handles))))
                .inspect_err(|cause| tracing::warn!("the daemon filters all feeds itself: {cause}"))
                .ok();
        let mut handles = Handles(router);
        let framer = self.has_framer.then(|| Framer::open(&mut handles)).and_then(|framer| {
            framer
                .inspect_err(|cause| tracing::warn!("the daemon frames tcp: peers' messages itself: {cause}"))
                .ok()
        });
        let kernel = Kernel::open(handles).context("cannot open the maps that the helper made")?;
        Ok(Views { kernel, publisher, framer })
    }

    /// Lets the event loop wait for answers.
    pub fn watch(&self) -> Result<AsyncFd<OwnedFd>> {
        rustix::io::ioctl_fionbio(&self.channel, true)?;
        Ok(sys::watch(self.channel.try_clone()?, Interest::READABLE)?)
    }

    /// An outer error means that the helper is gone; after an inner one, ask again later.
    pub async fn ask(&self, request: Request, watched: &AsyncFd<OwnedFd>) -> Result<Answer> {
        rustix::net::send(&self.channel, &request.encode(), SendFlags::NOSIGNAL)?;
        let (asker, passed_on) = oneshot::channel();
        self.asker.set(Some(asker));
        let answer = tokio::select! {
            biased;
            Ok(answer) = passed_on => Ok(answer),
            answer = watched.async_io(Interest::READABLE, answer) => answer,
        };
        self.asker.set(None);
        Ok(answer?)
    }

    /// Waits for the helper's end, while no answer is due.
    pub async fn end(&self, watched: &AsyncFd<OwnedFd>) -> anyhow::Error {
        let unasked = watched.async_io(Interest::READABLE, answer).await;
        unasked.map_or_else(Into::into, |_| anyhow!("it answered without being asked"))
    }
}

/// An answer that must have so many descriptors.
pub fn exactly<const N: usize>(answer: Answer) -> Result<[OwnedFd; N], String> {
    answer?.try_into().map_err(|_| "the helper answered with something else than it was asked for".into())
}

fn answer(channel: &OwnedFd) -> io::Result<Answer> {
    let (mut text, mut descriptors) = ([0; 4096], Vec::new());
    match sys::receive(channel, &mut text, &mut descriptors) {
        Ok(0) => Err(io::ErrorKind::UnexpectedEof.into()),
        Ok(len) if text[..len] == *DONE => Ok(Ok(descriptors)),
        Ok(len) => Ok(Err(String::from_utf8_lossy(&text[..len]).into_owned())),
        Err(rustix::io::Errno::MFILE) => Ok(Err("busd is out of descriptors".into())),
        Err(error) => Err(error.into()),
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Killed rather than asked: a stopped one cannot delay the bus.
        let _ = rustix::process::pidfd_send_signal(&self.0, Signal::KILL);
        let _ = rustix::event::poll(&mut [PollFd::new(&self.0, PollFlags::IN)], Some(&EXIT_PATIENCE));
        let _ = rustix::process::waitid(
            WaitId::PidFd(self.0.as_fd()),
            WaitIdOptions::EXITED | WaitIdOptions::NOHANG,
        );
    }
}
