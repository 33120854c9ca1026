//! Builds the libbusway.so that busdctl carries, since `cargo install` installs no shared object and stable cargo
//! cannot depend on one.
//!
//! Only a release build carries it. Any other gets an empty file, so that checking takes no linker for the target.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

const LIBRARY: &str = "libbusway.so";

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=build.rs");
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let library = if env::var("PROFILE")? == "release" { build(&out.join("target"))? } else { Vec::new() };
    Ok(fs::write(out.join(LIBRARY), library)?)
}

fn build(directory: &Path) -> Result<Vec<u8>, Box<dyn Error>> {
    let target = env::var("TARGET")?;
    let mut cargo = Command::new(env::var("CARGO")?);
    cargo.args([
        "build",
        "--release",
        "--locked",
        "--manifest-path=../preload/Cargo.toml",
        "--target",
        &target,
    ]);
    // The cargo that runs this script has locked its own directories.
    cargo.env("CARGO_TARGET_DIR", directory).env("CARGO_BUILD_BUILD_DIR", directory);
    // Under clippy, this names clippy.
    cargo.env_remove("RUSTC_WORKSPACE_WRAPPER");
    if let Some(linker) = env::var_os("RUSTC_LINKER") {
        cargo.env(format!("CARGO_TARGET_{}_LINKER", target.to_uppercase().replace(['-', '.'], "_")), linker);
    }
    if !cargo.stdout(Stdio::null()).status()?.success() {
        return Err(format!("cannot build {LIBRARY} for {target}: see cargo's errors above").into());
    }

    let library = directory.join(target).join("release").join(LIBRARY);
    // A rule for make: the library, and then its sources, with the spaces in their names escaped.
    let rule = fs::read_to_string(library.with_extension("d"))?.replace("\\ ", "\0");
    let manifests = ["../preload/Cargo.toml", "../../Cargo.toml", "../../Cargo.lock"];
    for file in rule.split_ascii_whitespace().skip(1).chain(manifests) {
        println!("cargo::rerun-if-changed={}", file.replace('\0', " "));
    }
    Ok(fs::read(library)?)
}
