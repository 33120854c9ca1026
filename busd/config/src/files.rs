//! Configuration files: finding them, reading them within a bound, and parsing their XML.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use roxmltree::{Document, ParsingOptions};

use crate::error::{Error, Place};

/// The same bound as dbus-daemon's.
const MAX_FILE_SIZE: u64 = 1 << 20;

/// The content of one file.
pub(crate) struct Source {
    path: PathBuf,
    bytes: Vec<u8>,
    /// Device and inode, which tell a file under any of its names.
    pub identity: Option<(u64, u64)>,
}

impl Source {
    pub fn read(path: &Path) -> io::Result<Self> {
        let file = File::open(path)?;
        let metadata = file.metadata()?;
        let mut bytes = Vec::new();
        let mut bounded = file.take(MAX_FILE_SIZE + 1);
        bounded.read_to_end(&mut bytes)?;
        if bounded.limit() == 0 {
            return Err(io::Error::other("it is larger than 1 MiB; split it with <include>"));
        }
        Ok(Self { path: path.to_owned(), bytes, identity: Some((metadata.dev(), metadata.ino())) })
    }

    pub fn built_in(name: &str, text: &str) -> Self {
        Self { path: name.into(), bytes: text.into(), identity: None }
    }

    pub fn directory(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }

    pub fn is_blank(&self) -> bool {
        self.bytes.trim_ascii().is_empty()
    }

    /// The line that holds the byte at `offset`.
    pub fn place(&self, offset: usize) -> Place {
        let breaks = self.bytes.iter().take(offset).filter(|&&byte| byte == b'\n').count();
        Place::new(&self.path, Some(breaks + 1))
    }

    pub fn parse(&self) -> Result<Document<'_>, Error> {
        let text = str::from_utf8(&self.bytes).map_err(|fault| {
            self.place(fault.valid_up_to()).error("this is not UTF-8; save the file as UTF-8")
        })?;
        let options = ParsingOptions { allow_dtd: true, ..ParsingOptions::default() };
        Document::parse_with_options(text, options).map_err(|fault| {
            let place = match fault {
                // The parser gives these no position.
                roxmltree::Error::UnclosedRootNode | roxmltree::Error::UnexpectedEndOfStream => {
                    self.place(text.trim_end().len())
                }
                _ => Place::new(&self.path, usize::try_from(fault.pos().row).ok()),
            };
            place.error(format!("malformed XML: {fault}"))
        })
    }
}

/// Turns "no such file" into `None`. Any other failure stays one: the file might deny something.
pub(crate) fn optional<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

/// The entries of `directory` that are named `*.conf`, in order. A missing directory has none.
pub(crate) fn list(directory: &Path) -> io::Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for entry in optional(fs::read_dir(directory))?.into_iter().flatten() {
        let path = entry?.path();
        if path.as_os_str().as_encoded_bytes().ends_with(b".conf") {
            paths.push(path);
        }
    }
    paths.sort();
    Ok(paths)
}

/// Reads an entry of an included directory, unless it can hold no rule: a dangling link, a blank file, or
/// no regular file at all.
pub(crate) fn read_entry(path: &Path) -> io::Result<Option<Source>> {
    if !optional(fs::metadata(path))?.is_some_and(|metadata| metadata.is_file()) {
        return Ok(None);
    }
    Ok(Some(Source::read(path)?).filter(|source| !source.is_blank()))
}
