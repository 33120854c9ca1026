//! The addresses that a bus listens on, in the specification's syntax.
//!
//! Parsing an [`escape`]d value gives back the same bytes.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::str::FromStr;

/// One `<listen>` or `--address`: addresses separated by `;`, of which the bus takes the first that works.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listen {
    /// Never empty. Those of a transport that the bus lacks are left out.
    pub alternatives: Vec<Address>,
}

/// One address to listen on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Address {
    /// `unix:path=`: this file.
    Path(PathBuf),
    /// `unix:abstract=`: this name in the abstract namespace.
    Abstract(Vec<u8>),
    /// `unix:dir=` or `unix:tmpdir=`: a file with a random name in this directory.
    Dir(PathBuf),
    /// `unix:runtime=yes`: the file `bus` in `$XDG_RUNTIME_DIR`.
    Runtime,
    /// `systemd:`: the sockets that the service manager passed.
    Systemd,
    Tcp(Tcp),
}

/// A `tcp:` address.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tcp {
    /// What clients are told to connect to.
    pub host: String,
    /// The name or number to listen on, which is the host unless the address says otherwise. `None` stands
    /// for `bind=*`, every interface.
    pub bind: Option<String>,
    /// With 0, the kernel chooses.
    pub port: u16,
    pub family: Option<Family>,
}

/// The version of IP that a `tcp:` address is confined to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    Ipv4,
    Ipv6,
}

/// Why a text is not a [`Listen`].
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("cannot listen on {address:?}: {fault}")]
pub struct AddressError {
    address: String,
    fault: Fault,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
enum Fault {
    #[error("it names no transport; write an address such as unix:path=/run/bus")]
    NoTransport,
    #[error("the transport {0:?} is not supported; use unix:, tcp: or systemd:")]
    Transport(String),
    #[error("{0:?} is not of the form key=value")]
    Pair(String),
    #[error("the character {0:?} must be written as {escaped}", escaped = escape(.0.to_string().as_bytes()))]
    Unescaped(char),
    #[error("'%' must be followed by two hexadecimal digits; write the character itself as %25")]
    Percent,
    #[error("an address cannot hold %00")]
    Nul,
    #[error("it needs exactly one of path, abstract, dir, tmpdir and runtime")]
    NotOnePlace,
    #[error("the only value of runtime is yes")]
    Runtime,
    #[error("the port {0:?} is not a number from 0 to 65535")]
    Port(String),
    #[error("the family {0:?} is neither ipv4 nor ipv6")]
    Family(String),
}

impl FromStr for Listen {
    type Err = AddressError;

    fn from_str(text: &str) -> Result<Self, AddressError> {
        let alternatives =
            alternatives(text).map_err(|fault| AddressError { address: text.to_owned(), fault })?;
        Ok(Self { alternatives })
    }
}

fn alternatives(text: &str) -> Result<Vec<Address>, Fault> {
    let (mut addresses, mut unsupported) = (Vec::new(), None);
    for alternative in text.split_terminator(';') {
        match parse(alternative) {
            Err(fault @ Fault::Transport(_)) => unsupported = unsupported.or(Some(fault)),
            address => addresses.push(address?),
        }
    }
    if addresses.is_empty() { Err(unsupported.unwrap_or(Fault::NoTransport)) } else { Ok(addresses) }
}

/// Like dbus-daemon, this skips keys that it does not know, such as the guid of a printed address.
fn parse(text: &str) -> Result<Address, Fault> {
    let (transport, pairs) = text.split_once(':').ok_or(Fault::NoTransport)?;
    let pairs = pairs.split_terminator(',').map(pair).collect::<Result<Vec<_>, _>>()?;
    match transport {
        "unix" => unix(pairs),
        "tcp" => tcp(&pairs).map(Address::Tcp),
        "systemd" => Ok(Address::Systemd),
        _ => Err(Fault::Transport(transport.to_owned())),
    }
}

fn pair(text: &str) -> Result<(&str, Vec<u8>), Fault> {
    let (key, value) = text
        .split_once('=')
        .filter(|(key, value)| !key.is_empty() && !value.is_empty())
        .ok_or_else(|| Fault::Pair(text.to_owned()))?;
    Ok((key, unescape(value)?))
}

fn unix(pairs: Vec<(&str, Vec<u8>)>) -> Result<Address, Fault> {
    let mut found = None;
    for (key, value) in pairs {
        let address = match key {
            "path" => Address::Path(OsString::from_vec(value).into()),
            "abstract" => Address::Abstract(value),
            // An abstract socket, as tmpdir once meant, is reachable from sandboxes that share the network.
            "dir" | "tmpdir" => Address::Dir(OsString::from_vec(value).into()),
            "runtime" if value == b"yes" => Address::Runtime,
            "runtime" => return Err(Fault::Runtime),
            _ => continue,
        };
        if found.replace(address).is_some() {
            return Err(Fault::NotOnePlace);
        }
    }
    found.ok_or(Fault::NotOnePlace)
}

fn tcp(pairs: &[(&str, Vec<u8>)]) -> Result<Tcp, Fault> {
    let value = |name| {
        pairs
            .iter()
            .find(|(key, _)| *key == name)
            .map(|(_, value)| String::from_utf8_lossy(value).into_owned())
    };
    let host = value("host").unwrap_or_else(|| "localhost".to_owned());
    let bind = value("bind").map_or(Some(host.clone()), |bind| (bind != "*").then_some(bind));
    let port = value("port").map_or(Ok(0), |port| port.parse().map_err(|_| Fault::Port(port)))?;
    let family = match value("family").as_deref() {
        None => None,
        Some("ipv4") => Some(Family::Ipv4),
        Some("ipv6") => Some(Family::Ipv6),
        Some(other) => return Err(Fault::Family(other.to_owned())),
    };
    Ok(Tcp { host, bind, port, family })
}

fn is_plain(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b"-_/.\\*".contains(&byte)
}

/// Writes `value` as the value of a key in an address.
pub fn escape(value: &[u8]) -> String {
    let spell = |&byte| if is_plain(byte) { char::from(byte).to_string() } else { format!("%{byte:02x}") };
    value.iter().map(spell).collect()
}

fn unescape(value: &str) -> Result<Vec<u8>, Fault> {
    let mut bytes = Vec::new();
    let mut characters = value.chars();
    while let Some(character) = characters.next() {
        let byte = if character == '%' {
            let mut digit = || u8::try_from(characters.next()?.to_digit(16)?).ok();
            digit().zip(digit()).map(|(high, low)| high << 4 | low).ok_or(Fault::Percent)?
        } else {
            u8::try_from(character).ok().filter(|&byte| is_plain(byte)).ok_or(Fault::Unescaped(character))?
        };
        if byte == 0 {
            return Err(Fault::Nul);
        }
        bytes.push(byte);
    }
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_kind_of_unix_address_parses() {
        for (text, address) in [
            ("unix:path=/run/my%20bus%2C1", Address::Path("/run/my bus,1".into())),
            ("unix:abstract=a%ff", Address::Abstract(b"a\xff".to_vec())),
            ("unix:dir=/tmp", Address::Dir("/tmp".into())),
            ("unix:tmpdir=/tmp;", Address::Dir("/tmp".into())),
            ("unix:runtime=yes,", Address::Runtime),
            ("unix:guid=0123,path=bus", Address::Path("bus".into())),
        ] {
            assert_eq!(alternatives(text), Ok(vec![address]), "{text}");
        }
    }

    #[test]
    fn a_tcp_address_binds_to_its_host_unless_told_otherwise() {
        for (text, host, bind, port, family) in [
            ("tcp:", "localhost", Some("localhost"), 0, None),
            ("tcp:host=%3a%3a1,port=7,family=ipv6", "::1", Some("::1"), 7, Some(Family::Ipv6)),
            ("tcp:host=a,bind=b,family=ipv4", "a", Some("b"), 0, Some(Family::Ipv4)),
            ("tcp:bind=*", "localhost", None, 0, None),
        ] {
            let tcp = Tcp { host: host.into(), bind: bind.map(Into::into), port, family };
            assert_eq!(parse(text), Ok(Address::Tcp(tcp)), "{text}");
        }
    }

    #[test]
    fn alternatives_keep_their_order_and_pass_over_unknown_transports() {
        let found = alternatives("launchd:env=A;systemd:;unix:runtime=yes");
        assert_eq!(found, Ok(vec![Address::Systemd, Address::Runtime]));
    }

    #[test]
    fn a_bad_address_is_refused_for_its_own_fault() {
        for (text, fault) in [
            ("", Fault::NoTransport),
            ("/run/bus", Fault::NoTransport),
            ("nonce-tcp:host=localhost", Fault::Transport("nonce-tcp".into())),
            ("tcp:port=65536", Fault::Port("65536".into())),
            ("tcp:family=unix", Fault::Family("unix".into())),
            ("unix:path=/a;unix:", Fault::NotOnePlace),
            ("unix:path", Fault::Pair("path".into())),
            ("unix:path=", Fault::Pair("path=".into())),
            ("unix:=/a", Fault::Pair("=/a".into())),
            ("unix:path=/a b", Fault::Unescaped(' ')),
            ("unix:path=/a%2", Fault::Percent),
            ("unix:path=/a%+1", Fault::Percent),
            ("unix:path=/a%00", Fault::Nul),
            ("unix:", Fault::NotOnePlace),
            ("unix:path=/a,dir=/b", Fault::NotOnePlace),
            ("unix:runtime=no", Fault::Runtime),
        ] {
            assert_eq!(alternatives(text), Err(fault), "{text}");
        }
    }

    #[test]
    fn an_unescaped_character_is_shown_with_its_spelling() {
        let error = "unix:path=/é".parse::<Listen>().unwrap_err().to_string();
        assert_eq!(error, "cannot listen on \"unix:path=/é\": the character 'é' must be written as %c3%a9");
    }

    #[test]
    fn every_byte_survives_escaping() {
        let name: Vec<u8> = (1..=255).collect();
        assert_eq!(parse(&format!("unix:abstract={}", escape(&name))), Ok(Address::Abstract(name)));
        assert_eq!(escape(b"/run/a-b_c.d e"), "/run/a-b_c.d%20e");
    }
}
