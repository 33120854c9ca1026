//! A socket to the bus, as zbus gets it: one that can stop reading between two messages.
//!
//! What zbus has read dies with this program, and what it has not stays in the socket or with the bus. So it never
//! gets a byte beyond the message that it asks for. No method takes a descriptor, and the line passes none.

use rustix::net::{RecvFlags, SendFlags};
use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::Arc;
use tokio::io::Interest;
use tokio::net::UnixStream;
use tokio::sync::{Notify, watch};
use zbus::Message;
use zbus::connection::Builder;
use zbus::connection::socket::{BoxedSplit, ReadHalf, Split, WriteHalf};
use zbus::message::Type;

/// zbus wants one for a connection that has had its handshake, and nothing asks it for that.
const ANY_GUID: &str = "00000000000000000000000000000000";

/// Stops the reading of one line.
pub struct Valve {
    is_closed: watch::Sender<bool>,
    answered: Arc<Notify>,
}

/// Begins a connection on a copy of the socket. Unless that `is_fresh`, it has had its handshake and its Hello.
pub fn open(
    socket: &std::os::unix::net::UnixStream,
    is_fresh: bool,
) -> io::Result<(Builder<'static>, Valve)> {
    socket.set_nonblocking(true)?;
    let bytes = Bytes(Arc::new(UnixStream::from_std(socket.try_clone()?)?));
    let valve = Valve { is_closed: watch::Sender::new(false), answered: Arc::default() };
    let reader = Reader { bytes: bytes.clone(), is_closed: valve.is_closed.subscribe(), has_ended: false };
    let writer = Writer { bytes, answered: valve.answered.clone() };
    let halves: BoxedSplit = Split::new(Box::new(reader), Box::new(writer));
    Ok((
        if is_fresh { Builder::socket(halves) } else { Builder::authenticated_socket(halves, ANY_GUID) },
        valve,
    ))
}

impl Valve {
    /// The last message is then a call that [`is_last`].
    pub fn close(&self) {
        self.is_closed.send_replace(true);
    }

    /// Waits until an object server has answered that call, and so has taken all others.
    pub async fn drained(&self) {
        self.answered.notified().await;
    }
}

/// The bus gives every real message a sender.
pub fn is_last(message: &Message) -> bool {
    message.header().sender().is_none()
}

#[derive(Debug)]
struct Reader {
    bytes: Bytes,
    is_closed: watch::Receiver<bool>,
    has_ended: bool,
}

#[async_trait::async_trait]
impl ReadHalf for Reader {
    async fn receive_message(
        &mut self,
        number: u64,
        begun: &mut Vec<u8>,
        descriptors: &mut Vec<OwnedFd>,
    ) -> zbus::Result<Message> {
        if self.has_ended {
            // An error would close the connection, which still has answers to write.
            return std::future::pending().await;
        }
        if begun.is_empty() {
            self.has_ended = tokio::select! {
                biased;
                _ = self.is_closed.wait_for(|is_closed| *is_closed) => true,
                peeked = self.bytes.peek() => peeked.map(|_| false)?,
            };
        }
        if self.has_ended {
            return Message::method_call("/", "Last").build(&());
        }
        self.bytes.receive_message(number, begun, descriptors).await
    }

    async fn recvmsg(&mut self, buffer: &mut [u8]) -> io::Result<(usize, Vec<OwnedFd>)> {
        self.bytes.recvmsg(buffer).await
    }
}

#[derive(Debug)]
struct Writer {
    bytes: Bytes,
    answered: Arc<Notify>,
}

#[async_trait::async_trait]
impl WriteHalf for Writer {
    async fn send_message(&mut self, message: &Message) -> zbus::Result<()> {
        if message.message_type() == Type::Error && message.header().destination().is_none() {
            self.answered.notify_one();
            return Ok(());
        }
        self.bytes.send_message(message).await
    }

    async fn sendmsg(&mut self, buffer: &[u8], descriptors: &[BorrowedFd<'_>]) -> io::Result<usize> {
        self.bytes.sendmsg(buffer, descriptors).await
    }

    async fn close(&mut self) -> io::Result<()> {
        self.bytes.close().await
    }
}

/// The plain socket, to which zbus's traits add the reading and writing of a whole message.
#[derive(Clone, Debug)]
struct Bytes(Arc<UnixStream>);

impl Bytes {
    async fn peek(&self) -> io::Result<usize> {
        self.read(&mut [0], RecvFlags::PEEK).await
    }

    async fn read(&self, buffer: &mut [u8], flags: RecvFlags) -> io::Result<usize> {
        self.0.async_io(Interest::READABLE, || Ok(rustix::net::recv(&self.0, &mut *buffer, flags)?.0)).await
    }
}

#[async_trait::async_trait]
impl ReadHalf for Bytes {
    async fn recvmsg(&mut self, buffer: &mut [u8]) -> io::Result<(usize, Vec<OwnedFd>)> {
        Ok((self.read(buffer, RecvFlags::empty()).await?, Vec::new()))
    }
}

#[async_trait::async_trait]
impl WriteHalf for Bytes {
    async fn sendmsg(&mut self, buffer: &[u8], _: &[BorrowedFd<'_>]) -> io::Result<usize> {
        let send = || Ok(rustix::net::send(&self.0, buffer, SendFlags::NOSIGNAL)?);
        self.0.async_io(Interest::WRITABLE, send).await
    }

    /// The socket outlives its connections.
    async fn close(&mut self) -> io::Result<()> {
        Ok(())
    }
}
