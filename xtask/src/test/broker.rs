//! dbus-broker for the tests. Debian's package would make itself the machine's own bus, so it is only unpacked.

use std::path::Path;
use std::{env, fs};

use anyhow::{Context, Result, ensure};

use crate::packages;
use crate::process::which;

/// `PATH`, with dbus-broker on it: the machine's own if it has one, or else the one in the cache.
pub fn path(install: bool) -> Result<String> {
    let path = env::var("PATH").context("cannot read PATH")?;
    if which("dbus-broker-launch").is_some() {
        return Ok(path);
    }
    let cache = packages::cache()?;
    let tree = cache.join("dbus-broker");
    if !tree.exists() {
        ensure!(install, "dbus-broker is missing: pass --install to unpack it in {}", cache.display());
        unpack(&cache, &tree)
            .with_context(|| format!("cannot fetch dbus-broker into {}", cache.display()))?;
    }
    Ok(format!("{path}:{}", tree.join("usr/bin").display()))
}

/// `tree` appears only once it is complete.
fn unpack(cache: &Path, tree: &Path) -> Result<()> {
    fs::create_dir_all(cache)?;
    let work = tempfile::tempdir_in(cache)?;
    Ok(fs::rename(packages::unpack("dbus-broker", work.path())?, tree)?)
}
