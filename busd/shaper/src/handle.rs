//! The bus's end of the network helper. It holds a socket, and no capability, program, link or map.

use crate::protocol::{self, Request};
use crate::{Flow, Plan, Programs, Report, StreamId};
use rustix::process::{Pid, WaitId, WaitIdOptions, WaitIdStatus, waitid};
use serde::de::DeserializeOwned;
use std::io::{self, BufReader};
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

/// How long the helper may take to clean up. One that is stopped must not keep the bus.
const EXIT_PATIENCE: Duration = Duration::from_secs(10);

/// How often the helper is asked whether its successor has loaded its programs.
const SUCCESSOR_PERIOD: Duration = Duration::from_millis(20);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The request was wrong or past a limit, or the kernel refused it.
    #[error("{0}")]
    Refused(String),
    /// Nothing is limited any more, and all further requests fail.
    #[error("the network helper is gone ({0}); restart the bus to shape and guard again")]
    Gone(#[from] io::Error),
}

/// The running helper. Dropping it waits until it has taken all that is ours off the host.
pub struct Helper {
    socket: UnixStream,
    handle: Handle,
    /// A child of this process.
    pid: AtomicU32,
}

impl Helper {
    /// Runs `command`, which is `busd --network-helper`, and waits until the plan is in force on those of its
    /// interfaces that exist. `patience` is for each answer: the helper may be waiting for the verifier, or a module.
    pub fn start(mut command: Command, plan: &Plan, patience: Duration) -> Result<Self, Error> {
        plan.check().map_err(Error::Refused)?;
        let (socket, theirs) = UnixStream::pair()?;
        socket.set_read_timeout(Some(patience))?;
        socket.set_write_timeout(Some(patience))?;
        let child = command.stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).spawn()?;
        // It holds a copy of the helper's end, which would hide the helper's exit.
        drop(command);
        let helper = Self::adopt(socket, child.id())?;
        helper.handle.exchange::<()>(plan)?;
        Ok(helper)
    }

    /// Takes over the [socket](AsFd) and the [pid](Self::pid) of one that this process's earlier program had.
    pub fn adopt(socket: UnixStream, pid: u32) -> io::Result<Self> {
        let handle = Handle(Arc::new(Mutex::new(BufReader::new(socket.try_clone()?))));
        Ok(Self { socket, handle, pid: pid.into() })
    }

    /// Has the installed program take its place, with all that is in force. Requests are served meanwhile. After a
    /// refusal the old one goes on.
    pub async fn replace(&self) -> Result<(), Error> {
        let successor = self.handle.ask(Request::StartSuccessor).await?;
        let outcome = loop {
            tokio::time::sleep(SUCCESSOR_PERIOD).await;
            match self.handle.ask(Request::HandOver).await {
                Ok(false) => {}
                outcome => break outcome,
            }
        };
        let ended = if outcome.is_ok() { self.pid.swap(successor, Ordering::Relaxed) } else { successor };
        // No later program would know of it.
        let _ = tokio::time::timeout(
            EXIT_PATIENCE,
            tokio::task::spawn_blocking(move || wait(ended, WaitIdOptions::empty())),
        )
        .await;
        outcome.map(drop)
    }

    pub fn handle(&self) -> Handle {
        self.handle.clone()
    }

    pub fn pid(&self) -> u32 {
        self.pid.load(Ordering::Relaxed)
    }

    /// Starts a thread that logs it if the helper is killed, since no request may ever find out.
    pub fn watch(&self) -> io::Result<()> {
        let pid = self.pid();
        let watch = move || {
            if let Ok(Some(status)) = wait(pid, WaitIdOptions::NOWAIT)
                && status.exit_status() != Some(0)
            {
                tracing::error!(
                    "the network helper has died: nothing is shaped or guarded until the bus restarts"
                );
            }
        };
        std::thread::Builder::new().name("network-watch".into()).spawn(watch).map(drop)
    }
}

fn wait(pid: u32, options: WaitIdOptions) -> rustix::io::Result<Option<WaitIdStatus>> {
    let pid = pid.try_into().ok().and_then(Pid::from_raw).ok_or(rustix::io::Errno::CHILD)?;
    rustix::io::retry_on_intr(|| waitid(WaitId::Pid(pid), WaitIdOptions::EXITED | options))
}

impl AsFd for Helper {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

impl Drop for Helper {
    fn drop(&mut self) {
        let _ = self.socket.shutdown(Shutdown::Both);
        let asked = Instant::now();
        while matches!(wait(self.pid(), WaitIdOptions::NOHANG), Ok(None)) && asked.elapsed() < EXIT_PATIENCE {
            std::thread::sleep(Duration::from_millis(5));
        }
    }
}

/// Makes requests, from any Tokio runtime. Each renews the [`LEASE`](crate::LEASE).
#[derive(Clone)]
pub struct Handle(Arc<Mutex<BufReader<UnixStream>>>);

impl Handle {
    /// Adds a stream on all shaped interfaces, or changes it. `rate` limits the stream itself. It is refused
    /// beyond [`MAX_STREAMS`](crate::MAX_STREAMS) and [`MAX_FLOWS`](crate::MAX_FLOWS). Of streams that have the
    /// very same flow, the one with the lowest id gets its packets.
    pub async fn set_stream(&self, id: StreamId, flows: Vec<Flow>, rate: Option<u64>) -> Result<(), Error> {
        self.ask(Request::SetStream { id, flows, rate }).await
    }

    /// With the last stream, all limits go too.
    pub async fn remove_stream(&self, id: StreamId) -> Result<(), Error> {
        self.ask(Request::RemoveStream(id)).await
    }

    /// Limits the background of a shaped interface, also of one that is absent for now. Without a limit, its
    /// packets do not go through the ifb device. A limit is refused while there is no stream.
    pub async fn set_background(&self, interface: &str, rate: Option<u64>) -> Result<(), Error> {
        self.ask(Request::SetBackground { interface: interface.into(), rate }).await
    }

    /// The interfaces as they are now, and all counters. It is cheap enough to ask ten times a second.
    pub async fn report(&self) -> Result<Report, Error> {
        self.ask(Request::Report).await
    }

    pub async fn programs(&self) -> Result<Programs, Error> {
        self.ask(Request::Programs).await
    }

    /// Keeps the limits in force. If the helper is gone, the next request tells.
    pub(crate) fn renew(&self) {
        let _ =
            protocol::send(self.0.lock().unwrap_or_else(PoisonError::into_inner).get_ref(), &Request::Renew);
    }

    async fn ask<T: DeserializeOwned + Send + 'static>(&self, request: Request) -> Result<T, Error> {
        // On a thread, an exchange is completed even if its caller gives up.
        let handle = self.clone();
        tokio::task::spawn_blocking(move || handle.exchange(&request)).await.map_err(io::Error::from)?
    }

    fn exchange<T: DeserializeOwned>(&self, request: &impl serde::Serialize) -> Result<T, Error> {
        let mut channel = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let answer = protocol::send(channel.get_ref(), request)
            .and_then(|()| protocol::receive::<Result<T, String>>(&mut *channel));
        if answer.is_err() {
            // A late answer would be taken for the next request's.
            let _ = channel.get_ref().shutdown(Shutdown::Both);
        }
        let in_words = |error: io::Error| match error.kind() {
            io::ErrorKind::WouldBlock => io::Error::other("it took too long to answer"),
            io::ErrorKind::UnexpectedEof => io::Error::other("it has exited"),
            _ => error,
        };
        answer.map_err(in_words)?.map_err(Error::Refused)
    }
}
