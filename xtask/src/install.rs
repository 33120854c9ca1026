//! `cargo xtask install`: lays out the product's files. It enables nothing.

use std::fs::{self, DirBuilder, Permissions};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Component, Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use rustix::fs::Mode;

use crate::cargo::{self, Binaries};
use crate::process::CommandExt;

/// Files of busd/dist, and the directory below the prefix that takes them. `@prefix@` in them is filled in.
const TEMPLATES: &[(&str, &str)] = &[
    ("system/busd.service", "lib/systemd"),
    ("system/busd-inline.socket", "lib/systemd"),
    ("system/multi-user.target.d/busway.conf", "lib/systemd"),
    ("user/busd.service", "lib/systemd"),
    ("org.busway.conf", "share/dbus-1/system.d"),
    ("org.busway.Shaper1.conf", "share/dbus-1/system.d"),
];

pub const DOCUMENTS: &str = "share/doc/busway";
const EXAMPLE: &str = "busd/shaper/examples/gstreamer_player.py";

#[derive(clap::Args)]
pub struct Args {
    /// Write below this directory, as if it were the root
    #[arg(long, value_name = "DIRECTORY")]
    destdir: PathBuf,
    /// Where the files will be when they are used
    #[arg(long, value_name = "DIRECTORY", default_value = "/usr", value_parser = prefix)]
    prefix: String,
}

/// The prefix goes into unit files and LD_PRELOAD unquoted.
fn prefix(text: &str) -> Result<String> {
    let is_plain = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"/._+-".contains(&byte));
    let climbs = Path::new(text).components().any(|part| part == Component::ParentDir);
    ensure!(
        text.starts_with('/') && is_plain && !climbs,
        "give an absolute path of letters, digits and ._+-, without .."
    );
    Ok(text.trim_end_matches('/').to_owned())
}

pub fn main(args: &Args) -> Result<()> {
    lay_out(&Binaries::get()?, &args.destdir, &args.prefix)
}

pub fn lay_out(binaries: &Binaries, destdir: &Path, prefix: &str) -> Result<()> {
    // The directories' modes must not depend on who builds.
    rustix::process::umask(Mode::from_raw_mode(0o022));
    let top = destdir.join(prefix.trim_start_matches('/'));
    copy(&binaries.busd(), &top.join("bin"), 0o755)?;
    copy(&binaries.busdctl(), &top.join("bin"), 0o755)?;
    copy(&binaries.library(), &top.join("lib/busway"), 0o644)?;
    for (file, directory) in TEMPLATES {
        write(&top.join(directory).join(file), source(file)?.replace("@prefix@", prefix), 0o644)?;
    }
    // The manual pages and the completions.
    Command::new(binaries.busdctl()).arg("generate").arg(top.join("share")).run()?;
    copy(&cargo::root().join(EXAMPLE), &top.join(DOCUMENTS).join("examples"), 0o755)?;
    let mut documents = ["LICENSE-APACHE", "LICENSE-MIT"].map(|name| cargo::root().join(name)).to_vec();
    for entry in fs::read_dir(cargo::root().join("docs"))? {
        documents.push(entry?.path());
    }
    documents.iter().try_for_each(|file| copy(file, &top.join(DOCUMENTS), 0o644))
}

/// The text of a file in busd/dist.
pub fn source(file: &str) -> Result<String> {
    let path = cargo::root().join("busd/dist").join(file);
    fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))
}

fn copy(file: &Path, directory: &Path, mode: u32) -> Result<()> {
    let bytes = fs::read(file).with_context(|| format!("cannot read {}", file.display()))?;
    write(&directory.join(file.file_name().unwrap_or_default()), bytes, mode)
}

/// Replaces the file instead of writing into it, which would crash the programs that have it mapped.
pub fn write(file: &Path, bytes: impl AsRef<[u8]>, mode: u32) -> Result<()> {
    let write = || -> Result<()> {
        let directory = file.parent().context("it is in no directory")?;
        DirBuilder::new().recursive(true).mode(0o755).create(directory)?;
        let new = tempfile::NamedTempFile::new_in(directory)?;
        fs::write(&new, bytes)?;
        fs::set_permissions(&new, Permissions::from_mode(mode))?;
        Ok(new.persist(file).map(drop)?)
    };
    write().with_context(|| format!("cannot write {}", file.display()))
}
