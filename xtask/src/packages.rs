//! What the commands need from the system. Nothing is installed unless the user asked for it.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use crate::process::CommandExt;

/// Installs Debian packages.
pub fn install(packages: &[&str]) -> Result<()> {
    Command::new("apt-get").args(["install", "--yes"]).args(packages).run()
}

/// Where downloads are kept between checkouts.
pub fn cache() -> Result<PathBuf> {
    let base = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|dir| dir.is_absolute());
    let base = base.or_else(|| Some(std::env::home_dir()?.join(".cache")));
    Ok(base.context("no cache directory: set XDG_CACHE_HOME or HOME")?.join("busway"))
}
