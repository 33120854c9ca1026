//! Reads the XML configuration of dbus-daemon(1), service files, listening addresses, and Busway's [`Own`] file.
//!
//! A fault in a file that the configuration names is an [`Error`]. A fault in a file that merely lies in one
//! of its directories is a warning, and that file has no effect at all: any package can put one there, and
//! the machine must still boot. A reload is stricter: see [`History`]. Loading blocks on the disk and on NSS.

#![forbid(unsafe_code)]

mod account;
mod address;
mod element;
mod encoding;
mod error;
mod files;
mod history;
mod host;
mod launch;
mod limit;
mod mechanism;
mod own;
mod policy;
mod quota;
mod reader;
mod service;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::path::{self, Path, PathBuf};

use busway_core::Service;
use busway_core::policy::Policy;
use serde::{Deserialize, Serialize};

pub use account::Account;
pub use address::{Address, AddressError, Family, Listen, Tcp, escape};
pub use error::Error;
pub use history::History;
pub use host::Mediation;
pub use launch::{Launch, LaunchError};
pub use limit::Limit;
pub use mechanism::Mechanism;
pub use own::{Guard, Own, interface_name, pool_name};
pub use quota::QuotaTables;
pub use service::{ServiceDir, arguments, services};

use error::Place;
use files::Source;
use host::Host;
use reader::Reader;

const SYSTEM_FILE: &str = "/usr/share/dbus-1/system.conf";
const SESSION_FILE: &str = "/usr/share/dbus-1/session.conf";

/// A bus's configuration, with all that it includes.
///
/// Its serial form has what a running bus uses, and is only for another process of the same program.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Config {
    /// `<type>`: usually `system` or `session`.
    pub bus_type: Option<String>,
    /// Whom to run as, for [`Account::find`]. A reload does not need that user to exist.
    pub user: Option<String>,
    pub fork: bool,
    pub keep_umask: bool,
    pub syslog: bool,
    pub pidfile: Option<PathBuf>,
    /// The mechanisms to offer. With none listed, all are.
    pub auth: Vec<Mechanism>,
    pub allow_anonymous: bool,
    /// Only the limits that the configuration sets. A `reply_timeout` of "never" is not set.
    pub limits: BTreeMap<Limit, u64>,
    pub policy: Policy,
    /// That there is one asks that services run as their `User=`.
    pub servicehelper: Option<PathBuf>,
    /// The strongest first.
    pub service_dirs: Vec<ServiceDir>,
    pub services: BTreeMap<String, Service>,
    /// The directories in which a change calls for a reload. They need not exist.
    pub watched: Vec<PathBuf>,
    /// What was ignored or may surprise, one line each.
    pub warnings: Vec<String>,
    /// For the next reload.
    pub history: History,
    #[serde(skip)]
    listen: Vec<(Place, String)>,
    #[serde(skip)]
    mediation: Option<Mediation>,
    file: PathBuf,
}

impl Config {
    /// Reads the file at `path`. A reload passes the history of the configuration in force as `previous`.
    pub fn load(path: &Path, previous: Option<&History>) -> Result<Self, Error> {
        // The directories that it names must stay the same when the bus changes its working directory.
        let source = path::absolute(path).and_then(|path| Source::read(&path));
        Reader::read(&source.map_err(|cause| Error::unreadable(path, &cause))?, &Host::this(), previous)
    }

    /// Reads the standard configuration of the system bus.
    pub fn system(previous: Option<&History>) -> Result<Self, Error> {
        Self::load(Path::new(SYSTEM_FILE), previous)
    }

    /// Reads the standard configuration of a session bus, or a built-in equivalent if none is installed.
    pub fn session(previous: Option<&History>) -> Result<Self, Error> {
        Self::session_from(Path::new(SESSION_FILE), &Host::this(), previous)
    }

    fn session_from(path: &Path, host: &Host, previous: Option<&History>) -> Result<Self, Error> {
        let source = files::optional(Source::read(path)).map_err(|cause| Error::unreadable(path, &cause))?;
        let built_in = || Source::new(Path::new("built-in session.conf"), include_bytes!("session.conf"));
        Reader::read(&source.unwrap_or_else(built_in), host, previous)
    }

    /// The `<listen>` elements, in order: at least one. They are judged only here, because an address on the
    /// command line replaces them.
    pub fn listen(&self) -> Result<Vec<Listen>, Error> {
        if self.listen.is_empty() {
            return Err(Place::whole(&self.file).error("there is no <listen>; add one, or pass --address"));
        }
        self.listen
            .iter()
            .map(|(place, text)| text.parse().map_err(|fault| place.clone().error(fault)))
            .collect()
    }

    /// Whether, and why, dbus-daemon would consult SELinux or AppArmor under this configuration on this
    /// machine.
    pub fn mediation(&self) -> Option<Mediation> {
        self.mediation
    }
}
