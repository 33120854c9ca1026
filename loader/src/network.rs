//! The bus's private network namespace, and the TCP pairs made in it. No packet with data ever crosses one.

use crate::{Cause, sys};
use rustix::net::sockopt::{self, Timeout};
use rustix::net::{AddressFamily, SocketFlags, SocketType};
use std::io;
use std::marker::PhantomData;
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

/// A handshake over loopback takes no time, unless a client floods the listener.
const PATIENCE: Duration = Duration::from_secs(2);

/// How many bytes a pair's near end can send or queue while the machine has no TCP memory left. The kernel grants
/// that only within a memory cgroup, and takes it back for a while after a longer message.
pub const RESERVE: usize = 4096;

/// Two connected TCP sockets.
#[derive(Debug)]
pub struct Pair {
    /// The one that goes into the socket map, and to a client.
    pub near: OwnedFd,
    /// Closing this gives the client EOF, after its queue.
    pub far: OwnedFd,
}

/// Proof that this thread is in a private network namespace.
#[derive(Debug)]
pub struct Network(PhantomData<*const ()>);

impl Network {
    /// Moves this thread, for good, into a new namespace that has only loopback.
    pub fn enter() -> Result<Self, Cause> {
        let enter = || {
            sys::leave_network()?;
            let socket =
                rustix::net::socket_with(AddressFamily::INET, SocketType::DGRAM, SocketFlags::CLOEXEC, None)?;
            sys::raise_loopback(socket.as_fd())
        };
        enter().map(|()| Self(PhantomData)).map_err(Cause::Network)
    }

    /// For a helper that the one before it has started in its own namespace.
    pub fn inherit() -> Self {
        Self(PhantomData)
    }

    /// Makes a pair. It needs no capability.
    pub fn pair(&self) -> io::Result<Pair> {
        // A client can disconnect the socket that it was handed, and connect it anew in this namespace. So a
        // listener lives for one pair only, and checks who it accepts.
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        sockopt::set_socket_timeout(&listener, Timeout::Recv, Some(PATIENCE))?;
        let near = TcpStream::connect_timeout(&listener.local_addr()?, PATIENCE)?;
        // Its last close then leaves no port in TIME-WAIT.
        sockopt::set_socket_linger(&near, Some(Duration::ZERO))?;
        let _ = sys::reserve_memory(near.as_fd(), RESERVE);
        let ours = near.local_addr()?;
        loop {
            let (far, from) = listener.accept()?;
            if from == ours {
                return Ok(Pair { near: near.into(), far: far.into() });
            }
        }
    }
}
