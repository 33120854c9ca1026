//! The sources of Rust's standard library, for the targets that have no built one here.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::packages;
use crate::process::CommandExt;

const LIBRARY: &str = "lib/rustlib/src/rust/library";

/// Those of the compiler in use.
pub struct RustSrc(PathBuf);

impl RustSrc {
    /// With `install`, it fetches them if they are missing.
    pub fn find(install: bool) -> Result<Option<Self>> {
        let version = version()?;
        let sysroot = Command::new("rustc").args(["--print", "sysroot"]).read()?;
        let cached = packages::cache()?.join(format!("rust-src-{version}"));
        let places = [Path::new(&sysroot).join(LIBRARY), cached.join(LIBRARY)];
        let look = || places.iter().find(|library| library.join("Cargo.lock").exists());
        if install && look().is_none() {
            fetch(&version, &cached)?;
        }
        Ok(look().cloned().map(Self))
    }

    /// Has a cargo subcommand compile these `crates` of the library for its targets.
    pub fn build(&self, cargo: &mut Command, crates: &str) {
        cargo.arg(format!("-Zbuild-std={crates}")).env("RUSTC_BOOTSTRAP", "1");
        // Cargo's only way to take the sources from outside the sysroot.
        cargo.env("__CARGO_TESTS_ONLY_SRC_ROOT", &self.0);
    }
}

/// The compiler's, such as 1.95.0.
pub fn version() -> Result<String> {
    let line = Command::new("rustc").arg("--version").read()?;
    Ok(line.split(' ').nth(1).with_context(|| format!("rustc gives {line:?} as its version"))?.into())
}

fn fetch(version: &str, cached: &Path) -> Result<()> {
    let Err(error) = Command::new("rustup").args(["component", "add", "rust-src"]).run() else {
        return Ok(());
    };
    eprintln!("xtask: {error:#}; taking rust-src from conda-forge instead");
    Command::new("micromamba")
        .args(["create", "--yes", "--quiet", "--no-deps", "--channel", "conda-forge", "--prefix"])
        .arg(cached)
        .arg(format!("rust-src={version}"))
        .run()
        .context("neither rustup nor micromamba could install rust-src")
}
