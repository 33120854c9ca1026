//! The feeds' socket filter: loading it, and making sockets that have it for good.
//!
//! Feeds are netlink sockets of the uevent family, in the private namespace. Anyone may listen there, but only
//! CAP_NET_ADMIN may name a group to send to. So the helper connects the sockets that publish, and the
//! daemon needs no capability.

mod publisher;
mod sys;

pub use publisher::{Datagram, Publisher, Receipt};

use crate::sys::Plain;
use crate::{Anchor, Cause, Handles, Network, inventory, offsets};
use aya::programs::SocketFilter;
use aya::{Ebpf, EbpfLoader};
use busway_shared::feed::{Header, MAX_FEEDS, Members, Offsets, TOPICS, Topics, WINDOW};
use rustix::io::Errno;
use rustix::net::netlink::{self, SocketAddrNetlink};
use rustix::net::{AddressFamily, RecvFlags, SocketFlags, SocketType, sockopt};
use std::error::Error;
use std::io;
use std::os::fd::{AsFd, OwnedFd};

/// Built by `cargo xtask build-bpf`.
static OBJECT: &[u8] = aya::include_bytes_aligned!("../feed.bpf.o");

/// The programs, and where they are attached in words.
const GATE: (&str, &str) = ("busway_feed_gate", "every filtered feed's socket");
const FILTER: (&str, &str) = ("busway_feed", "the feeds' gate, through the map FEED_FILTER");

/// Where the gate is in the anchor.
const GATE_DESCRIPTOR: usize = 2;

const BOARD: &str = "FEED_BOARD";
const FILTERS: &str = "FEED_FILTERS";

/// The mask of the group that all feeds are in. The one below it is the kernel's, and those above are the topics'.
const EVERYONE: u32 = 1 << 1;

/// A client can keep the socket of a closed feed, which then still pins its queue and costs each send a little.
/// It also keeps its port, so the ports bound the sockets.
const PORTS: u32 = 2048;
const _: () = assert!(PORTS as usize >= 2 * MAX_FEEDS);

/// The loaded filter. A socket keeps it after this is dropped.
pub struct FeedFilter {
    ebpf: Ebpf,
    anchor: Anchor,
    latest_port: u32,
}

impl FeedFilter {
    /// Loads the filter, and proves that it reads this kernel's sockets rightly. The handles make a [`Publisher`].
    ///
    /// With an earlier helper's anchor, it then serves that one's sockets once it is [activated](Self::activate).
    pub fn load(network: &Network, earlier: Option<Anchor>) -> Result<(Self, Handles), Box<dyn Error>> {
        let [packet_socket, socket_unread, socket_buffer] =
            offsets::of([("sk_buff", "sk"), ("sock", "sk_backlog.rmem_alloc"), ("sock", "sk_rcvbuf")])?;
        let ebpf = EbpfLoader::new()
            .btf(None)
            .override_global("OFFSETS", &Plain(Offsets { packet_socket, socket_unread, socket_buffer }), true)
            .load(OBJECT)
            .map_err(|error| Cause::from_load(&error))?;
        let mut filter = Self::attach(ebpf).map_err(|error| Cause::from_load(&*error))?;
        filter.self_test(network).map_err(|error| format!("the filter failed its self-test: {error}"))?;
        if let Some(anchor) = earlier {
            program(&mut filter.ebpf, GATE.0)?.unload()?;
            filter.anchor = anchor;
        }
        let handles = filter.handles()?;
        Ok((filter, handles))
    }

    /// Makes this filter the one that the feeds run.
    pub fn activate(&self) -> io::Result<()> {
        self.anchor.point_to(&self.ebpf, FILTER.0)
    }

    /// For the next helper.
    pub fn anchor(&self) -> &Anchor {
        &self.anchor
    }

    /// Makes a socket that takes nothing until [`Publisher::install`]. It needs no capability.
    pub fn socket(&mut self, _: &Network) -> io::Result<OwnedFd> {
        let socket = netlink_socket()?;
        sys::attach_filter(socket.as_fd(), self.anchor.get(GATE_DESCRIPTOR)?.as_fd()).map_err(|cause| {
            io::Error::other(format!(
                "cannot attach the filter, which must fit in net.core.optmem_max: {cause}"
            ))
        })?;
        sys::lock_filter(socket.as_fd())?;
        // The kernel doubles it, after cutting it to net.core.rmem_max.
        sockopt::set_socket_recv_buffer_size(&socket, WINDOW)?;
        for _ in 0..PORTS {
            self.latest_port = self.latest_port % PORTS + 1;
            match rustix::net::bind(&socket, &SocketAddrNetlink::new(self.latest_port, 0)) {
                Err(Errno::ADDRINUSE) => {}
                outcome => return Ok(outcome.map(|()| socket)?),
            }
        }
        Err(io::Error::other(format!("clients hold all {PORTS} sockets, most of them of closed feeds")))
    }

    fn attach(mut ebpf: Ebpf) -> Result<Self, Box<dyn Error>> {
        program(&mut ebpf, FILTER.0)?.load()?;
        let gate = program(&mut ebpf, GATE.0)?;
        gate.load()?;
        let gate = gate.fd()?.as_fd().try_clone_to_owned()?;
        let mut anchor = Anchor::take(&mut ebpf, GATE, &["FEED_FILTER"])?;
        anchor.0.push(gate);
        let filter = Self { ebpf, anchor, latest_port: 0 };
        Ok(filter.activate().map(|()| filter)?)
    }

    fn handles(&self) -> io::Result<Handles> {
        let mut handles = Vec::new();
        for name in [BOARD, FILTERS] {
            handles.push(inventory::descriptor(&self.ebpf, name)?);
        }
        handles.extend([self.anchor.inventory(&self.ebpf, &[FILTER])?, self.anchor.get(1)?]);
        for group in 0..=TOPICS {
            let publisher = netlink_socket()?;
            rustix::net::connect(&publisher, &SocketAddrNetlink::new(0, EVERYONE << group))?;
            handles.push(publisher);
        }
        Ok(Handles(handles))
    }

    /// Fills a small socket. The filter must stop that before netlink does, and count what the socket then has.
    fn self_test(&mut self, network: &Network) -> io::Result<()> {
        let (mut publisher, socket) = (Publisher::open(self.handles()?)?, self.socket(network)?);
        sockopt::set_socket_recv_buffer_size(&socket, 8192)?;
        publisher.install(socket.as_fd(), 0, &[], Topics::default())?;
        let (audience, mut taken) = (Members::only(0), 0);
        for count in 0..64 {
            taken += publisher.send(&Datagram::notice(Header::Lost { count }, audience))?.taken;
        }
        publisher.remove(socket.as_fd());
        let read = || rustix::net::recv(&socket, &mut [0; 64], RecvFlags::DONTWAIT).ok();
        let queued = std::iter::from_fn(read).count() as u64;
        if queued != taken || !(2..64).contains(&taken) {
            return Err(io::Error::other(format!(
                "a feed's filter took {taken} of 64, and {queued} arrived"
            )));
        }
        Ok(())
    }
}

fn program<'a>(ebpf: &'a mut Ebpf, name: &str) -> Result<&'a mut SocketFilter, Box<dyn Error>> {
    Ok(ebpf.program_mut(name).ok_or(name)?.try_into()?)
}

fn netlink_socket() -> io::Result<OwnedFd> {
    let protocol = Some(netlink::KOBJECT_UEVENT);
    Ok(rustix::net::socket_with(AddressFamily::NETLINK, SocketType::DGRAM, SocketFlags::CLOEXEC, protocol)?)
}
