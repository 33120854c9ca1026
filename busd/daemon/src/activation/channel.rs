//! The sequenced-packet socket between the daemon and the launcher: its packets, and the daemon's end.
//!
//! The daemon numbers its starts, and the launcher sends one [`Report`] for each, when it is over.

use super::child::Kill;
use super::{Failure, STARTER_ADDRESS};
use crate::aside::aside;
use crate::options::Source;
use anyhow::{Context, Result};
use rustix::net::{AddressFamily, SendFlags, SocketFlags, SocketType};
use rustix::process::Rlimit;
use std::cell::{Cell, OnceCell, RefCell};
use std::collections::HashMap;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::sync::oneshot;

/// Longer than any request. A report's text is cut to fit.
const MAX_PACKET: usize = 4096;

#[derive(Debug, PartialEq, Eq)]
pub enum Request {
    Start(u64, String),
    Kill(u64),
}

impl Request {
    fn encode(&self) -> Vec<u8> {
        match self {
            Self::Start(number, name) => [&number.to_ne_bytes()[..], b"S", name.as_bytes()].concat(),
            Self::Kill(number) => [&number.to_ne_bytes()[..], b"K"].concat(),
        }
    }

    pub fn decode(packet: &[u8]) -> Option<Self> {
        let (&number, rest) = packet.split_first_chunk()?;
        let number = u64::from_ne_bytes(number);
        match rest {
            [b'S', name @ ..] => Some(Self::Start(number, str::from_utf8(name).ok()?.into())),
            [b'K'] => Some(Self::Kill(number)),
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
    child: Cell<Option<Child>>,
    starts: Cell<u64>,
    waiting: RefCell<HashMap<u64, oneshot::Sender<Result<(), Failure>>>>,
}

impl Launcher {
    pub fn start(source: &Source, address: &str, descriptor_limit: Rlimit) -> Result<Self> {
        let (socket, theirs) =
            rustix::net::socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?;
        let mut command = Command::new("/proc/self/exe");
        command.arg0("busd").arg("--launcher").arg(source.argument()).env(STARTER_ADDRESS, address);
        // Whoever reads the bus's address from its standard output may wait for that to close.
        command.stdin(theirs).stdout(Stdio::null());
        super::sys::limit_descriptors(&mut command, descriptor_limit);
        let child = Cell::new(Some(command.spawn().context("cannot start the launcher")?));
        Ok(Self {
            socket,
            channel: OnceCell::new(),
            child,
            starts: Cell::new(0),
            waiting: RefCell::default(),
        })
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
        if let Some(mut child) = self.child.take() {
            let _ = aside(move || child.wait()).await;
        }
    }

    pub async fn run(&self, name: &str, kill: Kill) -> Result<(), Failure> {
        let number = self.starts.replace(self.starts.get() + 1);
        let (report, mut outcome) = oneshot::channel();
        self.waiting.borrow_mut().insert(number, report);
        let exchange = async {
            let channel = self.channel().ok()?;
            channel.send(&Request::Start(number, name.into()).encode()).await.ok()?;
            tokio::select! {
                outcome = &mut outcome => return outcome.ok(),
                Ok(()) = kill => channel.send(&Request::Kill(number).encode()).await.ok()?,
            }
            outcome.await.ok()
        };
        let outcome = exchange.await;
        self.waiting.borrow_mut().remove(&number);
        outcome.unwrap_or_else(|| Err(Failure::exec(name, "busd's launcher is gone; restart the bus")))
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
        for packet in [&b"short"[..], b"12345678", b"12345678X", b"12345678Ka.b", b"12345678S\xff"] {
            assert_eq!(Request::decode(packet), None);
        }
    }
}
