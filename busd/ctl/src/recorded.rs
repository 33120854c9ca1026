//! A capture file as a command's input: read once from start to end, with a progress bar on a terminal.

use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use busway_capture::{Identity, Reader, Record};
use indicatif::{ProgressBar, ProgressBarIter, ProgressFinish, ProgressStyle};

use crate::output;

pub struct Recorded {
    /// The file, as messages call it.
    name: String,
    reader: Reader<ProgressBarIter<File>>,
    bar: ProgressBar,
    messages: u64,
}

/// What is known of a capture once it has been read.
#[derive(Clone, Copy)]
pub struct Ending {
    /// The file was neither cut off nor damaged.
    pub is_complete: bool,
    /// How many messages its writer missed, if it says.
    pub lost: Option<u64>,
}

impl Default for Ending {
    fn default() -> Self {
        Self { is_complete: true, lost: None }
    }
}

impl Recorded {
    /// `-` is standard input.
    pub fn open(path: &Path) -> Result<Self> {
        let (name, file) = if path == "-" {
            ensure!(
                !io::stdin().is_terminal(),
                "standard input is a terminal; pipe a capture in, or name one"
            );
            ("standard input".to_owned(), io::stdin().as_fd().try_clone_to_owned().map(File::from))
        } else {
            (path.display().to_string(), File::open(path))
        };
        let file = file.with_context(|| format!("cannot open {name}"))?;
        // indicatif draws nothing unless standard error is a terminal.
        let (bar, template) = match file.metadata() {
            Ok(metadata) if metadata.is_file() => {
                (ProgressBar::new(metadata.len()), "{wide_bar} {bytes} of {total_bytes}, {eta} left")
            }
            _ => (ProgressBar::no_length(), "{spinner} {bytes}"),
        };
        let bar =
            bar.with_style(ProgressStyle::with_template(template)?).with_finish(ProgressFinish::AndClear);
        let reader = Reader::new(bar.wrap_read(file)).with_context(|| format!("cannot read {name}"))?;
        Ok(Self { name, reader, bar, messages: 0 })
    }

    /// The next message that is whole in the file. After `None`, call [`Self::finish`].
    pub fn read(&mut self) -> Result<Option<Record<'_>>> {
        self.read_noting(drop)
    }

    /// As [`Self::read`], and hands over what the file says of peers on the way there.
    pub fn read_noting(&mut self, met: impl FnMut(Identity)) -> Result<Option<Record<'_>>> {
        let record = self.reader.read_noting(met).with_context(|| format!("cannot read {}", self.name))?;
        self.messages += u64::from(record.is_some());
        Ok(record)
    }

    /// Hides the bar while `print` runs, if both go to a terminal.
    pub fn above_the_bar<T>(&self, print: impl FnOnce() -> T) -> T {
        if io::stdout().is_terminal() { self.bar.suspend(print) } else { print() }
    }

    /// Takes the bar away, and warns of whatever the capture lacks.
    pub fn finish(self) -> Ending {
        let Self { name, reader, bar, messages } = self;
        bar.finish_and_clear();
        if let Some(flaw) = reader.flaw() {
            output::complain(&format!("{name} is {flaw}; using the {messages} whole messages before that"));
        }
        if let Some(lost @ 1..) = reader.lost() {
            output::complain(&format!("{name} lacks {lost} messages, which were lost while it was written"));
        }
        if reader.has_newer_notes() {
            output::complain(&format!(
                "{name} has notes from a newer busdctl; it takes that one to read its lanes and recipients"
            ));
        }
        Ending { is_complete: reader.flaw().is_none(), lost: reader.lost() }
    }
}
