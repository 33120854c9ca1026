//! The half that zbus reads from.
//!
//! zbus asks for a message's fixed header and then for its rest. This half reads ahead, so that one system call
//! brings a message or many. It removes the tokens as zbus reaches them, and only then fetches their descriptors:
//! those of one message at most wait in the process.

use std::fmt;
use std::future::poll_fn;
use std::io::{self, IoSliceMut};
use std::mem::{self, MaybeUninit};
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use busway_lane::Incoming;
use busway_lane::MAX_DESCRIPTORS;
use rustix::io::Errno;
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags, recv, recvmsg};
use zbus::connection::socket::ReadHalf;
use zbus::export::async_trait::async_trait;
use zbus::fdo::ConnectionCredentials;

use super::Sockets;
use super::identity::Identity;

/// How much is read ahead. More of a longer message goes straight into zbus's buffer.
const AHEAD: usize = 16 * 1024;

pub(crate) struct Reader {
    sockets: Arc<Sockets>,
    identity: Identity,
    /// Has followed what zbus was given, not what was read ahead.
    incoming: Incoming,
    buffer: Box<[u8]>,
    unread: Range<usize>,
    /// A token has been removed, and none of its message given out yet.
    announced: bool,
}

impl Reader {
    pub(super) fn new(sockets: Arc<Sockets>, identity: Identity) -> Self {
        let buffer = vec![0; AHEAD].into();
        Self { sockets, identity, incoming: Incoming::START, buffer, unread: 0..0, announced: false }
    }

    /// Fills the beginning of `out` with bytes of the conversation. Zero means its end.
    fn poll_read(&mut self, context: &mut Context, out: &mut [u8]) -> Poll<io::Result<usize>> {
        loop {
            if self.unread.is_empty() {
                if (AHEAD..=self.incoming.clear_ahead()).contains(&out.len()) {
                    let count = ready!(self.sockets.poll_lane(context, out))?;
                    return Poll::Ready(Ok(self.incoming.follow(&out[..count])));
                }
                self.unread = 0..ready!(self.sockets.poll_lane(context, &mut self.buffer))?;
            }
            let unread = &self.buffer[self.unread.clone()];
            let wanted = &unread[..unread.len().min(out.len())];
            let count = self.incoming.follow(wanted);
            if count > 0 || wanted.is_empty() {
                out[..count].copy_from_slice(&wanted[..count]);
                self.unread.start += count;
                return Poll::Ready(Ok(count));
            }
            self.unread.start += 1;
            self.announced = true;
        }
    }
}

impl Sockets {
    fn poll_lane(&self, context: &mut Context, buffer: &mut [u8]) -> Poll<io::Result<usize>> {
        loop {
            let mut readiness = ready!(self.lane.poll_read_ready(context))?;
            match recv(&self.lane, &mut *buffer, RecvFlags::DONTWAIT) {
                Err(Errno::AGAIN) => readiness.clear_ready(),
                Err(error) => return Poll::Ready(Err(error.into())),
                Ok((count, _)) => {
                    // The queue is empty, and learning that from `EAGAIN` would cost each message a system call.
                    if (1..buffer.len()).contains(&count) {
                        readiness.clear_ready();
                    }
                    return Poll::Ready(Ok(count));
                }
            }
        }
    }

    /// The bus wrote them before their token, so they are there.
    fn descriptors(&self) -> io::Result<Vec<OwnedFd>> {
        let mut room = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
        let mut control = RecvAncillaryBuffer::new(&mut room);
        let flags = RecvFlags::DONTWAIT | RecvFlags::CMSG_CLOEXEC;
        let received = recvmsg(&self.unix, &mut [IoSliceMut::new(&mut [0])], &mut control, flags)?;
        if received.flags.contains(ReturnFlags::CTRUNC) {
            return Err(io::Error::other(
                "the kernel dropped a message's file descriptors: check this process's limit on open files",
            ));
        }
        let rights = control.drain().filter_map(|message| match message {
            RecvAncillaryMessage::ScmRights(fds) => Some(fds),
            _ => None,
        });
        Ok(rights.flatten().collect())
    }
}

#[async_trait]
impl ReadHalf for Reader {
    async fn recvmsg(&mut self, out: &mut [u8]) -> io::Result<(usize, Vec<OwnedFd>)> {
        let count = poll_fn(|context| self.poll_read(context, out)).await;
        if matches!(count, Ok(0) | Err(_)) {
            self.sockets.unix.connection().stop_offering();
        }
        let count = count?;
        if !self.identity.is_complete() {
            self.identity.follow(&out[..count])?;
            if let Some(name) = self.incoming.name() {
                self.identity.complete(name);
                self.sockets.unix.connection().learn_name(&self.incoming);
            }
        }
        let fds = if mem::take(&mut self.announced) { self.sockets.descriptors()? } else { Vec::new() };
        Ok((count, fds))
    }

    fn can_pass_unix_fd(&self) -> bool {
        true
    }

    async fn peer_credentials(&mut self) -> io::Result<ConnectionCredentials> {
        ConnectionCredentials::from_socket(&self.sockets.unix)
    }
}

impl fmt::Debug for Reader {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Reader").field("lane", self.sockets.lane.get_ref()).finish_non_exhaustive()
    }
}
