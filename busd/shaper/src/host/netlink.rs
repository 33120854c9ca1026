//! Requests to rtnetlink, and its news.
//!
//! Answers are picked apart attribute by attribute. They describe other people's links and filters too, and one
//! attribute that the crate does not know must not hide the rest.

use netlink_packet_core::{
    DefaultNla, Emitable, ErrorBuffer, NLM_F_ACK, NLM_F_ACK_TLVS, NLM_F_DUMP, NLM_F_DUMP_INTR, NLM_F_REQUEST,
    NLMSG_DONE, NLMSG_ERROR, NetlinkBuffer, NetlinkMessage, Nla, NlasIterator,
};
use netlink_packet_route::link::LinkHeader;
use netlink_packet_route::tc::{TcHandle, TcHeader};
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

/// What a look at the host would not show, since the like of it may be back. Each is the index of a link.
#[derive(Default)]
pub struct News {
    pub vanished: Vec<u32>,
    /// Somebody has deleted its ingress qdisc.
    pub stripped: Vec<u32>,
}

impl News {
    fn note(&mut self, message: &NetlinkBuffer<&[u8]>) {
        const RTM_DELLINK: u16 = 17;
        const RTM_DELQDISC: u16 = 37;
        match message.message_type() {
            RTM_DELLINK => {
                // A bridge says the same, in its own family, of a port that merely leaves it.
                let link = LinkHeader::parse(message.payload()).ok();
                let link = link.filter(|link| link.interface_family == AddressFamily::Unspec);
                self.vanished.extend(link.map(|link| link.index));
            }
            RTM_DELQDISC => {
                let qdisc = TcHeader::parse(message.payload()).ok();
                let qdisc = qdisc.filter(|qdisc| qdisc.parent == TcHandle::CLSACT);
                self.stripped.extend(qdisc.map(|qdisc| qdisc.index.cast_unsigned()));
            }
            _ => {}
        }
    }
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

    /// Returns news if anybody but `own_port` has changed something. All else is to be looked up afresh, so news
    /// that were lost do little harm.
    pub fn take(&self, own_port: u32) -> io::Result<Option<News>> {
        /// A storm of news must not keep requests waiting.
        const AT_ONCE: usize = 1024;
        let mut news: Option<News> = None;
        for _ in 0..AT_ONCE {
            let datagram = match self.0.recv_from_full() {
                Ok((datagram, _)) => datagram,
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
                Err(error) if Errno::from_io_error(&error) == Some(Errno::NOBUFS) => {
                    news.get_or_insert_default();
                    continue;
                }
                Err(error) => return Err(error),
            };
            for one in messages(&datagram).filter(|one| one.port_number() != own_port) {
                news.get_or_insert_default().note(&one);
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
