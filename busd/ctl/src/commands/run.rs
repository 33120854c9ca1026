//! `busdctl run`: becomes a program that has libbusway.so preloaded. It never connects to a bus itself.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::{env, io};

use anyhow::{Context, Result, ensure};

use crate::bus::{Bus, SESSION_VARIABLE};
use crate::output;

const LIBRARY: &str = "libbusway.so";
/// The dynamic linker splits LD_PRELOAD at these, and has no way to escape them.
const SEPARATORS: &[u8] = b" :";

#[derive(clap::Args)]
#[command(after_help = "With --address, that bus becomes the program's session bus.")]
pub struct Run {
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

impl Run {
    pub fn execute(self, bus: &Bus) -> Result<ExitCode> {
        let (program, arguments) = self.command.split_first().context("give a command to run")?;
        let library = find_library(&env::current_exe().context("cannot find busdctl's own file")?)?;
        let mut command = Command::new(program);
        command.args(arguments).env("LD_PRELOAD", preload(env::var_os("LD_PRELOAD"), &library)?);
        if let Some(address) = &bus.address {
            command.env(SESSION_VARIABLE, address);
        }
        let error = command.exec();
        output::complain(&format!("cannot run {program:?}: {error}"));
        Ok(ExitCode::from(if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 }))
    }
}

fn find_library(executable: &Path) -> Result<PathBuf> {
    let beside = executable.parent().unwrap_or(executable);
    let prefix = beside.parent().unwrap_or(beside);
    let directories = [beside.to_owned(), prefix.join("lib"), prefix.join("lib/busway")];
    directories.iter().map(|directory| directory.join(LIBRARY)).find(|path| path.is_file()).with_context(
        || {
            let [first, second, third] = directories.each_ref().map(|directory| directory.display());
            format!(
                "cannot find {LIBRARY} in {first}, {second} or {third}; \
             `cargo build --release` puts it beside busdctl"
            )
        },
    )
}

/// LD_PRELOAD with `library` in it. What is there stays in front, where a sanitizer's runtime has to be.
fn preload(current: Option<OsString>, library: &Path) -> Result<OsString> {
    ensure!(
        !library.as_os_str().as_bytes().iter().any(|byte| SEPARATORS.contains(byte)),
        "cannot preload {library:?}: LD_PRELOAD cannot hold a path with a space or a colon; \
         move busdctl and {LIBRARY} to a directory without one"
    );
    let Some(mut list) = current.filter(|list| !list.is_empty()) else { return Ok(library.into()) };
    if !list
        .as_bytes()
        .split(|byte| SEPARATORS.contains(byte))
        .any(|entry| OsStr::from_bytes(entry) == library)
    {
        list.push(":");
        list.push(library);
    }
    Ok(list)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_library_is_added_once_behind_what_is_preloaded() {
        for (current, expected) in [
            (None, "/l.so"),
            (Some(""), "/l.so"),
            (Some("a.so /b/l.so"), "a.so /b/l.so:/l.so"),
            (Some("/l.so a.so"), "/l.so a.so"),
        ] {
            assert_eq!(preload(current.map(OsString::from), Path::new("/l.so")).unwrap(), expected);
        }
    }
}
