//! Configuration and service files: finding them, reading them within a bound, and parsing XML.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use roxmltree::{Document, ParsingOptions};

use crate::encoding;
use crate::error::{Error, Place};

/// The same bound as dbus-daemon's.
const MAX_FILE_SIZE: u64 = 1 << 20;

/// The content of one file.
pub(crate) struct Source {
    path: Arc<Path>,
    /// Without a byte order mark, and with every line end as `\n`.
    text: String,
    /// The offsets of those line ends.
    breaks: Vec<usize>,
    /// The offset of the first byte that was not in the file's encoding.
    undecodable: Option<usize>,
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
            return Err(io::Error::other("it is larger than 1 MiB"));
        }
        Ok(Self { identity: Some((metadata.dev(), metadata.ino())), ..Self::new(path, &bytes) })
    }

    /// Reads a file that was found in a directory. Opening a pipe there would never return.
    pub fn read_entry(path: &Path) -> io::Result<Self> {
        match optional(fs::metadata(path))? {
            None if path.is_symlink() => {
                Err(io::Error::new(io::ErrorKind::NotFound, "it is a dangling link"))
            }
            Some(metadata) if !metadata.is_file() => Err(io::Error::other("it is not a regular file")),
            _ => Self::read(path),
        }
    }

    pub fn new(path: &Path, bytes: &[u8]) -> Self {
        let (text, malformed) = encoding::decode(bytes);
        let text = text.replace("\r\n", "\n").replace('\r', "\n");
        Self {
            path: path.into(),
            breaks: text.match_indices('\n').map(|(offset, _)| offset).collect(),
            undecodable: text.find(char::REPLACEMENT_CHARACTER).filter(|_| malformed),
            text,
            identity: None,
        }
    }

    pub fn directory(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }

    /// The line of this number, counted from 1.
    pub fn line(&self, number: usize) -> Place {
        Place { file: self.path.clone(), line: Some(number) }
    }

    /// The line that holds the byte at `offset` of the parsed document.
    pub fn place(&self, offset: usize) -> Place {
        self.line(self.breaks_before(self.indent() + offset) + 1)
    }

    pub fn text(&self) -> Result<&str, Error> {
        let Some(offset) = self.undecodable else { return Ok(&self.text) };
        Err(self.line(self.breaks_before(offset) + 1).error("this is not UTF-8; save the file as UTF-8"))
    }

    pub fn parse(&self) -> Result<Document<'_>, Error> {
        // XML allows nothing before its declaration.
        let text = self.text()?.trim_start();
        if text.is_empty() {
            return Err(self.line(1).error("the file is empty; it needs at least <busconfig/>"));
        }
        let options = ParsingOptions { allow_dtd: true, ..ParsingOptions::default() };
        Document::parse_with_options(text, options).map_err(|fault| {
            let place = match fault {
                // The parser gives these no position.
                roxmltree::Error::UnclosedRootNode | roxmltree::Error::UnexpectedEndOfStream => {
                    self.place(text.trim_end().len())
                }
                _ => self.line(self.breaks_before(self.indent()) + fault.pos().row as usize),
            };
            place.error(format!("malformed XML: {fault}"))
        })
    }

    fn indent(&self) -> usize {
        self.text.len() - self.text.trim_start().len()
    }

    fn breaks_before(&self, offset: usize) -> usize {
        self.breaks.partition_point(|&at| at < offset)
    }
}

/// Turns "no such file" into `None`.
pub(crate) fn optional<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

/// The entries of `directory` whose names end in `suffix`, in order. A missing directory has none.
pub(crate) fn list(directory: &Path, suffix: &str) -> io::Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for entry in optional(fs::read_dir(directory))?.into_iter().flatten() {
        let path = entry?.path();
        if path.as_os_str().as_encoded_bytes().ends_with(suffix.as_bytes()) {
            paths.push(path);
        }
    }
    paths.sort();
    Ok(paths)
}
