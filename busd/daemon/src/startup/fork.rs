//! Going into the background. The first process leaves only when the bus is ready, or with its failure.

use crate::sys;
use anyhow::{Context, Result, bail};
use rustix::fs::Mode;
use std::fs::File;
use std::io::{PipeWriter, Read, Write};

/// Anything else in the pipe is the text of an error.
const READY: &[u8] = b"\0";

/// The process that waits for the start-up's outcome.
pub struct Parent(PipeWriter);

impl Parent {
    pub fn tell(mut self, outcome: Result<(), &anyhow::Error>) {
        // If it has been killed, nobody wants to know.
        let _ =
            self.0.write_all(&outcome.map_or_else(|error| format!("{error:#}").into(), |()| READY.to_vec()));
    }
}

/// Returns at once in the child, which is to be the bus, and with `None` in the parent once the bus is ready.
pub fn detach(keep_umask: bool) -> Result<Option<Parent>> {
    let (mut reader, writer) = std::io::pipe()?;
    let null = null()?;
    if let Some(child) = sys::process::fork().context("cannot fork")? {
        drop(writer);
        let mut outcome = Vec::new();
        reader.read_to_end(&mut outcome)?;
        if outcome == READY {
            return Ok(None);
        }
        let status = nix::sys::wait::waitpid(child, None);
        match String::from_utf8_lossy(&outcome) {
            why if why.is_empty() => bail!("the bus ended before it was ready: {:?}", status?),
            why => bail!("{why}"),
        }
    }

    rustix::process::setsid()?;
    if !keep_umask {
        rustix::process::umask(Mode::from_raw_mode(0o022));
    }
    nix::unistd::dup2_stdout(&null)?;
    if std::env::var_os("DBUS_DEBUG_OUTPUT").is_none_or(|value| value.is_empty()) {
        nix::unistd::dup2_stderr(&null)?;
    }
    Ok(Some(Parent(writer)))
}

pub fn null() -> Result<File> {
    File::options().read(true).write(true).open("/dev/null").context("cannot open /dev/null")
}
