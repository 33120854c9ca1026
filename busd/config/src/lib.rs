//! Reads the XML configuration of dbus-daemon(1), and the addresses that a bus listens on.
//!
//! The bus enforces no policy, so a configuration loads only if it denies nothing: what would confine a
//! client is an [`Error`], and what merely asks for a missing feature is a warning.

#![forbid(unsafe_code)]

mod address;
mod element;
mod error;
mod files;
mod host;
mod limit;
mod policy;
mod reader;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::path::Path;

pub use address::{Address, AddressError, escape};
pub use error::Error;
pub use limit::Limit;

use files::Source;
use host::Host;
use reader::Reader;

const SESSION_FILE: &str = "/usr/share/dbus-1/session.conf";

/// A bus's configuration, with all that it includes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Config {
    /// The `<listen>` addresses, in order. May be empty: the command line can supply one.
    pub listen: Vec<Address>,
    /// Only the limits that the configuration sets.
    pub limits: BTreeMap<Limit, u64>,
    /// Whether every user may connect, and not only the bus's own.
    pub any_user: bool,
    /// Whether the policy lets through replies that nobody is waiting for.
    pub unrequested_replies: bool,
    /// What the configuration asks for and does not get, one line each.
    pub warnings: Vec<String>,
}

impl Config {
    /// Reads the file at `path`.
    pub fn load(path: &Path) -> Result<Self, Error> {
        let source = Source::read(path).map_err(|cause| Error::unreadable(path, &cause))?;
        Reader::read(&source, &Host::this())
    }

    /// Reads the standard configuration of a session bus, or a built-in equivalent if none is installed.
    pub fn session() -> Result<Self, Error> {
        Self::session_from(Path::new(SESSION_FILE), &Host::this())
    }

    fn session_from(path: &Path, host: &Host) -> Result<Self, Error> {
        let source = files::optional(Source::read(path)).map_err(|cause| Error::unreadable(path, &cause))?;
        let built_in = || Source::built_in("built-in session.conf", include_str!("session.conf"));
        Reader::read(&source.unwrap_or_else(built_in), host)
    }
}
