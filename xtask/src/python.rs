//! The linters for Python. Debian 12 has no ruff, so they live in an environment of their own in the cache.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Result, ensure};

use crate::cargo;
use crate::packages::{self, Package};
use crate::process::CommandExt;

/// Pinned, since each release finds new faults.
const REQUIREMENTS: [&str; 2] = ["ruff==0.17.8", "mypy==2.5.0"];

const PACKAGES: &[Package] =
    &[Package { name: "python3-venv", probe: "/usr/bin/python3 -c 'import ensurepip'" }];

pub struct Linters {
    bin: PathBuf,
}

impl Linters {
    /// Finds them. With `install`, it fetches them first if they are missing.
    pub fn find(install: bool) -> Result<Self> {
        let home = packages::cache()?.join(REQUIREMENTS.join("-").replace("==", "-"));
        let bin = home.join("bin");
        if !["ruff", "mypy"].iter().all(|tool| bin.join(tool).exists()) {
            ensure!(install, "ruff and mypy are missing: run `cargo xtask lint --install`");
            packages::require(PACKAGES, install)?;
            Command::new("/usr/bin/python3").args(["-m", "venv"]).arg(&home).run()?;
            Command::new(bin.join("pip")).args(["install", "--quiet"]).args(REQUIREMENTS).run()?;
        }
        Ok(Self { bin })
    }

    /// Runs each on every Python file of the repository.
    pub fn run(&self) -> Result<[Result<()>; 3]> {
        let files = Command::new("git").current_dir(cargo::root()).args(["ls-files", "*.py"]).read()?;
        let run = |tool, args: &[&str]| {
            Command::new(self.bin.join(tool)).current_dir(cargo::root()).args(args).args(files.lines()).run()
        };
        Ok([run("ruff", &["format", "--check"]), run("ruff", &["check"]), run("mypy", &[])])
    }
}
