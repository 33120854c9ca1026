//! Checks callers' arguments. An error names the argument as its interface does, and quotes little of it.

use crate::traffic::specified;
use crate::{Flow, Protocol};
use std::net::IpAddr;
use zbus::fdo::{Error, Result};

const MAX_NAME: usize = 64;

/// A terabit a second.
const MAX_BITRATE: u64 = 1_000_000_000_000;

/// One end of a flow: the arguments' names and values.
pub struct End<'a> {
    pub address: (&'static str, &'a str),
    pub port: (&'static str, u32),
}

pub fn flow(protocol: Protocol, local: End<'_>, remote: End<'_>) -> Result<Flow> {
    let flow = Flow {
        protocol,
        local: address(local.address)?,
        local_port: port(local.port)?,
        remote: address(remote.address)?,
        remote_port: port(remote.port)?,
    };
    if !flow.is_of_one_family() {
        let (local, remote) = (local.address.0, remote.address.0);
        return Err(Error::InvalidArgs(format!("{local} and {remote} must both be IPv4 or both be IPv6")));
    }
    Ok(flow)
}

fn address((argument, text): (&str, &str)) -> Result<Option<IpAddr>> {
    // GIO and getnameinfo add the zone to a link-local address. Packets carry none.
    let bare =
        text.trim().split_once('%').filter(|(bare, _)| bare.contains(':')).map_or(text.trim(), |it| it.0);
    if matches!(bare, "" | "0") {
        return Ok(None);
    }
    let address =
        bare.parse().map_err(|_| invalid(argument, &quote(text), "an IP address, or empty for any"))?;
    Ok(specified(address))
}

fn port((argument, number): (&str, u32)) -> Result<u16> {
    number.try_into().map_err(|_| invalid(argument, &number, "at most 65535"))
}

pub fn protocol(text: &str) -> Result<Protocol> {
    match text {
        "tcp" => Ok(Protocol::Tcp),
        "udp" => Ok(Protocol::Udp),
        _ => Err(invalid("protocol", &quote(text), "\"tcp\" or \"udp\"")),
    }
}

/// The empty name is that of the client's stream on `org.tcmmd`.
pub fn name(text: &str) -> Result<&str> {
    let is_valid = (1..=MAX_NAME).contains(&text.len());
    is_valid
        .then_some(text)
        .ok_or_else(|| invalid("name", &quote(text), &format!("1 to {MAX_NAME} bytes long")))
}

pub fn bitrate(bits: u64) -> Result<Option<u64>> {
    match bits {
        0 => Ok(None),
        1..=MAX_BITRATE => Ok(Some(bits)),
        _ => Err(invalid("bitrate", &bits, &format!("at most {MAX_BITRATE} bit/s, or 0 if it is unknown"))),
    }
}

pub fn fill(level: f64) -> Result<f64> {
    let is_valid = (0.0..=1.0).contains(&level);
    is_valid.then_some(level).ok_or_else(|| invalid("buffer_fill", &format_args!("{level:?}"), "from 0 to 1"))
}

fn invalid(argument: &str, value: &dyn std::fmt::Display, expected: &str) -> Error {
    Error::InvalidArgs(format!("{argument} is {value}, but must be {expected}"))
}

pub fn quote(text: &str) -> String {
    let start = text.get(..text.floor_char_boundary(MAX_NAME)).unwrap_or_default();
    format!("{start:?}{}", if start.len() < text.len() { "..." } else { "" })
}
