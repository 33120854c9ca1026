//! What a `.service` file says.

use serde::{Deserialize, Serialize};
use std::path::PathBuf;

/// A service that the bus can start. It is kept under the name that it will take.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Service {
    /// `Exec`, as written: a command line with a shell's quoting.
    pub exec: Option<String>,
    /// `User`, as written.
    pub user: Option<String>,
    /// `SystemdService`.
    pub systemd_service: Option<String>,
    /// The file that says so.
    pub file: PathBuf,
}
