//! What the commands need from the system. Nothing is installed unless the user asked for it.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, anyhow, ensure};

use crate::process::CommandExt;

/// A Debian package, and a shell command that succeeds if what we need of it is there, however it came.
pub struct Package {
    pub name: &'static str,
    pub probe: &'static str,
}

pub const GIT: Package = Package { name: "git", probe: "command -v git" };

/// Succeeds if all `packages` are there. The missing ones are installed if `install`, or else named.
pub fn require(packages: &[Package], install: bool) -> Result<()> {
    let absent = missing(packages);
    if install && !absent.is_empty() {
        self::install(&absent)?;
        return check(packages);
    }
    refuse(&absent).map_err(|error| anyhow!("{error}, or pass --install"))
}

/// Succeeds if all `packages` are there, and names the missing ones otherwise.
pub fn check(packages: &[Package]) -> Result<()> {
    refuse(&missing(packages))
}

fn refuse(absent: &[&str]) -> Result<()> {
    let names = absent.join(" ");
    ensure!(absent.is_empty(), "missing packages: {names}\nRun `sudo apt-get install {names}` or its like");
    Ok(())
}

fn missing(packages: &[Package]) -> Vec<&'static str> {
    let is_there = |package: &Package| {
        let output =
            Command::new("/bin/sh").args(["-c", package.probe]).env("PATH", path_with_sbin()).output();
        output.is_ok_and(|output| output.status.success())
    };
    packages.iter().filter(|package| !is_there(package)).map(|package| package.name).collect()
}

/// Debian leaves the administrator's programs off other users' `PATH`.
pub fn path_with_sbin() -> OsString {
    let mut path = std::env::var_os("PATH").unwrap_or_default();
    path.push(":/usr/sbin:/sbin");
    path
}

/// Installs Debian packages.
pub fn install(packages: &[&str]) -> Result<()> {
    eprintln!("xtask: installing {}", packages.join(" "));
    apt_get().arg("update").run()?;
    apt_get().args(["install", "--yes", "--no-install-recommends"]).args(packages).run()
}

/// Downloads a package into the empty directory `work`, and returns where in that its files are.
pub fn unpack(package: &str, work: &Path) -> Result<PathBuf> {
    eprintln!("xtask: downloading {package}");
    Command::new("apt-get").args(["download", "-qq", package]).current_dir(work).read()?;
    let archive = std::fs::read_dir(work)?.next().context("apt-get downloaded nothing")??.path();
    let tree = work.join("tree");
    Command::new("dpkg-deb").arg("--extract").args([&archive, &tree]).run()?;
    Ok(tree)
}

fn apt_get() -> Command {
    let mut command = Command::new(if rustix::process::geteuid().is_root() { "env" } else { "sudo" });
    command.args(["DEBIAN_FRONTEND=noninteractive", "apt-get", "--quiet"]);
    command
}

/// Where downloads are kept between checkouts.
pub fn cache() -> Result<PathBuf> {
    let base = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|dir| dir.is_absolute());
    let base = base.or_else(|| Some(std::env::home_dir()?.join(".cache")));
    Ok(base.context("no cache directory: set XDG_CACHE_HOME or HOME")?.join("busway"))
}
