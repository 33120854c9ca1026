//! The sequenced-packet socket between the daemon and the launcher: its packets, and the daemon's end.
//!
//! The daemon numbers its starts, and the launcher sends one [`Report`] for each, when it is over. A
//! re-execution replaces the daemon before the launcher, so no packet ever changes its form.

use super::child::Kill;
use super::{Failure, STARTER_ADDRESS};
use crate::state::Origin;
use anyhow::{Context, Result};
use rustix::net::SendFlags;
use rustix::process::{Pid, Rlimit};
use std::cell::{Cell, OnceCell, RefCell};
use std::collections::HashMap;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::sync::oneshot;

/// Longer than any request. A report's text is cut to fit.
const MAX_PACKET: usize = 4096;

#[derive(Debug, PartialEq, Eq)]
pub enum Request {
    Start(u64, String),
    Kill(u64),
    /// Become the installed program.
    Reexecute,
}

impl Request {
    fn encode(&self) -> Vec<u8> {
        match self {
            Self::Start(number, name) => [&number.to_ne_bytes()[..], b"S", name.as_bytes()].concat(),
            Self::Kill(number) => [&number.to_ne_bytes()[..], b"K"].concat(),
            Self::Reexecute => [&[0; 8][..], b"X"].concat(),
        }
    }

    pub fn decode(packet: &[u8]) -> Option<Self> {
        let (&number, rest) = packet.split_first_chunk()?;
        let number = u64::from_ne_bytes(number);
        match rest {
            [b'S', name @ ..] => Some(Self::Start(number, str::from_utf8(name).ok()?.into())),
            [b'K'] => Some(Self::Kill(number)),
            [b'X'] => Some(Self::Reexecute),
            _ => None,
        }
    }
}

#[derive(Debug, PartialEq, Eq)]
pub struct Report(pub u64, pub Result<(), Failure>);

impl Report {
    pub fn encode(&self) -> Vec<u8> {
        let failure = self.1.as_ref().err().map(|Failure { name, text }| format!("{name} {text}"));
        let mut packet = [&self.0.to_ne_bytes(), failure.unwrap_or_default().as_bytes()].concat();
        packet.truncate(MAX_PACKET);
        packet
    }

    fn decode(packet: &[u8]) -> Option<Self> {
        let (&number, rest) = packet.split_first_chunk()?;
        let rest = String::from_utf8_lossy(rest);
        let failure =
            rest.split_once(' ').map(|(name, text)| Failure { name: name.into(), text: text.into() });
        Some(Self(u64::from_ne_bytes(number), failure.map_or(Ok(()), Err)))
    }
}

/// Either end.
pub struct Channel(AsyncFd<OwnedFd>);

impl Channel {
    pub fn new(socket: OwnedFd) -> io::Result<Self> {
        rustix::io::ioctl_fionbio(&socket, true)?;
        crate::sys::watch(socket, Interest::READABLE | Interest::WRITABLE).map(Self)
    }

    pub async fn send(&self, packet: &[u8]) -> io::Result<()> {
        let send = |socket: &OwnedFd| Ok(rustix::net::send(socket, packet, SendFlags::NOSIGNAL)?);
        self.0.async_io(Interest::WRITABLE, send).await.map(drop)
    }

    /// `None` once the other end has gone.
    pub async fn receive(&self) -> Option<Vec<u8>> {
        let mut packet = vec![0; MAX_PACKET];
        let read = |socket: &OwnedFd| Ok(rustix::io::read(socket, &mut packet[..])?);
        let len = self.0.async_io(Interest::READABLE, read).await.ok().filter(|&len| len > 0)?;
        packet.truncate(len);
        Some(packet)
    }
}

/// The daemon's end. Dropping it ends the launcher.
pub struct Launcher {
    socket: OwnedFd,
    /// Made on first use, since there is no event loop yet when the launcher starts.
    channel: OnceCell<Channel>,
    /// Until it has been reaped.
    pid: Cell<Option<i32>>,
    waiting: RefCell<HashMap<u64, oneshot::Sender<Outcome>>>,
}

type Outcome = Result<(), Failure>;

impl AsFd for Launcher {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

impl Launcher {
    pub fn start(origin: &Origin, address: &str, descriptor_limit: Rlimit) -> Result<Self> {
        let (socket, theirs) = crate::sys::packet_pair()?;
        let mut command = Command::new("/proc/self/exe");
        command.arg0("busd").arg("--launcher").arg(origin.source.argument()).env(STARTER_ADDRESS, address);
        command.arg(crate::installed::argument(&origin.installed));
        // Whoever reads the bus's address from its standard output may wait for that to close.
        command.stdin(theirs).stdout(Stdio::null());
        super::sys::limit_descriptors(&mut command, descriptor_limit);
        let child = command.spawn().context("cannot start the launcher")?;
        Ok(Self::new(socket, Some(Pid::from_child(&child).as_raw_pid())))
    }

    pub fn new(socket: OwnedFd, pid: Option<i32>) -> Self {
        Self { socket, channel: OnceCell::new(), pid: Cell::new(pid), waiting: RefCell::default() }
    }

    pub fn pid(&self) -> Option<i32> {
        self.pid.get()
    }

    /// How many reports have yet to come.
    pub fn awaited(&self) -> usize {
        self.waiting.borrow().len()
    }

    fn channel(&self) -> io::Result<&Channel> {
        if let Some(channel) = self.channel.get() {
            return Ok(channel);
        }
        let channel = Channel::new(self.socket.try_clone()?)?;
        Ok(self.channel.get_or_init(|| channel))
    }

    /// Hands out the reports until the launcher ends.
    pub async fn attend(&self) {
        while let Ok(channel) = self.channel()
            && let Some(Report(number, outcome)) = channel.receive().await.as_deref().and_then(Report::decode)
        {
            if let Some(waiting) = self.waiting.borrow_mut().remove(&number) {
                let _ = waiting.send(outcome);
            }
        }
        tracing::warn!("the launcher is gone, so only systemd can start services until the bus is restarted");
        crate::connection::hang_up(&self.socket);
        self.waiting.borrow_mut().clear();
        if let Some(pid) = self.pid.get().and_then(Pid::from_raw) {
            let _ = super::child::wait(pid, std::future::pending()).await;
            self.pid.set(None);
        }
    }

    /// Where the report on a start arrives.
    pub fn expect(&self, number: u64) -> oneshot::Receiver<Outcome> {
        let (report, outcome) = oneshot::channel();
        self.waiting.borrow_mut().insert(number, report);
        outcome
    }

    pub async fn ask(&self, number: u64, name: &str) {
        if self.send(Request::Start(number, name.into())).await.is_err() {
            self.waiting.borrow_mut().remove(&number);
        }
    }

    pub async fn outcome(
        &self,
        (number, name): (u64, &str),
        mut report: oneshot::Receiver<Outcome>,
        kill: Kill,
    ) -> Outcome {
        let exchange = async {
            tokio::select! {
                outcome = &mut report => return outcome.ok(),
                Ok(()) = kill => self.send(Request::Kill(number)).await.ok()?,
            }
            report.await.ok()
        };
        let outcome = exchange.await;
        self.waiting.borrow_mut().remove(&number);
        outcome.unwrap_or_else(|| Err(Failure::exec(name, "busd's launcher is gone; restart the bus")))
    }

    pub async fn reexecute(&self) {
        // If it has gone, attending to it tells.
        let _ = self.send(Request::Reexecute).await;
    }

    async fn send(&self, request: Request) -> io::Result<()> {
        self.channel()?.send(&request.encode()).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn packets_arrive_as_they_were_sent() {
        for request in [Request::Start(7, "a.b".into()), Request::Kill(u64::MAX)] {
            assert_eq!(Request::decode(&request.encode()), Some(request));
        }
        for report in [Report(1, Ok(())), Report(2, Err(Failure::exec("a.b", "no such file")))] {
            assert_eq!(Report::decode(&report.encode()), Some(report));
        }
    }

    #[test]
    fn anything_else_is_no_request() {
        for packet in [&b"short"[..], b"12345678", b"12345678Y", b"12345678Ka.b", b"12345678S\xff"] {
            assert_eq!(Request::decode(packet), None);
        }
    }
}
