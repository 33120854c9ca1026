//! The two ways to install. Each must give a bus on which the kernel carries stock clients' messages.

use std::path::Path;
use std::process::Command;

use anyhow::{Result, bail, ensure};

use super::{CALLS, exchange};
use crate::cargo::{self, Binaries};
use crate::dist;
use crate::privileges::Privileges;
use crate::process::CommandExt;

/// Where `busdctl run` unpacks its library, below the home directory.
const UNPACKED: &str = ".cache/busway/libbusway.so";

/// Optimising would take minutes, and the package's trial runs optimised programs. These settings do not reach the
/// library. aya-obj parses the kernel's BTF, for which the bus waits only so long.
const HASTE: [&str; 3] = ["opt-level=0", "lto=false", "package.aya-obj.opt-level=1"];

pub fn deb(work: &Path) -> Result<String> {
    let root = work.join("root");
    Command::new("dpkg-deb").arg("--extract").arg(dist::build(work)?).arg(&root).run()?;
    let report = carry(&root.join("usr"), work)?;
    ensure!(!work.join(UNPACKED).exists(), "busdctl passed over the package's library");
    let sections = Command::new("readelf").arg("--section-headers").arg(root.join("usr/bin/busd")).read()?;
    ensure!(
        sections.contains(".text.hot"),
        "busd was not linked by hot.ld, or that names none of its functions"
    );
    Ok(format!("The Debian package: {report}"))
}

pub fn cargo(work: &Path) -> Result<String> {
    let (target, root) = (cargo::target_directory()?.join("trial"), work.join("root"));
    // Cargo never looks for changes in its checkouts, and would take our crates from an earlier commit's build.
    // For the same reason, this directory is not the usual one.
    cargo::command()
        .args(["clean", "--quiet", "--release", "--workspace", "--target-dir"])
        .arg(&target)
        .run()?;
    let repository = target.with_extension("git");
    snapshot(&repository)?;
    let mut install = cargo::command();
    install.args(["install", "--locked", "--git", &format!("file://{}", repository.display())]);
    install.args(["busway-daemon", "busway-ctl", "--root"]).arg(&root).current_dir(work);
    install.args(HASTE.map(|setting| format!("--config=profile.release.{setting}")));
    install.arg("--target-dir").arg(target).run()?;
    let report = carry(&root, work)?;
    ensure!(work.join(UNPACKED).exists(), "busdctl did not use the library that it carries");
    Ok(format!("cargo install: {report}"))
}

/// Commits the checkout as it is now to a new repository. The same files give the same commit, which cargo has cached.
fn snapshot(repository: &Path) -> Result<()> {
    let git = |arguments: &[&str]| {
        let mut git = Command::new("git");
        git.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        for role in ["AUTHOR", "COMMITTER"] {
            for (field, value) in [("NAME", "xtask"), ("EMAIL", "xtask@invalid"), ("DATE", "@0 +0000")] {
                git.env(format!("GIT_{role}_{field}"), value);
            }
        }
        git.env("GIT_DIR", repository).env("GIT_WORK_TREE", cargo::root());
        git.current_dir(cargo::root()).args(arguments).run()
    };
    if repository.exists() {
        std::fs::remove_dir_all(repository)?;
    }
    git(&["init", "--quiet", "--initial-branch=main"])?;
    git(&["add", "--all"])?;
    git(&["commit", "--quiet", "--message=Try the checkout"])
}

fn carry(prefix: &Path, work: &Path) -> Result<String> {
    let binaries = Binaries { dir: prefix.join("bin") };
    let status = exchange((&binaries.busd(), Privileges::acquire()?), &binaries, work, &[])?;
    if let Some(cause) = status.cause {
        bail!("the bus is not accelerated: {cause}");
    }
    let report = format!("the kernel carried {} messages, and the daemon {}", status.kernel, status.daemon);
    // The first call of a connection may take the daemon lane. More than half is calls and replies both.
    ensure!(status.kernel > CALLS, "for {CALLS} calls and their replies, {report}");
    Ok(report)
}
