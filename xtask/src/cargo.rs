//! The checkout, and what cargo builds from it.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::process::CommandExt;

/// Names a directory with `busd`, `busdctl` and `libbusway.so`, for the tests and for xtask itself.
pub const BIN_DIR: &str = "BUSWAY_BIN_DIR";

/// The top of the checkout.
pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask lies inside the checkout")
}

/// The cargo that started us, in the top of the checkout.
pub fn command() -> Command {
    let mut command = Command::new(std::env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    command.current_dir(root());
    command
}

/// Where cargo builds.
pub fn target_directory() -> Result<PathBuf> {
    let metadata = command().args(["metadata", "--no-deps", "--format-version=1"]).read()?;
    let metadata: Value = serde_json::from_str(&metadata)?;
    Ok(metadata["target_directory"].as_str().context("cargo named no target directory")?.into())
}

/// A program that cargo built.
pub struct Executable {
    pub path: PathBuf,
    /// The name of its cargo target.
    pub target: String,
    /// The directory of its package.
    pub package: PathBuf,
    pub is_test: bool,
}

/// Runs a cargo command that builds, and lists the programs that it made or found current.
pub fn build(args: &[&str]) -> Result<Vec<Executable>> {
    let messages = command().args(args).arg("--message-format=json-render-diagnostics").read()?;
    let executable = |line: &str| {
        let message: Value = serde_json::from_str(line).ok()?;
        Some(Executable {
            path: message["executable"].as_str()?.into(),
            target: message["target"]["name"].as_str()?.into(),
            package: Path::new(message["manifest_path"].as_str()?).parent()?.into(),
            is_test: message["profile"]["test"].as_bool()?,
        })
    };
    Ok(messages.lines().filter_map(executable).collect())
}

/// Builds `targets` in the release profile, and returns the program called `name`.
pub fn build_release(name: &str, targets: &[&str]) -> Result<PathBuf> {
    // The whole workspace decides the features, so that this shares its work with `cargo build --release`.
    let built = build(&[&["build", "--release", "--workspace", "--bin", name], targets].concat())?;
    let program = built.into_iter().find(|executable| executable.target == name);
    Ok(program.with_context(|| format!("cargo built no {name}"))?.path)
}

/// The directory that holds the product's three files.
pub struct Binaries {
    pub dir: PathBuf,
}

impl Binaries {
    /// Builds them in the release profile, unless [`BIN_DIR`] names a set.
    pub fn get() -> Result<Self> {
        let mut dir;
        if let Some(named) = std::env::var_os(BIN_DIR) {
            dir = std::path::absolute(named).with_context(|| format!("{BIN_DIR} names no directory"))?;
        } else {
            dir = build_release("busd", &["--bin", "busdctl", "--lib"])?;
            dir.pop();
        }
        let binaries = Self { dir };
        for file in [binaries.busd(), binaries.busdctl(), binaries.library()] {
            ensure!(file.exists(), "{} is missing: check {BIN_DIR}, or unset it", file.display());
        }
        Ok(binaries)
    }

    pub fn busd(&self) -> PathBuf {
        self.dir.join("busd")
    }

    pub fn busdctl(&self) -> PathBuf {
        self.dir.join("busdctl")
    }

    pub fn library(&self) -> PathBuf {
        self.dir.join("libbusway.so")
    }
}
