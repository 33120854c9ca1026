//! A connection as a stream of bytes and descriptors, on either lane. No wait outlasts the deadline.

mod hand;
mod lane;
mod unix;

use std::collections::VecDeque;
use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, TcpStream};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::sync::Arc;
use std::time::Duration;

use rustix::event::PollFlags;

pub use self::hand::Hand;
use self::lane::Lane;
use self::unix::Unix;
use crate::env::deadline;
use crate::process::ready;
use crate::{Message, field};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Via {
    /// A plain unix socket.
    Unix,
    /// The inline lane, through the `busway` crate.
    Lane,
}

/// Its descriptor polls readable when there is something to read.
trait Transport: AsFd + Send {
    /// Writes everything, with the descriptors on the first byte.
    fn write(&mut self, bytes: &[u8], fds: &[BorrowedFd]) -> io::Result<()>;

    /// The unix socket, and then the lane socket if there is one.
    fn sockets(&self) -> Vec<BorrowedFd<'_>> {
        vec![self.as_fd()]
    }

    /// Reads what there is, once the descriptor is readable.
    fn read(&mut self, buffer: &mut [u8], fds: &mut VecDeque<OwnedFd>) -> io::Result<usize>;
}

pub struct Link {
    transport: Box<dyn Transport>,
    scratch: Box<[u8]>,
    bytes: Vec<u8>,
    /// How many of `bytes` have been handed out.
    taken: usize,
    fds: VecDeque<OwnedFd>,
}

/// The value of a key in the first of a list of addresses, with its escapes undone.
pub fn address_value(address: &str, key: &str) -> Option<OsString> {
    let pairs = address.split(';').next()?.split_once(':')?.1;
    let value = pairs.split(',').find_map(|pair| pair.strip_prefix(key)?.strip_prefix('='))?;
    let mut parts = value.split('%');
    let mut bytes = Vec::from(parts.next()?);
    for part in parts {
        let (hex, rest) = part.split_at_checked(2)?;
        bytes.push(u8::from_str_radix(hex, 16).ok()?);
        bytes.extend_from_slice(rest.as_bytes());
    }
    Some(OsString::from_vec(bytes))
}

/// Text as the authentication protocol writes it.
pub fn hex(text: &str) -> String {
    text.bytes().map(|byte| format!("{byte:02x}")).collect()
}

impl Link {
    /// Connects to the first unix socket of a list of addresses, and sends nothing of D-Bus yet.
    pub fn connect(address: &str, via: Via) -> Self {
        let address = address.split(';').find(|one| one.starts_with("unix:")).unwrap_or(address);
        let socket = match (address_value(address, "path"), address_value(address, "abstract")) {
            (Some(path), None) => SocketAddr::from_pathname(path),
            (None, Some(name)) => SocketAddr::from_abstract_name(name.into_vec()),
            _ => panic!("{address:?} is not an address to connect to"),
        };
        let connect = |socket: SocketAddr| -> io::Result<Box<dyn Transport>> {
            match via {
                Via::Unix => Ok(Box::new(Unix::connect(&socket)?)),
                Via::Lane => Ok(Box::new(Lane::connect(&socket)?)),
            }
        };
        Self::new(socket.and_then(connect).unwrap_or_else(|error| panic!("{via:?} to {address}: {error}")))
    }

    /// Connects to a TCP port of 127.0.0.1.
    pub fn loopback(port: u16) -> Self {
        let stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port));
        Self::tcp(stream.unwrap_or_else(|error| panic!("port {port}: {error}")))
    }

    pub fn tcp(stream: TcpStream) -> Self {
        Self::new(Box::new(Unix::tcp(stream).expect("setting a time-out")))
    }

    /// One end of a pair of unix sockets, and the other.
    pub fn pair() -> (Self, OwnedFd) {
        let (near, far) = UnixStream::pair().expect("socketpair");
        (Self::new(Box::new(Unix(near.into()))), far.into())
    }

    /// The unix socket, and then the lane socket if there is one.
    pub fn sockets(&self) -> Vec<BorrowedFd<'_>> {
        self.transport.sockets()
    }

    fn new(transport: Box<dyn Transport>) -> Self {
        Self { transport, scratch: vec![0; 256 << 10].into(), bytes: vec![], taken: 0, fds: VecDeque::new() }
    }

    pub fn write(&mut self, bytes: &[u8], fds: &[Arc<OwnedFd>]) -> io::Result<()> {
        self.transport.write(bytes, &fds.iter().map(AsFd::as_fd).collect::<Vec<_>>())
    }

    /// Sends a line of the authentication protocol, and returns the answer.
    #[track_caller]
    pub fn ask(&mut self, line: &str) -> String {
        self.write(format!("{line}\r\n").as_bytes(), &[]).expect("writing a line");
        let Some(answer) = self.line() else { panic!("the bus hung up after {line:?}") };
        answer
    }

    /// The line that opens the authentication of this thread's user, with the NUL byte before it.
    pub fn auth_line() -> String {
        format!("\0AUTH EXTERNAL {}", hex(&rustix::process::geteuid().as_raw().to_string()))
    }

    pub fn authenticate(&mut self, with_descriptors: bool) {
        let answer = self.ask(&Self::auth_line());
        assert!(answer.starts_with("OK "), "authentication failed: {answer:?}");
        if with_descriptors {
            assert_eq!(self.ask("NEGOTIATE_UNIX_FD"), "AGREE_UNIX_FD");
        }
        self.write(b"BEGIN\r\n", &[]).expect("writing BEGIN");
    }

    fn unread(&self) -> &[u8] {
        &self.bytes[self.taken..]
    }

    pub(crate) fn has_input(&self) -> bool {
        !self.unread().is_empty() || ready(self.transport.as_fd(), PollFlags::IN, Duration::ZERO)
    }

    /// Reads more. False at the end of the stream.
    #[track_caller]
    fn fill(&mut self) -> bool {
        self.bytes.drain(..self.taken);
        self.taken = 0;
        loop {
            let ready = ready(self.transport.as_fd(), PollFlags::IN, deadline());
            assert!(ready, "nothing arrived in {:?}; {} bytes are unread", deadline(), self.bytes.len());
            match self.transport.read(&mut self.scratch, &mut self.fds) {
                Ok(len) => {
                    self.bytes.extend_from_slice(&self.scratch[..len]);
                    return len > 0;
                }
                // The bus closed a socket that it had not read to its end.
                Err(error) if error.kind() == ErrorKind::ConnectionReset => return false,
                Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
                Err(error) => panic!("cannot read from the bus: {error}"),
            }
        }
    }

    /// The next line of the authentication protocol, or `None` if the bus hangs up.
    #[track_caller]
    pub fn line(&mut self) -> Option<String> {
        loop {
            if let Some(len) = self.unread().windows(2).position(|pair| pair == b"\r\n") {
                let line = String::from_utf8_lossy(&self.unread()[..len]).into_owned();
                self.taken += len + 2;
                return Some(line);
            }
            if !self.fill() {
                return None;
            }
        }
    }

    /// The next message, or `None` if the bus hangs up.
    #[track_caller]
    pub(crate) fn message(&mut self) -> Option<Message> {
        loop {
            if let Some(bytes) = Message::length(self.unread()).and_then(|len| self.unread().get(..len)) {
                let mut message = Message::decode(bytes);
                self.taken += bytes.len();
                for _ in 0..message.field(field::UNIX_FDS).map_or(0, |count| count.number()) {
                    let fd = self.fds.pop_front().expect("a message arrived without its descriptors");
                    message.fds.push(Arc::new(fd));
                }
                assert!(self.fds.is_empty() || !self.unread().is_empty(), "descriptors without a message");
                return Some(message);
            }
            if !self.fill() {
                return None;
            }
        }
    }
}
