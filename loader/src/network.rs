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
            let socket = rustix::net::socket_with(AddressFamily::INET, SocketType::DGRAM, SocketFlags::CLOEXEC, None)?;
            sys::raise_loopback(socket.as_fd())
        };
        enter().map(|()| Self(PhantomData)).map_err(Cause::Network)
    }

    /// Makes pairs. It needs no capability.
    pub fn pairs(&self, count: usize) -> io::Result<Vec<Pair>> {
        // A listener of its own for each batch: no port runs out, and there is none to reach in between.
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        sockopt::set_socket_timeout(&listener, Timeout::Recv, Some(PATIENCE))?;
        (0..count).map(|_| pair(&listener)).collect()
    }
}

fn pair(listener: &TcpListener) -> io::Result<Pair> {
    let near = TcpStream::connect_timeout(&listener.local_addr()?, PATIENCE)?;
    let ours = near.local_addr()?;
    // A client can disconnect the socket that it was handed, and connect it here.
    loop {
        let (far, from) = listener.accept()?;
        if from == ours {
            return Ok(Pair { near: near.into(), far: far.into() });
        }
    }
}
