//! The boot test: Debian 12 under systemd, with the package installed by dpkg and libbusway.so in every process.
//!
//! The guest's root is a tar archive that it unpacks into memory, so making it needs no disk image.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::guest::Guest;
use super::kernel::{Kernel, Series};
use crate::packages::{self, Package};
use crate::process::CommandExt;
use crate::{cargo, dist};

pub const PACKAGES: &[Package] = &[Package { name: "mmdebstrap", probe: "command -v mmdebstrap" }];

const RECIPE: &[&str] = &[
    "--variant=essential",
    "--include=systemd-sysv,libpam-systemd,dbus,dbus-broker,dbus-user-session,dbus-tests,attr,jq",
    "--dpkgopt=path-exclude=/usr/share/doc/*",
    "--dpkgopt=path-exclude=/usr/share/locale/*",
    "--dpkgopt=path-exclude=/usr/share/man/*",
    "--dpkgopt=path-exclude=/usr/lib/dbus-1.0/debug-build/*",
    "--dpkgopt=path-exclude=/usr/lib/dbus-1.0/installed-tests/*",
    "--dpkgopt=path-exclude=/usr/lib/*/gconv/*",
    "--customize-hook=chroot \"$1\" useradd --create-home --uid 1000 user",
    "bookworm",
];

/// Each boot's kernel, and its parameters. The kernel passes `scenario` on to the first process's environment.
/// An emulated machine on a busy host may take longer to load the programs than a boot usually waits.
const BOOTS: [(Series, &str); 2] = [
    (Series::V6_12, "scenario=accelerated busway.load_timeout=60"),
    (Series::V6_1, "scenario=turned_off busway.accel=off"),
];

/// `work` holds the package until the guests have run.
pub fn guests(series: Option<Series>, work: &Path) -> Result<Vec<Guest>> {
    let files = [vec![("busway.deb", dist::build(work)?)], debian()?].concat();
    let guest = |(usual, parameters)| {
        Ok(Guest {
            kernel: Kernel::fetch(series.unwrap_or(usual))?,
            parameters: format!("{parameters} systemd.show_status=error"),
            init: include_str!("boot/init.sh"),
            job: include_str!("boot/scenario.sh").to_owned(),
            files: files.clone(),
        })
    };
    BOOTS.into_iter().map(guest).collect()
}

/// The files with which a first process gets to Debian.
pub fn debian() -> Result<Vec<(&'static str, PathBuf)>> {
    Ok(vec![("unpack.sh", cargo::root().join("xtask/src/vm/boot/unpack.sh")), ("root.tar", root()?)])
}

/// The archive of the guest's root, made from this machine's package sources unless it is in the cache.
fn root() -> Result<PathBuf> {
    let mut hasher = DefaultHasher::new();
    RECIPE.hash(&mut hasher);
    let cache = packages::cache()?;
    let archive = cache.join(format!("debian-{:016x}.tar", hasher.finish()));
    if archive.exists() {
        return Ok(archive);
    }
    eprintln!("xtask: making {}", archive.display());
    let mut list = Command::new("apt-get");
    list.args(["indextargets", "--format", "deb $(REPO_URI) bookworm main"]);
    let sources = list.args(["Origin: Debian", "Codename: bookworm", "Component: main"]).read()?;
    ensure!(!sources.is_empty(), "apt lists no Debian 12: run `apt-get update`, with its sources");

    fs::create_dir_all(&cache)?;
    let work = tempfile::tempdir_in(&cache)?;
    let new = work.path().join("root.tar");
    let mut mmdebstrap = Command::new("mmdebstrap");
    mmdebstrap.env("PATH", packages::path_with_sbin()).arg("--quiet").args(RECIPE).arg(&new);
    mmdebstrap.args(sources.lines().take(1)).run().context("cannot make the guest's root")?;
    fs::rename(new, &archive)?;
    Ok(archive)
}
