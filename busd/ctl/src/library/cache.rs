//! Keeps a file in the user's cache, where only that user and root can change it.
//!
//! Programs will run the file's code, and root may have come with another user's HOME. So nothing is made or read
//! before every directory on the way has been checked.

use std::env;
use std::fs::{self, DirBuilder, Metadata};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use nix::unistd::geteuid;
use tempfile::NamedTempFile;

const OTHERS_WRITE: u32 = 0o022;
const STICKY: u32 = 0o1000;

pub fn directory() -> Result<PathBuf> {
    let variable = |name| env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    let cache = variable("XDG_CACHE_HOME").or_else(|| Some(variable("HOME")?.join(".cache")));
    Ok(cache.context("HOME is no absolute path")?.join("busway"))
}

/// Makes `name` in `directory` hold `bytes`, and returns a path to it that has no links.
pub fn store(directory: &Path, name: &str, bytes: &[u8]) -> Result<PathBuf> {
    let directory = enter(directory)?;
    // In a sticky one, somebody else could take the name once the file is gone.
    ensure!(is_private(&fs::metadata(&directory)?), "other users can change {directory:?}");
    let file = directory.join(name);
    let is_sound = fs::symlink_metadata(&file).is_ok_and(|facts| facts.is_file() && is_private(&facts));
    if !(is_sound && fs::read(&file).is_ok_and(|old| old == bytes)) {
        replace(&directory, &file, bytes).with_context(|| format!("cannot write {file:?}"))?;
    }
    Ok(file)
}

/// Writing into the old file would crash the programs that have it mapped.
fn replace(directory: &Path, file: &Path, bytes: &[u8]) -> Result<()> {
    let mut new = NamedTempFile::new_in(directory)?;
    new.write_all(bytes)?;
    Ok(new.persist(file).map(drop)?)
}

/// Checks the way to `directory` from the top, makes what is missing of it, and resolves its links.
fn enter(directory: &Path) -> Result<PathBuf> {
    let Some(parent) = directory.parent() else { return Ok(directory.into()) };
    let step = enter(parent)?.join(directory.strip_prefix(parent)?);
    if let Err(error) = DirBuilder::new().mode(0o700).create(&step) {
        ensure!(error.kind() == ErrorKind::AlreadyExists, "cannot make {step:?}: {error}");
    }
    check(&step)?;
    let real = step.canonicalize().with_context(|| format!("cannot follow {step:?}"))?;
    real.ancestors().try_for_each(check)?;
    Ok(real)
}

fn check(step: &Path) -> Result<()> {
    let facts = fs::symlink_metadata(step).with_context(|| format!("cannot look at {step:?}"))?;
    let is_guarded = facts.is_symlink() || facts.mode() & STICKY != 0;
    ensure!(is_private(&facts) || is_ours(&facts) && is_guarded, "other users can change {step:?}");
    Ok(())
}

fn is_ours(facts: &Metadata) -> bool {
    [0, geteuid().as_raw()].contains(&facts.uid())
}

fn is_private(facts: &Metadata) -> bool {
    is_ours(facts) && facts.mode() & OTHERS_WRITE == 0
}

#[cfg(test)]
mod tests {
    use std::fs::Permissions;
    use std::os::unix::fs::{PermissionsExt, chown, symlink};

    use tempfile::TempDir;

    use super::*;

    fn home(mode: u32) -> TempDir {
        let home = TempDir::new().unwrap();
        fs::set_permissions(&home, Permissions::from_mode(mode)).unwrap();
        home
    }

    #[track_caller]
    fn assert_refused(directory: &Path, home: &TempDir) {
        let error = store(directory, "file", b"code").unwrap_err();
        assert!(error.to_string().contains("other users can change"), "{error}");
        assert_eq!(fs::read_dir(home).unwrap().count(), 0);
    }

    #[test]
    fn the_file_is_replaced_only_if_it_differs_or_others_can_write_it() {
        let home = home(0o755);
        let store = |bytes| store(&home.path().join("cache/busway"), "file", bytes).unwrap();
        let file = store(b"old");
        let is_replaced_by = |bytes| {
            let before = fs::File::open(&file).unwrap();
            assert_eq!(fs::read(store(bytes)).unwrap(), bytes);
            before.metadata().unwrap().nlink() == 0
        };
        assert!(!is_replaced_by(b"old"));
        assert!(is_replaced_by(b"new"));
        fs::set_permissions(&file, Permissions::from_mode(0o666)).unwrap();
        assert!(is_replaced_by(b"new"));
    }

    #[test]
    fn nothing_is_made_where_others_can_write_even_through_a_link() {
        for shared in [home(0o775), home(0o757)] {
            assert_refused(&shared.path().join("busway"), &shared);
            let own = home(0o700);
            symlink(&shared, own.path().join("cache")).unwrap();
            assert_refused(&own.path().join("cache/busway"), &shared);
        }
    }

    #[test]
    fn a_sticky_directory_may_lie_on_the_way_but_not_hold_the_file() {
        let sticky = home(0o1777);
        assert_refused(sticky.path(), &sticky);
        store(&sticky.path().join("busway"), "file", b"code").unwrap();
    }

    #[test]
    fn root_keeps_out_of_another_user_s_home() {
        let theirs = home(0o755);
        if chown(&theirs, Some(geteuid().as_raw() + 1), None).is_err() {
            return eprintln!("skipped: giving a directory away takes CAP_CHOWN");
        }
        assert_refused(&theirs.path().join(".cache/busway"), &theirs);
    }
}
