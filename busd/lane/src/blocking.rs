//! Gives a connection's steps the manners of `sendmsg` and `recvmsg` on a unix socket: blocking, timeouts,
//! `MSG_WAITALL`, `EINTR` and SIGPIPE.
//!
//! All waiting is done in `poll`, with no lock held and no destructor pending. So a wait delays no other thread,
//! and can be left by cancellation or `siglongjmp`.

use core::ffi::{c_int, c_short};

use super::connection::{Ancillary, Connection, Read};
use super::gather::Gather;
use super::sys::{self, Errno, Piece, RawFd, Result, Timeout};

/// How long a write that must not block waits on a full unix socket, in milliseconds. The program polls the lane
/// socket, which is always writable, and would spin.
const BRIEFLY: u64 = 10;

/// Only one in so many of those writes waits. libdbus tries again for each message that it queues, without polling.
const REFUSALS_PER_WAIT: u8 = 64;

/// The longest single wait on the unix socket, whose number another thread may change meanwhile.
const RENUMBERING: u64 = 200;

/// A connection behind its lock.
pub trait Endpoint {
    /// Runs one step with the connection and its lane socket.
    fn with<T>(&self, step: impl FnOnce(&mut Connection, RawFd) -> Result<T>) -> Result<T>;

    /// Waits as `poll` does for one descriptor.
    fn poll(&self, fd: RawFd, events: c_short, timeout: c_int) -> Result<()> {
        sys::poll(fd, events, timeout)
    }
}

/// Writes as `sendmsg` does. Heeds `MSG_DONTWAIT` and `MSG_NOSIGNAL`.
pub fn send(endpoint: &impl Endpoint, pieces: &[Piece], mut control: &[u8], flags: c_int) -> Result<usize> {
    let (mut left, mut total) = (Gather::new(pieces), 0);
    let mut patience = None;
    let error = loop {
        match endpoint.with(|connection, lane| connection.write(lane, left, control)) {
            Ok(count) => {
                (left, total, control) = (left.skip(count), total + count, &[]);
                if left.is_empty() {
                    return Ok(total);
                }
            }
            Err(Errno::AGAIN) => {
                if let Err(error) = wait(endpoint, Direction::Out { begun: total > 0 }, flags, &mut patience)
                {
                    break error;
                }
            }
            Err(error) => break error,
        }
    };
    if total > 0 {
        return Ok(total);
    }
    if error == Errno(libc::EPIPE) && flags & libc::MSG_NOSIGNAL == 0 {
        sys::raise_sigpipe();
    }
    Err(error)
}

/// Reads as `recvmsg` does. Heeds `MSG_DONTWAIT`, `MSG_WAITALL`, `MSG_PEEK` and `MSG_CMSG_CLOEXEC`.
pub fn receive<'a>(
    endpoint: &impl Endpoint,
    buffers: impl IntoIterator<Item = &'a mut [u8]>,
    ancillary: &mut Ancillary,
    flags: c_int,
) -> Result<usize> {
    // After a peek, `poll` cannot tell new bytes from those seen already.
    let all = flags & (libc::MSG_WAITALL | libc::MSG_PEEK) == libc::MSG_WAITALL;
    let (mut total, mut patience) = (0, None);
    for mut buffer in buffers {
        while !buffer.is_empty() {
            let waited =
                match endpoint.with(|connection, lane| connection.read(lane, buffer, ancillary, flags)) {
                    Ok(Read::Bytes { count, more }) if more || all => {
                        total += count;
                        buffer = buffer.get_mut(count..).unwrap_or_default();
                        continue;
                    }
                    Ok(Read::Bytes { count, .. }) => return Ok(total + count),
                    Ok(Read::End) => return Ok(total),
                    Err(Errno::AGAIN) if flags & libc::MSG_DONTWAIT == 0 && (total == 0 || all) => {
                        wait(endpoint, Direction::In { begun: total > 0 }, flags, &mut patience)
                    }
                    Err(error) => Err(error),
                };
            if let Err(error) = waited {
                return if total > 0 { Ok(total) } else { Err(error) };
            }
        }
    }
    Ok(total)
}

/// What a call waits for. `begun` says that it has moved some bytes already.
#[derive(Clone, Copy)]
enum Direction {
    In { begun: bool },
    Out { begun: bool },
}

/// How long a call may wait in all. The times are those of [`sys::now`].
#[derive(Clone, Copy)]
enum Patience {
    Brief(u64),
    Timeout(u64),
    Endless,
}

/// Waits until the next step is worth trying, or fails as the call should.
fn wait(
    endpoint: &impl Endpoint,
    direction: Direction,
    flags: c_int,
    known: &mut Option<Patience>,
) -> Result<()> {
    let (fd, patience) = endpoint.with(|connection, lane| {
        let fd = if matches!(direction, Direction::In { .. }) { lane } else { connection.unix().raw() };
        Ok((fd, known.map_or_else(|| Patience::new(connection, direction, flags), Ok)?))
    })?;
    *known = Some(patience);
    let left = match patience {
        Patience::Brief(end) | Patience::Timeout(end) => end.saturating_sub(sys::now()),
        Patience::Endless => u64::MAX,
    };
    let (events, timeout, begun) = match direction {
        _ if left == 0 => return Err(Errno::AGAIN),
        Direction::Out { begun: true } if matches!(patience, Patience::Brief(_)) => return Err(Errno::AGAIN),
        Direction::Out { begun } => (libc::POLLOUT, left.min(RENUMBERING), begun),
        Direction::In { begun } => (libc::POLLIN, left, begun),
    };
    match (endpoint.poll(fd, events, c_int::try_from(timeout).unwrap_or(c_int::MAX)), patience) {
        (Err(Errno::INTERRUPTED), Patience::Brief(_)) => Err(Errno::AGAIN),
        // `poll` is never restarted, and does not say which signal came.
        (Err(Errno::INTERRUPTED), Patience::Endless) if !begun && sys::all_handlers_restart() => Ok(()),
        (result, _) => result,
    }
}

impl Patience {
    fn new(connection: &mut Connection, direction: Direction, flags: c_int) -> Result<Self> {
        let nonblocking = flags & libc::MSG_DONTWAIT != 0 || connection.is_nonblocking();
        let option = match direction {
            Direction::In { .. } if nonblocking => return Err(Errno::AGAIN),
            Direction::Out { .. } if nonblocking => {
                let waits = connection.count_refusal().is_multiple_of(REFUSALS_PER_WAIT);
                return if waits { Ok(Self::Brief(sys::now() + BRIEFLY)) } else { Err(Errno::AGAIN) };
            }
            Direction::In { .. } => libc::SO_RCVTIMEO,
            Direction::Out { .. } => libc::SO_SNDTIMEO,
        };
        let timeout: Timeout = sys::option(connection.unix().raw(), option)?;
        Ok(match timeout.map(|part| u64::try_from(part).unwrap_or(0)) {
            [0, 0] => Self::Endless,
            // The clock is read rounded down, and a timeout must not come early.
            [seconds, micros] => Self::Timeout(
                seconds.saturating_mul(1000).saturating_add(sys::now() + micros.div_ceil(1000) + 1),
            ),
        })
    }
}
