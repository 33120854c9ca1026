//! The tools and flags that compile bpf/programs. Versions are pinned, since they decide the bytes.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Result, bail, ensure};

use super::wrapper;
use crate::process::{CommandExt, which};
use crate::rust_src::{self, RustSrc};
use crate::{cargo, packages};

pub const TARGET: &str = "bpfel-unknown-none";
const RUST: &str = "1.95.0";
const LINKER: &str = "0.13.0";
const LLVM: &str = "22";

const RUSTFLAGS: &[&str] = &[
    // Version 3 has 32-bit jumps and compare-and-swap, and 6.1 knows no later one.
    "-Ctarget-cpu=v3",
    "-Clink-arg=--btf",
    // Otherwise zeroing even 20 bytes calls a byte-wise memset.
    "-Clink-arg=--disable-expand-memcpy-in-order",
    // Only the layout of tracing contexts depends on it, and the programs use none.
    "--cfg=bpf_target_arch=\"x86_64\"",
];

pub struct Toolchain {
    library: RustSrc,
    pub objcopy: PathBuf,
    pub nm: PathBuf,
}

impl Toolchain {
    /// Finds every tool, or names all that are missing. With `install`, it fetches those first.
    pub fn find(install: bool) -> Result<Self> {
        let rustc = rust_src::version()?;
        ensure!(
            rustc == RUST,
            "the BPF object is built with Rust {RUST}, and this is {rustc}: \
             run `rustup toolchain install {RUST}`, then `cargo +{RUST} xtask ...`"
        );
        if install {
            install_missing()?;
        }
        match (RustSrc::find(install)?, llvm_tool("objcopy").zip(llvm_tool("nm")), has_linker()) {
            (Some(library), Some((objcopy, nm)), true) => Ok(Self { library, objcopy, nm }),
            (library, llvm, linker) => {
                let missing = [
                    library.is_none().then(|| format!("rust-src {RUST}")),
                    llvm.is_none().then(|| format!("llvm-objcopy and llvm-nm of LLVM {LLVM}")),
                    (!linker).then(|| format!("bpf-linker {LINKER}")),
                ];
                let missing: Vec<_> = missing.into_iter().flatten().collect();
                bail!("the BPF toolchain lacks {}: run `cargo xtask build-bpf --install`", missing.join(", "))
            }
        }
    }

    /// `cargo SUBCOMMAND` on bpf/programs. The caller's own compiler settings do not reach it.
    pub fn cargo(&self, subcommand: &str) -> Command {
        let mut command = cargo::command();
        for (name, _) in std::env::vars_os() {
            if name.as_encoded_bytes().starts_with(b"CARGO_PROFILE_") {
                command.env_remove(name);
            }
        }
        command
            .current_dir(programs())
            .args([subcommand, "--release", "--target", TARGET, "--target-dir"])
            .arg(target_dir())
            .env("CARGO_INCREMENTAL", "0")
            .env("CARGO_ENCODED_RUSTFLAGS", RUSTFLAGS.join("\x1f"));
        self.library.build(&mut command, "core");
        wrapper::enable(&mut command);
        command
    }
}

pub fn programs() -> PathBuf {
    cargo::root().join("bpf/programs")
}

pub fn target_dir() -> PathBuf {
    cargo::root().join("target/bpf")
}

fn llvm_tool(name: &str) -> Option<PathBuf> {
    which(&format!("llvm-{name}-{LLVM}"))
}

fn has_linker() -> bool {
    let version = Command::new("bpf-linker").arg("--version").read();
    version.is_ok_and(|version| version.split(' ').nth(1) == Some(LINKER))
}

fn install_missing() -> Result<()> {
    if llvm_tool("objcopy").is_none() {
        packages::install(&[&format!("llvm-{LLVM}")])?;
    }
    if !has_linker() {
        packages::install(&[&format!("llvm-{LLVM}-dev"), &format!("libpolly-{LLVM}-dev")])?;
        cargo::command()
            .args([
                "install",
                &format!("bpf-linker@{LINKER}"),
                "--locked",
                "--force",
                "--no-default-features",
            ])
            .args(["--features", &format!("llvm-{LLVM}")])
            .env("LLVM_PREFIX", format!("/usr/lib/llvm-{LLVM}"))
            .run()?;
    }
    Ok(())
}
