//! `tcp:`: one socket for each address that the name has, all on one port.

use super::{BACKLOG, Listener, Name};
use anyhow::{Context, Result, ensure};
use busway_config::{Family, Tcp, escape};
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketFlags, SocketType, sockopt};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::os::fd::OwnedFd;

pub fn bind(address: &Tcp) -> Result<Vec<Listener>> {
    let place = address.bind.as_deref().unwrap_or("*");
    bind_all(address).with_context(|| format!("cannot listen on port {} of {place:?}", address.port))
}

/// The address that clients are given. It names a family if all of `bound` have the same.
pub fn name(host: &str, port: u16, bound: &[SocketAddr]) -> Name {
    let family = match (bound.iter().any(SocketAddr::is_ipv4), bound.iter().any(SocketAddr::is_ipv6)) {
        (true, false) => ",family=ipv4",
        (false, true) => ",family=ipv6",
        _ => "",
    };
    Name::Tcp(format!("tcp:host={},port={port}{family}", escape(host.as_bytes())))
}

fn bind_all(address: &Tcp) -> Result<Vec<Listener>> {
    let mut places: Vec<SocketAddr> = match &address.bind {
        Some(name) => (name.as_str(), 0).to_socket_addrs()?.collect(),
        None => vec![(Ipv4Addr::UNSPECIFIED, 0).into(), (Ipv6Addr::UNSPECIFIED, 0).into()],
    };
    places.retain(|place| address.family.is_none_or(|family| place.is_ipv4() == (family == Family::Ipv4)));
    places.sort_unstable();
    places.dedup();

    let (mut port, mut bound, mut sockets) = (address.port, Vec::new(), Vec::new());
    for mut place in places {
        place.set_port(port);
        let socket = match listening(place) {
            // "localhost" has an IPv6 address even where IPv6 is turned off.
            Err(Errno::AFNOSUPPORT | Errno::ADDRNOTAVAIL) => continue,
            socket => socket?,
        };
        port = SocketAddr::try_from(net::getsockname(&socket)?)?.port();
        bound.push(place);
        sockets.push(socket);
    }
    ensure!(!sockets.is_empty(), "that is no address of this machine, or none of the family asked for");
    Ok(sockets
        .into_iter()
        .map(|socket| Listener { socket, name: name(&address.host, port, &bound) })
        .collect())
}

fn listening(place: SocketAddr) -> Result<OwnedFd, Errno> {
    let family = if place.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    let socket =
        net::socket_with(family, SocketType::STREAM, SocketFlags::NONBLOCK | SocketFlags::CLOEXEC, None)?;
    if place.is_ipv6() {
        sockopt::set_ipv6_v6only(&socket, true)?;
    }
    sockopt::set_socket_reuseaddr(&socket, true)?;
    // Accepted sockets inherit it.
    sockopt::set_tcp_nodelay(&socket, true)?;
    net::bind(&socket, &place)?;
    net::listen(&socket, BACKLOG)?;
    Ok(socket)
}
