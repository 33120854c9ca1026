//! Debian's kernels, unpacked in the cache and never installed. A directory there is always complete.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::packages;
use crate::process::CommandExt;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Series {
    #[value(name = "6.1")]
    V6_1,
    /// With preempt=full
    #[value(name = "6.12")]
    V6_12,
}

impl Series {
    pub const ALL: [Self; 2] = [Self::V6_1, Self::V6_12];

    fn name(self) -> &'static str {
        match self {
            Self::V6_1 => "6.1",
            Self::V6_12 => "6.12",
        }
    }

    /// Under `full`, another task can run in the middle of the router.
    pub fn preemption(self) -> &'static str {
        match self {
            Self::V6_1 => "voluntary",
            Self::V6_12 => "full",
        }
    }
}

pub struct Kernel {
    pub series: Series,
    pub release: String,
    tree: PathBuf,
}

impl Kernel {
    /// The newest kernel of `series` that apt lists, downloaded unless it is in the cache.
    pub fn fetch(series: Series) -> Result<Self> {
        let name = series.name();
        let listed = Command::new("apt-cache").args(["pkgnames", &format!("linux-image-{name}.")]).read()?;
        let release = newest(&listed).with_context(|| {
            format!("apt lists no Linux {name}: run `apt-get update`, with the sources of Debian 12")
        })?;
        let cache = packages::cache()?;
        let kernel =
            Self { series, release: release.to_owned(), tree: cache.join(format!("linux-{release}")) };
        if !kernel.tree.exists() {
            kernel
                .download(&cache)
                .with_context(|| format!("cannot fetch Linux {release} into {}", cache.display()))?;
        }
        Ok(kernel)
    }

    fn download(&self, cache: &Path) -> Result<()> {
        fs::create_dir_all(cache)?;
        let work = tempfile::tempdir_in(cache)?;
        let tree = packages::unpack(&format!("linux-image-{}", self.release), work.path())?;
        if !tree.join("lib").exists() {
            std::os::unix::fs::symlink("usr/lib", tree.join("lib"))?;
        }
        kmod("depmod").arg("--basedir").arg(&tree).arg(&self.release).run()?;
        Ok(fs::rename(tree, &self.tree)?)
    }

    pub fn image(&self) -> PathBuf {
        self.tree.join(format!("boot/vmlinuz-{}", self.release))
    }

    pub fn modules(&self) -> PathBuf {
        self.tree.join("lib/modules")
    }

    /// The files of `modules` and of all that they need, in an order that loads.
    pub fn module_files(&self, modules: &[&str]) -> Result<Vec<PathBuf>> {
        let mut modprobe = kmod("modprobe");
        modprobe.args([
            "--config",
            "/dev/null",
            "--show-depends",
            "--set-version",
            &self.release,
            "--dirname",
        ]);
        let plan = modprobe.arg(&self.tree).arg("--all").args(modules).read()?;
        let mut files = Vec::new();
        for file in plan.lines().filter_map(|line| line.strip_prefix("insmod ")) {
            let file = PathBuf::from(file.trim_end());
            if !files.contains(&file) {
                files.push(file);
            }
        }
        Ok(files)
    }
}

fn kmod(program: &str) -> Command {
    let mut command = Command::new(program);
    command.env("PATH", packages::path_with_sbin());
    command
}

/// The newest release of the plain flavour among packages' names.
fn newest(packages: &str) -> Option<&str> {
    let releases = packages.lines().filter_map(|package| package.strip_prefix("linux-image-"));
    let is_plain = |release: &&str| {
        release.strip_suffix("-amd64").is_some_and(|version| version.ends_with(|c: char| c.is_ascii_digit()))
    };
    let numbers = |release: &&str| -> Vec<u32> {
        release.split(|c: char| !c.is_ascii_digit()).filter_map(|digits| digits.parse().ok()).collect()
    };
    releases.filter(is_plain).max_by_key(numbers)
}

#[cfg(test)]
mod tests {
    use super::newest;

    #[test]
    fn the_newest_plain_kernel_is_chosen_by_number() {
        let packages = "linux-image-6.12.99+deb12-amd64\nlinux-image-6.12.100+deb12-amd64\n\
                        linux-image-6.12.101+deb12-cloud-amd64\nlinux-image-6.12.101+deb12-amd64-dbg";
        assert_eq!(newest(packages), Some("6.12.100+deb12-amd64"));
        assert_eq!(newest(""), None);
    }
}
