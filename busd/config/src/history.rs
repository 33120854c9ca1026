//! What a reload must know of the load before it.
//!
//! Skipping a file or a name drops its `<deny>` rules. A start has no better choice, but a reload has: it fails,
//! and the old rules stay. What the previous load had to do without never fails a reload.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use crate::account::Kind;

/// What a load could and could not read.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct History {
    /// The included files and directories that took effect.
    pub(crate) used: BTreeSet<PathBuf>,
    pub(crate) unreadable: BTreeSet<PathBuf>,
    pub(crate) unresolved: BTreeSet<(Kind, String)>,
}

impl History {
    /// Whether the next load must fail rather than go without `path`.
    pub(crate) fn needs_path(&self, path: &Path, cause: &io::Error) -> bool {
        match Errno::from_io_error(cause) {
            Some(Errno::MFILE | Errno::NFILE | Errno::NOMEM | Errno::IO) => !self.unreadable.contains(path),
            // The bus may have been root when it read this.
            Some(Errno::ACCESS | Errno::PERM) => self.used.contains(path),
            _ => false,
        }
    }

    /// Whether the next load must fail rather than go without this user or group.
    pub(crate) fn needs_name(&self, kind: Kind, name: &str, cause: &io::Error) -> bool {
        cause.kind() != io::ErrorKind::NotFound && !self.unresolved.contains(&(kind, name.to_owned()))
    }
}
