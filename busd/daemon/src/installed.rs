//! The installed `busd`: the file at the path that the bus was started by, which an upgrade replaces.

use anyhow::{Context, Result, ensure};
use rustix::fs::{Mode, OFlags};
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

/// As many as the kernel follows.
const MAX_LINKS: usize = 40;

/// As it was executed, so that an upgrade may also turn a symbolic link.
pub fn path() -> Result<PathBuf> {
    let path = Path::new(OsStr::from_bytes(rustix::param::linux_execfn().to_bytes()));
    std::path::absolute(path).with_context(|| format!("cannot tell where {path:?} is"))
}

/// The flag that tells a helper the path. Only a daemon that has yet to read a client, or another helper, passes it.
pub fn argument(path: &Path) -> OsString {
    ["--installed=".as_ref(), path.as_os_str()].into_iter().collect()
}

/// Only to be executed. Opening a FIFO in any other way would wait.
pub fn open(path: &Path) -> Result<File> {
    let file = rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).map_err(io::Error::from);
    file.map(File::from).with_context(|| format!("cannot open {path:?}"))
}

/// For a process with privileges: opens the program only if the bus's user cannot have put it there. That is so if only
/// root can change it and the way to it, or if it is the very file that is running.
pub fn open_trusted(path: &Path) -> Result<File> {
    let file = open(path)?;
    if is_same(&file.metadata()?, &fs::metadata("/proc/self/exe")?) {
        return Ok(file);
    }
    open(&walk(path).with_context(|| format!("{path:?} gets no privileges"))?)
}

/// Resolves a path from the top, through every link, so that nobody else can change a step once it is checked.
fn walk(path: &Path) -> Result<PathBuf> {
    let (mut reached, mut ahead, mut links) = (PathBuf::new(), path.to_owned(), 0);
    // In a sticky directory anybody can take a vacant name, also for a hard link to a file or a link of root's.
    let mut is_shared = false;
    while let Some(name) = ahead.iter().next() {
        let (step, rest) = (reached.join(name), ahead.iter().skip(1).collect::<PathBuf>());
        let facts = fs::symlink_metadata(&step).with_context(|| format!("cannot look at {step:?}"))?;
        let is_writable = !facts.is_symlink() && facts.mode() & OTHERS_WRITE != 0;
        let is_guarded = if facts.is_dir() {
            !is_writable || facts.mode() & STICKY != 0
        } else {
            !(is_writable || is_shared)
        };
        ensure!(facts.uid() == 0 && is_guarded, "others than root can change {step:?}; install it as root");
        if facts.is_symlink() {
            links += 1;
            ensure!(links <= MAX_LINKS, "the links at {step:?} go round in a circle");
            ahead = fs::read_link(&step)?.join(rest);
        } else {
            (reached, ahead, is_shared) = (step, rest, is_writable);
        }
    }
    Ok(reached)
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
