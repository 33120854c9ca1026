//! A connection's lane socket and unix socket, as the one socket that zbus expects.
//!
//! Nothing here waits inside a system call, and a future that is dropped while it waits has moved no byte.

mod identity;
mod reader;
mod sys;
mod writer;

use std::io;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use busway_lane::{Errno, Listener, Request};
use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, timerfd_create, timerfd_settime,
};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::runtime::Handle;
use zbus::Guid;
use zbus::connection::socket::{Socket, Split};

use self::identity::Identity;
pub(crate) use self::identity::is_known;
use self::reader::Reader;
use self::sys::Unix;
pub(crate) use self::sys::{MappedRing, watch};
use self::writer::Writer;

pub(crate) struct LaneSocket(Reader, Writer);

impl LaneSocket {
    /// Asks the bus whose ordinary socket is at `path` for a lane. Whatever prevents that, an ordinary connection
    /// either works or reports it.
    pub async fn connect(path: &[u8], guid: Option<&Guid<'_>>) -> Option<Self> {
        let runtime = Handle::try_current().ok()?;
        let request = Listener::find(path)?.request().ok()??;
        let lane = tokio::select! {
            // A thread that was busy past the deadline finds the answer all the same.
            biased;
            lane = answer(&request) => lane.ok()?,
            _ = sleep(Duration::from_millis(request.patience)) => return None,
        };
        let lane = watch(lane, Interest::READABLE).ok()?;
        let sockets = Arc::new(Sockets { lane, unix: Unix::new(request.connection) });
        Some(Self(Reader::new(sockets.clone(), Identity::new(guid)), Writer::new(sockets, runtime)))
    }
}

async fn answer(request: &Request) -> io::Result<OwnedFd> {
    let unix = watch(sys::borrow(request.connection.unix()), Interest::READABLE)?;
    unix.async_io(Interest::READABLE, |_| request.answer().map(sys::own).map_err(io_error)).await
}

/// Tokio's own panics in a runtime without timers, which is all that zbus needs, and returns at once in a paused one.
async fn sleep(time: Duration) -> io::Result<()> {
    let timer = timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?;
    let it_value = time.try_into().map_err(io::Error::other)?;
    timerfd_settime(
        &timer,
        TimerfdTimerFlags::empty(),
        &Itimerspec { it_interval: Default::default(), it_value },
    )?;
    watch(timer, Interest::READABLE)?.readable().await.map(drop)
}

impl Socket for LaneSocket {
    type ReadHalf = Reader;
    type WriteHalf = Writer;

    fn split(self) -> Split<Reader, Writer> {
        Split::new(self.0, self.1)
    }
}

/// What the halves share. The bus sees a disconnection once both are gone.
struct Sockets {
    lane: AsyncFd<OwnedFd>,
    unix: Unix,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn io_error(Errno(code): Errno) -> io::Error {
    io::Error::from_raw_os_error(code)
}
