//! The installed `busd`: the file at the path that the bus was started by, which an upgrade replaces.

use anyhow::{Context, Result, ensure};
use std::ffi::{CString, OsStr, OsString};
use std::fs::{self, File, Metadata};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// The bits of a mode that let others than the owner write, and the one that keeps them to their own files.
const OTHERS_WRITE: u32 = 0o022;
const STICKY: u32 = 0o1000;

/// As it was executed, so that an upgrade may also turn a symbolic link.
pub fn path() -> Result<PathBuf> {
    let path = Path::new(OsStr::from_bytes(rustix::param::linux_execfn().to_bytes()));
    std::path::absolute(path).with_context(|| format!("cannot tell where {path:?} is"))
}

/// The flag that tells a helper the path. Only a daemon that has yet to read a client, or another helper, passes it.
pub fn argument(path: &Path) -> OsString {
    ["--installed=".as_ref(), path.as_os_str()].into_iter().collect()
}

pub fn open(path: &Path) -> Result<File> {
    File::open(path).with_context(|| format!("cannot open {path:?}"))
}

/// For a process with privileges: opens the program only if the bus's user cannot have put it there. That is so if only
/// root can change it and the way to it, or if it is the very file that is running.
pub fn open_trusted(path: &Path) -> Result<File> {
    let real = fs::canonicalize(path).with_context(|| format!("cannot open {path:?}"))?;
    let file = open(&real)?;
    if is_same(&file.metadata()?, &fs::metadata("/proc/self/exe")?) {
        return Ok(file);
    }
    for step in real.ancestors().chain(path.ancestors()) {
        let facts = fs::symlink_metadata(step)?;
        let is_guarded = facts.is_symlink() || facts.is_dir() && facts.mode() & STICKY != 0;
        ensure!(
            facts.uid() == 0 && (is_guarded || facts.mode() & OTHERS_WRITE == 0),
            "others than root can change {step:?}, so {path:?} gets no privileges; install it as root"
        );
    }
    ensure!(is_same(&file.metadata()?, &fs::metadata(&real)?), "{path:?} has just been replaced; try again");
    Ok(file)
}

pub fn is_same(one: &Metadata, other: &Metadata) -> bool {
    (one.dev(), one.ino()) == (other.dev(), other.ino())
}

/// Becomes that program, with this environment and signal mask. Returns only on failure.
pub fn execute(program: impl AsFd, arguments: impl IntoIterator<Item = OsString>) -> io::Error {
    let text = |one: OsString| CString::new(one.into_vec()).ok();
    let variables = std::env::vars_os().map(|(name, value)| [name, value].join("=".as_ref()));
    let arguments: Vec<_> = arguments.into_iter().filter_map(text).collect();
    let Err(error) =
        nix::unistd::fexecve(program, &arguments, &variables.filter_map(text).collect::<Vec<_>>());
    error.into()
}
