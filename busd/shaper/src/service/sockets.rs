//! Whose sockets are whose, from sock_diag, which needs no privilege.
//!
//! What a user other than root names is narrowed to flows that only that user's sockets can receive.

use crate::traffic::specified;
use crate::{Flow, MAX_FLOWS, Protocol};
use netlink_packet_core::{NLM_F_DUMP, NLM_F_REQUEST, NetlinkHeader, NetlinkMessage, NetlinkPayload};
use netlink_packet_sock_diag::inet::{ExtensionFlags, InetRequest, SocketId, StateFlags};
use netlink_packet_sock_diag::{AF_INET, AF_INET6, IPPROTO_TCP, IPPROTO_UDP, SockDiagMessage};
use netlink_sys::protocols::NETLINK_SOCK_DIAG;
use std::collections::HashSet;
use std::io;

/// The sockets of one protocol that can receive a stream: each one's owner, and what it receives.
pub struct Sockets(Vec<(u32, Flow)>);

impl Sockets {
    pub async fn list(protocol: Protocol) -> io::Result<Self> {
        tokio::task::spawn_blocking(move || {
            let mut found = Vec::new();
            dump(protocol, AF_INET, SocketId::new_v4(), &mut found)?;
            dump(protocol, AF_INET6, SocketId::new_v6(), &mut found)?;
            Ok(Self(found))
        })
        .await?
    }

    /// The parts of `pattern` that go to sockets of `uid`.
    pub fn narrow(&self, pattern: &Flow, uid: u32) -> Vec<Flow> {
        // Several users can bind one UDP port, and then no header tells whose a packet is.
        let is_foreign = |(owner, flow): &&(u32, Flow)| *owner != uid && flow.protocol == Protocol::Udp;
        let shared: HashSet<_> = self.0.iter().filter(is_foreign).map(|(_, flow)| flow.local_port).collect();
        let own = self.0.iter().filter(|(owner, flow)| *owner == uid && !shared.contains(&flow.local_port));
        let mut seen = HashSet::new();
        own.filter_map(|(_, flow)| intersection(pattern, flow))
            .filter(|flow| seen.insert(*flow))
            .take(MAX_FLOWS)
            .collect()
    }
}

fn intersection(one: &Flow, other: &Flow) -> Option<Flow> {
    fn both<T: PartialEq + Default>(one: T, other: T) -> Option<T> {
        if one == T::default() { Some(other) } else { (other == T::default() || one == other).then_some(one) }
    }
    let flow = Flow {
        protocol: one.protocol,
        local: both(one.local, other.local)?,
        local_port: both(one.local_port, other.local_port)?,
        remote: both(one.remote, other.remote)?,
        remote_port: both(one.remote_port, other.remote_port)?,
    };
    flow.is_of_one_family().then_some(flow)
}

fn dump(protocol: Protocol, family: u8, socket_id: SocketId, found: &mut Vec<(u32, Flow)>) -> io::Result<()> {
    let (number, states) = match protocol {
        // The others receive no data, or have no owner.
        Protocol::Tcp => (
            IPPROTO_TCP,
            StateFlags::ESTABLISHED
                | StateFlags::SYN_SENT
                | StateFlags::FIN_WAIT1
                | StateFlags::FIN_WAIT2
                | StateFlags::CLOSE_WAIT,
        ),
        Protocol::Udp => (IPPROTO_UDP, StateFlags::all()),
    };
    let mut header = NetlinkHeader::default();
    header.flags = NLM_F_REQUEST | NLM_F_DUMP;
    let request =
        InetRequest { family, protocol: number, extensions: ExtensionFlags::empty(), states, socket_id };
    let mut request = NetlinkMessage::new(header, SockDiagMessage::InetRequest(request).into());
    request.finalize();
    let mut bytes = vec![0; request.buffer_len()];
    request.serialize(&mut bytes);

    let socket = netlink_sys::Socket::new(NETLINK_SOCK_DIAG)?;
    socket.connect(&netlink_sys::SocketAddr::new(0, 0))?;
    socket.send(&bytes, 0)?;
    loop {
        let (datagram, _) = socket.recv_from_full()?;
        let mut rest = datagram.as_slice();
        while !rest.is_empty() {
            let message = NetlinkMessage::<SockDiagMessage>::deserialize(rest).map_err(io::Error::other)?;
            rest = rest.get((message.header.length as usize).next_multiple_of(4)..).unwrap_or_default();
            match message.payload {
                NetlinkPayload::InnerMessage(SockDiagMessage::InetResponse(response)) => {
                    let id = &response.header.socket_id;
                    let flow = Flow {
                        protocol,
                        local: specified(id.source_address),
                        local_port: id.source_port,
                        remote: specified(id.destination_address),
                        remote_port: id.destination_port,
                    };
                    found.extend((flow.local_port != 0).then_some((response.header.uid, flow)));
                }
                NetlinkPayload::Error(error) => return Err(error.to_io()),
                NetlinkPayload::Done(done) if done.code < 0 => {
                    return Err(io::Error::from_raw_os_error(done.code.saturating_neg()));
                }
                NetlinkPayload::Done(_) => return Ok(()),
                _ => {}
            }
        }
    }
}
