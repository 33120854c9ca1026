//! The feeds' socket filter: loading it, and making sockets that have it for good.
//!
//! Feeds are netlink sockets of the uevent family, in the private namespace. Anyone may listen there, but only
//! CAP_NET_ADMIN may name a group to send to. So the sockets that publish are connected while the helper still
//! has that, and all that it does later takes no capability.

mod publisher;
mod sys;

pub use publisher::{Datagram, Publisher, Receipt};

use crate::sys::Plain;
use crate::{Cause, Handles, Inventory, Network, inventory, offsets};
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

const PROGRAM: &str = "busway_feed";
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
    latest_port: u32,
}

impl FeedFilter {
    /// Loads the filter, and proves that it reads this kernel's sockets rightly. The handles make a [`Publisher`].
    pub fn load(network: &Network) -> Result<(Self, Handles), Box<dyn Error>> {
        let [packet_socket, socket_unread, socket_buffer] =
            offsets::of([("sk_buff", "sk"), ("sock", "sk_backlog.rmem_alloc"), ("sock", "sk_rcvbuf")])?;
        let ebpf = EbpfLoader::new()
            .btf(None)
            .override_global("OFFSETS", &Plain(Offsets { packet_socket, socket_unread, socket_buffer }), true)
            .load(OBJECT)
            .map_err(|error| Cause::from_load(&error))?;
        let mut filter = Self { ebpf, latest_port: 0 };
        let handles = filter.handles().map_err(|error| Cause::from_load(&*error))?;
        filter
            .self_test(&handles, network)
            .map_err(|error| format!("the filter failed its self-test: {error}"))?;
        Ok((filter, handles))
    }

    /// Makes a socket that takes nothing until [`Publisher::install`]. It needs no capability.
    pub fn socket(&mut self, _: &Network) -> io::Result<OwnedFd> {
        let socket = netlink_socket()?;
        self.program()?.attach(&socket).map_err(|error| {
            let cause =
                std::iter::successors(Some(&error as &dyn Error), |&it| it.source()).last().unwrap_or(&error);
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

    fn program(&mut self) -> io::Result<&mut SocketFilter> {
        let program = self.ebpf.program_mut(PROGRAM).ok_or_else(|| io::Error::other(PROGRAM))?;
        program.try_into().map_err(io::Error::other)
    }

    fn handles(&mut self) -> Result<Handles, Box<dyn Error>> {
        self.program()?.load()?;
        let mut handles = Vec::new();
        for name in [BOARD, FILTERS] {
            let (_, map) = self.ebpf.map(name).and_then(inventory::open).ok_or(name)?;
            handles.push(map.fd().as_fd().try_clone_to_owned()?);
        }
        handles.push(Inventory::of(&self.ebpf, &[(PROGRAM, "every filtered feed's socket")])?.pack()?);
        for group in 0..=TOPICS {
            let publisher = netlink_socket()?;
            rustix::net::connect(&publisher, &SocketAddrNetlink::new(0, EVERYONE << group))?;
            handles.push(publisher);
        }
        Ok(Handles(handles))
    }

    /// Fills a small socket. The filter must stop that before netlink does, and count what the socket then has.
    fn self_test(&mut self, Handles(handles): &Handles, network: &Network) -> io::Result<()> {
        let copies = handles.iter().map(OwnedFd::try_clone).collect::<Result<_, _>>()?;
        let (mut publisher, socket) = (Publisher::open(Handles(copies))?, self.socket(network)?);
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

fn netlink_socket() -> io::Result<OwnedFd> {
    let protocol = Some(netlink::KOBJECT_UEVENT);
    Ok(rustix::net::socket_with(AddressFamily::NETLINK, SocketType::DGRAM, SocketFlags::CLOEXEC, protocol)?)
}
