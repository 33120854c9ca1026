//! `systemd:`: sockets that already listen. Their files belong to the service manager.

use super::{Listener, Name, tcp};
use anyhow::{Context, Result, ensure};
use rustix::net::{self, SocketAddrUnix, SocketType, sockopt};
use std::ffi::OsStr;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;

pub fn adopt(inherited: &mut Vec<OwnedFd>) -> Result<Vec<Listener>> {
    let listeners = inherited.drain(..).map(adopt_one).collect::<Result<Vec<_>>>()?;
    ensure!(
        listeners.iter().any(|one| !one.is_inherited_inline()),
        "no socket was passed for ordinary clients; start the bus from its socket unit, or choose another address"
    );
    Ok(listeners)
}

fn adopt_one(socket: OwnedFd) -> Result<Listener> {
    ensure!(
        sockopt::socket_type(&socket) == Ok(SocketType::STREAM) && sockopt::socket_acceptconn(&socket)?,
        "a descriptor that was passed is not a listening stream socket; use ListenStream=, without Accept="
    );
    rustix::io::ioctl_fionbio(&socket, true)?;
    let local = net::getsockname(&socket)?;
    let name = match SocketAddrUnix::try_from(local.clone()) {
        Ok(unix) => match unix.path_bytes() {
            Some(path) => Name::File { path: OsStr::from_bytes(path).into(), made: None },
            None => Name::Abstract(unix.abstract_name().unwrap_or_default().to_owned()),
        },
        Err(_) => {
            let local =
                SocketAddr::try_from(local).context("a socket that was passed is neither unix nor TCP")?;
            sockopt::set_tcp_nodelay(&socket, true)?;
            tcp::name(&local.ip().to_string(), local.port(), &[local])
        }
    };
    Ok(Listener { socket, name })
}
