//! Why a configuration does not load. Every error and warning names its file, and its line where it has one.

use std::fmt::{self, Display};
use std::io;
use std::path::Path;
use std::sync::Arc;

/// A configuration that is unreadable or malformed.
#[derive(Debug, thiserror::Error)]
#[error("{place}: {cause}")]
pub struct Error {
    pub(crate) place: Place,
    cause: String,
    /// An included file does not exist.
    pub(crate) missing: bool,
    /// It fails the whole load, even from within an included directory.
    pub(crate) fatal: bool,
}

impl Error {
    pub(crate) fn unreadable(path: &Path, cause: &io::Error) -> Self {
        Place::whole(path).error(format!("cannot read the file: {cause}"))
    }

    pub(crate) fn fatal_if(self, fatal: bool) -> Self {
        Self { fatal, ..self }
    }

    /// The warning that the file at `path` is left out because of this error, which may lie in another file.
    pub(crate) fn skipping(&self, path: &Path) -> String {
        if *self.place.file == *path {
            format!("{self} (the whole file is ignored)")
        } else {
            Place::whole(path).warning(format!("{self} (the whole file is ignored)"))
        }
    }
}

/// A file, or a line of one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Place {
    pub file: Arc<Path>,
    pub line: Option<usize>,
}

impl Place {
    pub fn whole(file: &Path) -> Self {
        Self { file: file.into(), line: None }
    }

    pub fn error(self, cause: impl Display) -> Error {
        Error { place: self, cause: plain(cause), missing: false, fatal: false }
    }

    pub fn warning(&self, text: impl Display) -> String {
        format!("{self}: {}", plain(text))
    }
}

impl Display for Place {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&plain(self.file.display()))?;
        self.line.map_or(Ok(()), |line| write!(out, ":{line}"))
    }
}

/// Neither a file's name nor its content may forge a line of the log, or act on a terminal.
fn plain(text: impl Display) -> String {
    let spell = |c: char| if c.is_control() { c.escape_default().to_string() } else { c.into() };
    text.to_string().chars().map(spell).collect()
}
