//! `cargo xtask dist`: the Debian package, which holds what `install` lays out under /usr.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::cargo::{self, Binaries};
use crate::install::{self, DOCUMENTS};
use crate::packages::{self, Package};
use crate::process::CommandExt;

pub const PACKAGES: &[Package] = &[Package { name: "dpkg-dev", probe: "command -v dpkg-shlibdeps" }];

/// dpkg runs each script alone, so this line of theirs is replaced by the file that it names.
const INCLUSION: &str = ". ./common.sh\n";

const COPYRIGHT: &str = "Busway is offered under the MIT licence or the Apache License 2.0, at your choice.\n\
                         See LICENSE-MIT and LICENSE-APACHE in this directory.\n";

#[derive(clap::Args)]
pub struct Args {
    /// Install missing packages with apt-get
    #[arg(long)]
    install: bool,
}

pub fn main(args: &Args) -> Result<()> {
    packages::require(PACKAGES, args.install)?;
    println!("{}", build(&cargo::target_directory()?.join("dist"))?.display());
    Ok(())
}

/// Writes the package into `directory`, and returns its file.
pub fn build(directory: &Path) -> Result<PathBuf> {
    let work = tempfile::Builder::new().prefix("busway-dist-").tempdir()?;
    let tree = work.path().join("debian/busway");
    install::lay_out(&Binaries::get()?, &tree, "/usr")?;
    Command::new("gzip").args(["-9", "--no-name", "--recursive"]).arg(tree.join("usr/share/man")).run()?;
    install::write(&tree.join("usr").join(DOCUMENTS).join("copyright"), COPYRIGHT, 0o644)?;
    install::write(&tree.join("DEBIAN/triggers"), install::source("debian/triggers")?, 0o644)?;

    // For dpkg, a tilde sorts a pre-release before its release.
    let version = env!("CARGO_PKG_VERSION").replace('-', "~");
    let architecture = Command::new("dpkg").arg("--print-architecture").read()?;
    let usage = Command::new("du").args(["-sk", "--apparent-size", "."]).current_dir(&tree).read()?;
    let control = install::source("debian/control")?
        .replace("@version@", &version)
        .replace("@architecture@", &architecture)
        .replace("@size@", usage.trim_end_matches(['\t', '.']))
        .replace("@libraries@", &libraries(work.path())?);
    install::write(&tree.join("DEBIAN/control"), control, 0o644)?;
    for name in ["postinst", "prerm", "postrm"] {
        let script = install::source(&format!("debian/{name}.sh"))?;
        let (_, body) =
            script.split_once(INCLUSION).with_context(|| format!("{name}.sh lacks {INCLUSION:?}"))?;
        install::write(&tree.join("DEBIAN").join(name), install::source("debian/common.sh")? + body, 0o755)?;
    }

    fs::create_dir_all(directory).with_context(|| format!("cannot make {}", directory.display()))?;
    let package = directory.join(format!("busway_{version}_{architecture}.deb"));
    Command::new("dpkg-deb")
        .args(["--root-owner-group", "-Zgzip", "--build"])
        .args([&tree, &package])
        .read()?;
    Ok(package)
}

/// The packages that hold the shared libraries which the binaries need.
fn libraries(work: &Path) -> Result<String> {
    // dpkg-shlibdeps insists on a source package around it.
    install::write(&work.join("debian/control"), "Source: busway\n", 0o644)?;
    let files = ["bin/busd", "bin/busdctl", "lib/busway/libbusway.so"]
        .map(|file| format!("debian/busway/usr/{file}"));
    let line =
        Command::new("dpkg-shlibdeps").args(["-O", "--warnings=0"]).args(files).current_dir(work).read()?;
    Ok(line.strip_prefix("shlibs:Depends=").context("dpkg-shlibdeps named no library")?.to_owned())
}
