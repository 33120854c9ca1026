//! A stand-in's sockets, on either lane. Nothing blocks once it is connected, and the kernel closes the
//! descriptors that arrive.

use std::io::{self, IoSlice, Read};
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixStream};

use anyhow::{Context, Result, bail};
use busway_lane::{Ancillary, Endpoint, Errno, RawFd, Stream};
use busway_shared::wire::MAX_DESCRIPTORS;
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
use zbus::Address;
use zbus::address::transport::{Transport, UnixSocket};

/// The socket that an address names.
pub fn socket(address: &str) -> Result<SocketAddr> {
    let parsed: Address = address.parse().with_context(|| format!("cannot use the address {address}"))?;
    let unix = if let Transport::Unix(unix) = parsed.transport() { Some(unix.path()) } else { None };
    Ok(match unix {
        Some(UnixSocket::File(path)) => SocketAddr::from_pathname(path)?,
        Some(UnixSocket::Abstract(name)) => SocketAddr::from_abstract_name(name.as_bytes())?,
        _ => bail!("cannot replay to {address}: give one unix:path= or unix:abstract= address"),
    })
}

pub enum Link {
    Unix(UnixStream),
    Lane(Box<Stream>),
}

fn io_error(Errno(code): Errno) -> io::Error {
    io::Error::from_raw_os_error(code)
}

impl Link {
    /// Takes the lane if `inline` says so and the bus grants it.
    pub fn connect(socket: &SocketAddr, inline: bool) -> io::Result<Self> {
        if let Some(path) = socket.as_pathname().filter(|_| inline)
            && let Some(stream) = Stream::connect(path.as_os_str().as_bytes()).map_err(io_error)?
        {
            return Ok(Self::Lane(Box::new(stream)));
        }
        let stream = UnixStream::connect_addr(socket)?;
        stream.set_nonblocking(true)?;
        Ok(Self::Unix(stream))
    }

    /// What to poll for reading.
    pub fn input(&self) -> RawFd {
        match self {
            Self::Unix(stream) => stream.as_raw_fd(),
            Self::Lane(stream) => stream.lane(),
        }
    }

    /// What to poll for room.
    pub fn output(&self) -> io::Result<RawFd> {
        match self {
            Self::Unix(stream) => Ok(stream.as_raw_fd()),
            Self::Lane(stream) => stream.unix().map_err(io_error),
        }
    }

    pub fn write(&self, bytes: &[u8], fds: &[BorrowedFd]) -> io::Result<usize> {
        match self {
            Self::Unix(stream) => {
                let mut room = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
                let mut control = SendAncillaryBuffer::new(&mut room);
                if !fds.is_empty() {
                    control.push(SendAncillaryMessage::ScmRights(fds));
                }
                Ok(sendmsg(stream, &[IoSlice::new(bytes)], &mut control, SendFlags::NOSIGNAL)?)
            }
            Self::Lane(stream) => {
                let fds: Vec<_> = fds.iter().map(AsRawFd::as_raw_fd).collect();
                stream.with(|connection, lane| connection.try_send(lane, bytes, &fds)).map_err(io_error)
            }
        }
    }

    pub fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self {
            Self::Unix(stream) => stream.read(buffer),
            Self::Lane(stream) => {
                busway_lane::receive(&**stream, [buffer], &mut Ancillary::default(), libc::MSG_DONTWAIT)
                    .map_err(io_error)
            }
        }
    }
}
