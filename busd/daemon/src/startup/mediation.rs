//! Giving way to dbus-daemon, where it would enforce SELinux's or AppArmor's rules and busd cannot.
//!
//! It comes before the start-up touches a descriptor or a variable, so dbus-daemon inherits what we did.

use crate::{options, privileges};
use anyhow::{Error, anyhow};
use std::fmt::Display;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{self, Command};
use std::{env, fs};

/// The second is what dpkg-divert leaves when busd is installed under the first.
const NAMES: [&str; 2] = ["dbus-daemon", "dbus-daemon.distrib"];

/// Lists the files that this process has run as, so that copies of busd do not execute each other for ever.
const TRIED: &str = "BUSD_TRIED";

/// Returns only if no dbus-daemon could be executed.
pub fn give_way(why: &dyn Display) -> Error {
    let ourselves = mark(Path::new("/proc/self/exe")).unwrap_or_default();
    let tried = format!("{} {ourselves}", env::var(TRIED).unwrap_or_default());
    let path = env::var_os("PATH").unwrap_or_default();
    let directories = env::split_paths(&path).filter(|one| one.is_absolute());
    let programs = directories
        .chain(["/usr/bin", "/bin"].map(PathBuf::from))
        .flat_map(|directory| NAMES.map(|name| directory.join(name)));

    privileges::withhold_ambient();
    for program in programs {
        // The program's own mark covers a wrapper that leads back here, and a machine without /proc.
        let Some(mark) = mark(&program).filter(|mark| !tried.split(' ').any(|one| one == mark)) else {
            continue;
        };
        tracing::warn!("{why}; busd cannot mediate, so it executes {program:?} instead");
        let arguments = options::without_our_own(env::args_os().skip(1));
        let error = Command::new(&program).args(arguments).env(TRIED, format!("{tried} {mark}")).exec();
        tracing::warn!("cannot execute {program:?}: {error}");
    }
    anyhow!(
        "{why}; busd cannot mediate: install dbus-daemon, or pass --without-mediation to run the bus unconfined"
    )
}

/// Identifies a file, for this process only: the variable outlives the hand-over, and reaches other buses.
fn mark(program: &Path) -> Option<String> {
    let file = fs::metadata(program).ok()?;
    Some(format!("{}:{}:{}", process::id(), file.dev(), file.ino()))
}
