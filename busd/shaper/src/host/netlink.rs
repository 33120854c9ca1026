//! Requests to rtnetlink, and its news.
//!
//! Answers are picked apart attribute by attribute. They describe other people's links and filters too, and one
//! attribute that the crate does not know must not hide the rest.

use netlink_packet_core::{
    DefaultNla, Emitable, ErrorBuffer, NLM_F_ACK, NLM_F_ACK_TLVS, NLM_F_DUMP, NLM_F_DUMP_INTR, NLM_F_REQUEST,
    NLMSG_DONE, NLMSG_ERROR, NetlinkBuffer, NetlinkMessage, Nla, NlasIterator,
};
use netlink_packet_route::link::LinkHeader;
use netlink_packet_route::{AddressFamily, RouteNetlinkMessage};
use netlink_sys::protocols::NETLINK_ROUTE;
use netlink_sys::{Socket, SocketAddr};
use rustix::io::Errno;
use std::cell::Cell;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};

/// A request that the kernel refused.
#[derive(Debug, thiserror::Error)]
#[error("{words}{errno}")]
pub struct Refusal {
    pub errno: Errno,
    /// Its own explanation, if it gave one.
    words: String,
}

impl From<io::Error> for Refusal {
    fn from(error: io::Error) -> Self {
        Self { errno: Errno::from_io_error(&error).unwrap_or(Errno::BADMSG), words: String::new() }
    }
}

pub struct Netlink {
    socket: Socket,
    port: u32,
    sequence: Cell<u32>,
}

impl Netlink {
    pub fn open() -> io::Result<Self> {
        let mut socket = Socket::new(NETLINK_ROUTE)?;
        let port = socket.bind_auto()?.port_number();
        socket.connect(&SocketAddr::new(0, 0))?;
        socket.set_cap_ack(true)?;
        socket.set_ext_ack(true)?;
        Ok(Self { socket, port, sequence: Cell::new(0) })
    }

    /// What the news of our own changes to qdiscs and filters carry.
    pub fn port(&self) -> u32 {
        self.port
    }

    /// Returns the payloads of the answer.
    pub fn request(&self, message: RouteNetlinkMessage, flags: u16) -> Result<Vec<Vec<u8>>, Refusal> {
        self.exchange(message, flags | NLM_F_ACK).map(|(payloads, _)| payloads)
    }

    /// Tries again, a few times, while the list changes under it.
    pub fn dump(&self, message: &RouteNetlinkMessage) -> Result<Vec<Vec<u8>>, Refusal> {
        let mut attempts = 0;
        loop {
            let (payloads, flags) = self.exchange(message.clone(), NLM_F_DUMP)?;
            attempts += 1;
            if flags & NLM_F_DUMP_INTR == 0 || attempts == 8 {
                return Ok(payloads);
            }
        }
    }

    /// Also returns all flags that the answer's messages had.
    fn exchange(&self, message: RouteNetlinkMessage, flags: u16) -> Result<(Vec<Vec<u8>>, u16), Refusal> {
        let sequence = self.sequence.get().wrapping_add(1);
        self.sequence.set(sequence);
        let mut message = NetlinkMessage::from(message);
        (message.header.flags, message.header.sequence_number) = (NLM_F_REQUEST | flags, sequence);
        message.finalize();
        self.socket.send(&emit(&message), 0)?;

        let (mut payloads, mut seen) = (Vec::new(), 0);
        loop {
            let (datagram, _) = self.socket.recv_from_full()?;
            for one in messages(&datagram).filter(|one| one.sequence_number() == sequence) {
                seen |= one.flags();
                if !matches!(one.message_type(), NLMSG_DONE | NLMSG_ERROR) {
                    payloads.push(one.payload().to_vec());
                    continue;
                }
                return refusal(&one).map_or(Ok((payloads, seen)), Err);
            }
        }
    }
}

fn refusal(end: &NetlinkBuffer<&[u8]>) -> Option<Refusal> {
    /// The code, and the request's header.
    const BEFORE_ATTRIBUTES: usize = 20;
    const NLMSGERR_ATTR_MSG: u16 = 1;
    let code = ErrorBuffer::new_checked(end.payload()).ok()?.code()?;
    let attributes = end.payload().get(BEFORE_ATTRIBUTES..).filter(|_| end.flags() & NLM_F_ACK_TLVS != 0);
    let words = attributes.and_then(|attributes| text(attributes, NLMSGERR_ATTR_MSG));
    Some(Refusal {
        errno: Errno::from_raw_os_error(code.get().saturating_abs().min(4095)),
        words: words.map(|words| format!("{words}: ")).unwrap_or_default(),
    })
}

fn messages(mut datagram: &[u8]) -> impl Iterator<Item = NetlinkBuffer<&[u8]>> {
    std::iter::from_fn(move || {
        let message = NetlinkBuffer::new_checked(datagram).ok()?;
        datagram = datagram.get((message.length() as usize).next_multiple_of(4)..).unwrap_or_default();
        Some(message)
    })
}

/// The value of an attribute.
pub fn find(attributes: &[u8], kind: u16) -> Option<Vec<u8>> {
    let found = NlasIterator::new(attributes).map_while(Result::ok).find(|one| one.kind() == kind)?;
    Some(found.value().to_vec())
}

pub fn text(attributes: &[u8], kind: u16) -> Option<String> {
    Some(String::from_utf8_lossy(&find(attributes, kind)?).trim_end_matches('\0').into())
}

/// An attribute that holds another.
pub fn nest(kind: u16, inner: impl Nla) -> DefaultNla {
    DefaultNla::new(kind, emit(&inner))
}

fn emit(what: &impl Emitable) -> Vec<u8> {
    let mut bytes = vec![0; what.buffer_len()];
    what.emit(&mut bytes);
    bytes
}

/// News of links, addresses, qdiscs and filters.
pub struct Events(Socket);

impl Events {
    pub fn open() -> io::Result<Self> {
        /// `RTMGRP_LINK`, `RTMGRP_TC`, `RTMGRP_IPV4_IFADDR` and `RTMGRP_IPV6_IFADDR`.
        const GROUPS: u32 = 0x1 | 0x8 | 0x10 | 0x100;
        let mut socket = Socket::new(NETLINK_ROUTE)?;
        socket.bind(&SocketAddr::new(0, GROUPS))?;
        socket.set_non_blocking(true)?;
        Ok(Self(socket))
    }

    /// If anybody but `own_port` has changed something, returns the indices of the links that have vanished. All
    /// else is to be looked up afresh, so news that were lost do no harm.
    pub fn take(&self, own_port: u32) -> io::Result<Option<Vec<u32>>> {
        const RTM_DELLINK: u16 = 17;
        /// A storm of news must not keep requests waiting.
        const AT_ONCE: usize = 1024;
        let mut news = None;
        for _ in 0..AT_ONCE {
            let datagram = match self.0.recv_from_full() {
                Ok((datagram, _)) => datagram,
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
                Err(error) if Errno::from_io_error(&error) == Some(Errno::NOBUFS) => {
                    news.get_or_insert_with(Vec::new);
                    continue;
                }
                Err(error) => return Err(error),
            };
            for one in messages(&datagram).filter(|one| one.port_number() != own_port) {
                let link =
                    LinkHeader::parse(one.payload()).ok().filter(|_| one.message_type() == RTM_DELLINK);
                // A bridge says the same, in its own family, of a port that merely leaves it.
                let link = link.filter(|link| link.interface_family == AddressFamily::Unspec);
                news.get_or_insert_with(Vec::new).extend(link.map(|link| link.index));
            }
        }
        Ok(news)
    }
}

impl AsFd for Events {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
