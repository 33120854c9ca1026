//! Telling what a living helper has put on the host from what a killed one has left.
//!
//! Each helper has a random token, which is in the names of its ifb devices and filters. It keeps an abstract
//! socket of that name. Like the things that it stands for, such a socket belongs to a network namespace, and the
//! kernel closes it however the helper ends.

use super::netlink::Netlink;
use super::{filters, links};
use anyhow::{Context, Result};
use rustix::rand::{GetRandomFlags, getrandom};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::{fmt, io};

const PREFIX: &str = "busway";
const DIGITS: usize = 6;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Token(pub u32);

impl Token {
    /// Reads the start of a name of the form `TOKEN-REST`, and returns the rest too.
    pub fn split(name: &str) -> Option<(Self, &str)> {
        let (start, rest) = name.split_once('-')?;
        let token = Self(u32::from_str_radix(start.strip_prefix(PREFIX)?, 16).ok()?);
        (token.to_string() == start).then_some((token, rest))
    }

    fn address(self) -> io::Result<SocketAddr> {
        SocketAddr::from_abstract_name(self.to_string())
    }

    /// On any doubt it is not.
    fn is_dead(self) -> bool {
        let knock = || UnixDatagram::unbound()?.connect_addr(&self.address()?);
        knock().is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused)
    }
}

impl fmt::Display for Token {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{PREFIX}{:0DIGITS$x}", self.0)
    }
}

/// Proof that a token's helper lives.
pub struct Owner {
    pub token: Token,
    pub socket: UnixDatagram,
}

impl Owner {
    pub fn claim() -> Result<Self> {
        let attempt = || -> io::Result<Self> {
            let mut bytes = [0; 4];
            getrandom(&mut bytes[..DIGITS / 2], GetRandomFlags::INSECURE)?;
            // It is also a filter's handle, where 0 means any.
            let token = Token(u32::from_le_bytes(bytes).max(1));
            Ok(Self { token, socket: UnixDatagram::bind_addr(&token.address()?)? })
        };
        attempt().or_else(|_| attempt()).context("cannot bind the socket that marks our devices and filters")
    }
}

/// Removes what killed helpers have left, on whatever interface. A failure costs only that one thing.
pub fn sweep(netlink: &Netlink) -> Result<()> {
    let all = links::all(netlink).context("cannot list the network interfaces")?;
    let qdiscs = filters::qdiscs(netlink).context("cannot list the qdiscs, which takes CONFIG_NET_SCHED")?;
    for link in all.iter().filter(|link| qdiscs.has_ingress(link.index)) {
        if let Err(error) = filters::remove(netlink, link.index, false, |token, _| token.is_dead()) {
            tracing::warn!("cannot remove an earlier bus's filters from {}: {error}", link.name);
        }
    }
    let is_left =
        |name| Token::split(name).is_some_and(|(token, slot)| slot.parse::<u8>().is_ok() && token.is_dead());
    for link in all.iter().filter(|link| link.kind == "ifb" && is_left(&link.name)) {
        match links::delete(netlink, link.index) {
            Ok(()) => tracing::info!("removed {}, which an earlier bus had left", link.name),
            Err(error) => {
                tracing::warn!("cannot remove {}, which an earlier bus has left: {error}", link.name)
            }
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_very_form_of_our_names_has_a_token() {
        assert_eq!(Token::split("busway00a1ff-31"), Some((Token(0xa1ff), "31")));
        for name in ["busway-0", "buswaya1ff-0", "busway00A1FF-0", "busway+0a1ff-0", "busway00a1ff", "ifb0"] {
            assert_eq!(Token::split(name), None, "{name}");
        }
    }

    #[test]
    fn a_token_dies_with_its_owner() {
        let owner = Owner::claim().unwrap();
        let token = owner.token;
        assert!(!token.is_dead());
        drop(owner);
        assert!(token.is_dead());
    }
}
