//! The inline lane, through `busway-lane`. That crate has no `std`, and so deals in raw descriptors.

#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::SocketAddr;

use busway_lane::{Errno, Stream};

use super::Transport;
use crate::env::deadline;

pub(super) struct Lane(Stream);

fn io_error(Errno(code): Errno) -> io::Error {
    io::Error::from_raw_os_error(code)
}

impl Lane {
    pub fn connect(address: &SocketAddr) -> io::Result<Self> {
        let path = address.as_pathname().ok_or(io::Error::other("only a path has a lane"))?;
        let stream = Stream::connect(path.as_os_str().as_bytes()).map_err(io_error)?;
        let stream = stream.ok_or(io::Error::other("the bus granted no lane"))?;
        stream.set_timeout(deadline()).map_err(io_error)?;
        Ok(Self(stream))
    }
}

impl AsFd for Lane {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the stream keeps its lane socket open until it is dropped.
        unsafe { BorrowedFd::borrow_raw(self.0.lane()) }
    }
}

impl Transport for Lane {
    fn sockets(&self) -> Vec<BorrowedFd<'_>> {
        // SAFETY: the stream keeps its unix socket open, under this number, until it is dropped.
        vec![unsafe { BorrowedFd::borrow_raw(self.0.unix().expect("the unix socket")) }, self.as_fd()]
    }

    fn write(&mut self, bytes: &[u8], fds: &[BorrowedFd]) -> io::Result<()> {
        self.0.send(bytes, &fds.iter().map(AsRawFd::as_raw_fd).collect::<Vec<_>>()).map_err(io_error)
    }

    fn read(&mut self, buffer: &mut [u8], fds: &mut VecDeque<OwnedFd>) -> io::Result<usize> {
        let mut raw = Vec::new();
        let len = self.0.recv(buffer, &mut raw).map_err(io_error)?;
        // SAFETY: the descriptors that `recv` reports are open, and the caller's to close.
        fds.extend(raw.into_iter().map(|fd| unsafe { OwnedFd::from_raw_fd(fd) }));
        Ok(len)
    }
}
