//! The addresses that a bus listens on, in the specification's syntax.
//!
//! Parsing an [`escape`]d value gives back the same bytes.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::str::FromStr;

/// One `unix:` address to listen on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Address {
    /// `path=`: this file.
    Path(PathBuf),
    /// `abstract=`: this name in the abstract namespace.
    Abstract(Vec<u8>),
    /// `dir=` or `tmpdir=`: a file with a random name in this directory.
    Dir(PathBuf),
    /// `runtime=yes`: the file `bus` in `$XDG_RUNTIME_DIR`.
    Runtime,
}

/// Why a text is not an [`Address`].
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
    #[error("the transport {0:?} is not supported; use a unix: address")]
    Transport(String),
    #[error("it lists alternatives; give one address, and one <listen> element for each further one")]
    Alternatives,
    #[error("{0:?} is not of the form key=value")]
    Pair(String),
    #[error("the character {0:?} must be written as {escaped}", escaped = escape(.0.to_string().as_bytes()))]
    Unescaped(char),
    #[error("'%' must be followed by two hexadecimal digits; write the character itself as %25")]
    Percent,
    #[error("a socket's name cannot hold %00")]
    Nul,
    #[error("it needs exactly one of path, abstract, dir, tmpdir and runtime")]
    NotOnePlace,
    #[error("the only value of runtime is yes")]
    Runtime,
}

impl FromStr for Address {
    type Err = AddressError;

    fn from_str(text: &str) -> Result<Self, AddressError> {
        parse(text).map_err(|fault| AddressError { address: text.to_owned(), fault })
    }
}

fn parse(text: &str) -> Result<Address, Fault> {
    let text = text.strip_suffix(';').unwrap_or(text);
    if text.contains(';') {
        return Err(Fault::Alternatives);
    }
    let (transport, pairs) = text.split_once(':').ok_or(Fault::NoTransport)?;
    if transport != "unix" {
        return Err(Fault::Transport(transport.to_owned()));
    }
    let mut found = None;
    for pair in pairs.split_terminator(',') {
        let (key, value) = pair
            .split_once('=')
            .filter(|(key, value)| !key.is_empty() && !value.is_empty())
            .ok_or_else(|| Fault::Pair(pair.to_owned()))?;
        let value = unescape(value)?;
        let address = match key {
            "path" => Address::Path(OsString::from_vec(value).into()),
            "abstract" => Address::Abstract(value),
            // An abstract socket, as tmpdir once meant, is reachable from sandboxes that share the network.
            "dir" | "tmpdir" => Address::Dir(OsString::from_vec(value).into()),
            "runtime" if value == b"yes" => Address::Runtime,
            "runtime" => return Err(Fault::Runtime),
            // dbus-daemon skips other keys too, such as the guid of an address that it printed.
            _ => continue,
        };
        if found.replace(address).is_some() {
            return Err(Fault::NotOnePlace);
        }
    }
    found.ok_or(Fault::NotOnePlace)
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
            assert_eq!(text.parse(), Ok(address), "{text}");
        }
    }

    #[test]
    fn a_bad_address_is_refused_for_its_own_fault() {
        for (text, fault) in [
            ("", Fault::NoTransport),
            ("/run/bus", Fault::NoTransport),
            ("tcp:host=localhost", Fault::Transport("tcp".into())),
            ("systemd:", Fault::Transport("systemd".into())),
            ("unix:path=/a;unix:path=/b", Fault::Alternatives),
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
            assert_eq!(parse(text), Err(fault), "{text}");
        }
    }

    #[test]
    fn an_unescaped_character_is_shown_with_its_spelling() {
        let error = "unix:path=/é".parse::<Address>().unwrap_err().to_string();
        assert_eq!(error, "cannot listen on \"unix:path=/é\": the character 'é' must be written as %c3%a9");
    }

    #[test]
    fn every_byte_survives_escaping() {
        let name: Vec<u8> = (1..=255).collect();
        assert_eq!(parse(&format!("unix:abstract={}", escape(&name))), Ok(Address::Abstract(name)));
        assert_eq!(escape(b"/run/a-b_c.d e"), "/run/a-b_c.d%20e");
    }
}
