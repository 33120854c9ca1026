//! Where libbusway.so is, and how it joins a list of preloaded libraries.

mod cache;

use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

const LIBRARY: &str = "libbusway.so";
/// The dynamic linker splits LD_PRELOAD at these, and has no way to escape them.
const SEPARATORS: &[u8] = b" :";

/// Empty unless this is a release build: see build.rs.
const CARRIED: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libbusway.so"));

/// The library that is installed with this busdctl.
pub fn find() -> Result<PathBuf> {
    let executable = env::current_exe().context("cannot find busdctl's own file")?;
    let beside = executable.parent().unwrap_or(&executable);
    let prefix = beside.parent().unwrap_or(beside);
    let directories = [beside.to_owned(), prefix.join("lib"), prefix.join("lib/busway")];
    directories.iter().map(|directory| directory.join(LIBRARY)).find(|path| path.is_file()).with_context(
        || {
            let [first, second, third] = directories.each_ref().map(|directory| directory.display());
            let advice = match CARRIED {
                [] => "`cargo build --release` puts it beside busdctl",
                _ => "copy the file that `busdctl run printenv LD_PRELOAD` names into one of them",
            };
            format!("cannot find {LIBRARY} in {first}, {second} or {third}; {advice}")
        },
    )
}

/// The installed library, or else the one that busdctl carries. That copy is no good for services: only this user
/// can read it, and a cache may be emptied at any time.
pub fn find_or_unpack() -> Result<PathBuf> {
    match (find(), CARRIED) {
        (Err(_), [_, ..]) => {
            cache::directory().and_then(|directory| cache::store(&directory, LIBRARY, CARRIED)).with_context(
                || format!("cannot unpack {LIBRARY}; set XDG_CACHE_HOME to a directory of your own"),
            )
        }
        (found, _) => found,
    }
}

/// LD_PRELOAD with `library` in it. What is there stays in front, where a sanitizer's runtime has to be.
pub fn preload(current: Option<OsString>, library: &Path) -> Result<OsString> {
    ensure!(
        !library.as_os_str().as_bytes().iter().any(|byte| SEPARATORS.contains(byte)),
        "cannot preload {library:?}: LD_PRELOAD cannot hold a path with a space or a colon; \
         move busdctl and {LIBRARY}, or XDG_CACHE_HOME, to a directory without one"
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
