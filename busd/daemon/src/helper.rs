//! The helper: the process that loads the programs and lives in the private network namespace.
//!
//! It is `busd --helper`, with a sequenced-packet socket as its standard input. It first sends the router's maps
//! and then the feeds', each or the cause of its failure. It has given up all privileges but CAP_BPF by then,
//! and answers [`Request`]s until the daemon leaves. It never sees a client's bytes.

mod process;

pub use process::serve;

use crate::privileges::Ids;
use crate::sys;
use anyhow::{Context, Result, anyhow, bail};
use busway_loader::{Cause, Framer, Handles, Pair, Publisher};
use busway_shared::tap::TAPS;
use rustix::net::sockopt::{Timeout, set_socket_timeout};
use rustix::net::{AddressFamily, SocketFlags, SocketType};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

/// What the daemon can ask for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Request {
    /// A TCP pair.
    Pair,
    /// A feed's socket, with its filter locked on.
    Feed,
    /// A new ring in a tap's slot.
    OpenTap(usize),
    /// The answer has no descriptor.
    CloseTap(usize),
}

impl Request {
    fn encode(self) -> [u8; 2] {
        let with_slot = |letter, slot| [letter, u8::try_from(slot).unwrap_or(u8::MAX)];
        match self {
            Self::Pair => *b"P\0",
            Self::Feed => *b"F\0",
            Self::OpenTap(slot) => with_slot(b'T', slot),
            Self::CloseTap(slot) => with_slot(b't', slot),
        }
    }

    fn decode(bytes: &[u8]) -> Option<Self> {
        let of_taps = (0..TAPS).flat_map(|slot| [Self::OpenTap(slot), Self::CloseTap(slot)]);
        [Self::Pair, Self::Feed].into_iter().chain(of_taps).find(|request| request.encode() == bytes)
    }
}

/// The whole text of an answer that has descriptors. An answer without any is the text of an error.
const DONE: &[u8] = b".";

/// How long a killed helper is waited for. One that is stuck in the kernel must not keep the bus.
const EXIT_PATIENCE: Duration = Duration::from_millis(250);

/// The daemon's end. Dropping it ends the helper.
pub struct Helper {
    channel: OwnedFd,
    child: Child,
    /// The daemon's side of the feeds' filter, for it to take.
    pub publisher: Option<Publisher>,
    /// The same of the framer.
    pub framer: Option<Framer>,
}

impl Helper {
    /// Waits until the programs are loaded and tested. An error is the cause of their absence.
    pub fn start(user: Option<&Ids>, wants_framer: bool, patience: Duration) -> Result<(Self, Handles)> {
        Cause::rule_out()?;
        let (channel, theirs) =
            rustix::net::socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?;
        set_socket_timeout(&channel, Timeout::Recv, Some(patience))?;
        let mut command = Command::new("/proc/self/exe");
        command.arg0("busd").arg("--helper").stdin(theirs).stdout(Stdio::null());
        command.args(user.map(|user| format!("--helper-user={user}")));
        command.args(wants_framer.then_some("--helper-framer"));
        let child = { command }.spawn().context("cannot start the helper")?;
        let mut helper = Self { channel, child, publisher: None, framer: None };
        let handles = match helper.answer() {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                bail!("the programs did not load within {} seconds", patience.as_secs())
            }
            answer => answer.context("the helper did not answer")?.map_err(|cause| anyhow!(cause))?,
        };
        let feeds = helper.answer().context("the helper did not answer")?.map_err(io::Error::other);
        helper.publisher = (feeds.and_then(|handles| Publisher::open(Handles(handles))))
            .inspect_err(|cause| tracing::warn!("the daemon filters all feeds itself: {cause}"))
            .ok();
        let mut handles = Handles(handles);
        if wants_framer {
            helper.framer = Framer::open(&mut handles)
                .inspect_err(|cause| tracing::warn!("the daemon frames tcp: peers' messages itself: {cause}"))
                .ok();
        }
        Ok((helper, handles))
    }

    /// Lets the event loop wait for answers.
    pub fn watch(&self) -> Result<AsyncFd<OwnedFd>> {
        rustix::io::ioctl_fionbio(&self.channel, true)?;
        Ok(sys::watch(self.channel.try_clone()?, Interest::READABLE)?)
    }

    /// Asks for a pair. An outer error means that the helper is gone; after an inner one, ask again later.
    pub async fn pair(&self, watched: &AsyncFd<OwnedFd>) -> Result<Result<Pair, String>> {
        Ok(self.ask(Request::Pair, watched).await?.map(|[near, far]| Pair { near, far }))
    }

    /// Asks for one descriptor, with errors as for a pair.
    pub async fn one(&self, request: Request, watched: &AsyncFd<OwnedFd>) -> Result<Result<OwnedFd, String>> {
        Ok(self.ask(request, watched).await?.map(|[descriptor]| descriptor))
    }

    /// Waits for the helper's end, while no answer is due.
    pub async fn end(&self, watched: &AsyncFd<OwnedFd>) -> anyhow::Error {
        let unasked = watched.async_io(Interest::READABLE, |_| self.answer()).await;
        unasked.map_or_else(Into::into, |_| anyhow!("it answered without being asked"))
    }

    async fn ask<const N: usize>(
        &self,
        request: Request,
        watched: &AsyncFd<OwnedFd>,
    ) -> Result<Result<[OwnedFd; N], String>> {
        rustix::net::send(&self.channel, &request.encode(), rustix::net::SendFlags::NOSIGNAL)?;
        match watched.async_io(Interest::READABLE, |_| self.answer()).await?.map(<[OwnedFd; N]>::try_from) {
            Ok(Ok(sockets)) => Ok(Ok(sockets)),
            Ok(Err(_)) => bail!("it answered with something else than it was asked for"),
            Err(why) => Ok(Err(why)),
        }
    }

    fn answer(&self) -> io::Result<Result<Vec<OwnedFd>, String>> {
        let (mut text, mut descriptors) = ([0; 4096], Vec::new());
        match sys::receive(&self.channel, &mut text, &mut descriptors) {
            Ok(0) => Err(io::ErrorKind::UnexpectedEof.into()),
            Ok(len) if descriptors.is_empty() => Ok(Err(String::from_utf8_lossy(&text[..len]).into_owned())),
            Ok(_) => Ok(Ok(descriptors)),
            Err(rustix::io::Errno::MFILE) => Ok(Err("busd is out of descriptors".into())),
            Err(error) => Err(error.into()),
        }
    }
}

impl Drop for Helper {
    fn drop(&mut self) {
        // Killed rather than asked: it then detaches nothing, and a stopped one cannot delay the bus.
        let _ = self.child.kill();
        let killed = Instant::now();
        while matches!(self.child.try_wait(), Ok(None)) && killed.elapsed() < EXIT_PATIENCE {
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}
