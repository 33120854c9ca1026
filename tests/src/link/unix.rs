//! A plain socket: a unix one, with descriptors, or TCP.

use std::collections::VecDeque;
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::net::TcpStream;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::{SocketAddr, UnixStream};

use rustix::io::retry_on_intr;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage,
    SendFlags, recvmsg, sendmsg,
};

use super::Transport;
use crate::env::deadline;

/// Room for as many descriptors as the kernel passes at once.
const CONTROL_LEN: usize = rustix::cmsg_space!(ScmRights(253));

pub(super) struct Unix(pub OwnedFd);

impl Unix {
    pub fn connect(address: &SocketAddr) -> io::Result<Self> {
        let stream = UnixStream::connect_addr(address)?;
        stream.set_write_timeout(Some(deadline()))?;
        Ok(Self(stream.into()))
    }

    pub fn tcp(stream: TcpStream) -> io::Result<Self> {
        stream.set_write_timeout(Some(deadline()))?;
        Ok(Self(stream.into()))
    }
}

impl AsFd for Unix {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Transport for Unix {
    fn write(&mut self, mut bytes: &[u8], mut fds: &[BorrowedFd]) -> io::Result<()> {
        while !bytes.is_empty() {
            let mut space = [MaybeUninit::uninit(); CONTROL_LEN];
            let mut control = SendAncillaryBuffer::new(&mut space);
            assert!(fds.is_empty() || control.push(SendAncillaryMessage::ScmRights(fds)));
            let slices = [IoSlice::new(bytes)];
            let len = retry_on_intr(|| sendmsg(&self.0, &slices, &mut control, SendFlags::NOSIGNAL))?;
            (bytes, fds) = (&bytes[len..], &[]);
        }
        Ok(())
    }

    fn read(&mut self, buffer: &mut [u8], fds: &mut VecDeque<OwnedFd>) -> io::Result<usize> {
        let mut space = [MaybeUninit::uninit(); CONTROL_LEN];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let flags = RecvFlags::DONTWAIT | RecvFlags::CMSG_CLOEXEC;
        let received = recvmsg(&self.0, &mut [IoSliceMut::new(buffer)], &mut control, flags)?;
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(rights) = message {
                fds.extend(rights);
            }
        }
        Ok(received.bytes)
    }
}
