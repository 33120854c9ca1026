//! Why a configuration does not load. Every error names its file, and its line where it has one.

use std::fmt::{self, Display};
use std::io;
use std::path::{Path, PathBuf};

/// A configuration that is unreadable, malformed, or asks for confinement that the bus cannot give.
#[derive(Debug, thiserror::Error)]
#[error("{place}: {cause}")]
pub struct Error {
    place: Place,
    cause: String,
}

impl Error {
    pub(crate) fn unreadable(path: &Path, cause: &io::Error) -> Self {
        Place::new(path, None).error(format!("cannot read the configuration: {cause}"))
    }
}

/// A file, or a line of one.
#[derive(Clone, Debug)]
pub(crate) struct Place {
    file: PathBuf,
    line: Option<usize>,
}

impl Place {
    pub fn new(file: &Path, line: Option<usize>) -> Self {
        Self { file: file.to_owned(), line }
    }

    pub fn error(self, cause: impl Display) -> Error {
        Error { place: self, cause: cause.to_string() }
    }
}

impl Display for Place {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}", self.file.display())?;
        self.line.map_or(Ok(()), |line| write!(out, ":{line}"))
    }
}
