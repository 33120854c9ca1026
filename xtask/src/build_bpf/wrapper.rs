//! xtask as cargo's `RUSTC_WRAPPER`, which takes every local path out of the BPF object.
//!
//! Remapping paths is not enough. Cargo hashes the absolute path of each dependency outside the
//! workspace (bpf/shared, and `core` itself) into `-C metadata`, and so into every symbol's name.

use std::env;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Error, anyhow};

use super::toolchain::TARGET;
use crate::process::XTASK;

const REQUEST: &str = "BUSWAY_XTASK_WRAPS_RUSTC";

/// Makes `cargo` compile through this program.
pub fn enable(cargo: &mut Command) {
    cargo.env("RUSTC_WRAPPER", &*XTASK).env(REQUEST, "1");
}

pub fn is_requested() -> bool {
    env::var_os(REQUEST).is_some()
}

/// Becomes the compiler that cargo named. Returns only if that fails.
pub fn exec() -> Error {
    let mut args: Vec<OsString> = env::args_os().skip(1).collect();
    if args.iter().any(|arg| arg == TARGET)
        && let Ok(name) = env::var("CARGO_PKG_NAME")
        && let Ok(version) = env::var("CARGO_PKG_VERSION")
    {
        let package = format!("{name}-{version}");
        for arg in args.iter_mut().filter(|arg| arg.as_encoded_bytes().starts_with(b"metadata=")) {
            *arg = format!("metadata={package}").into();
        }
        // Our own sources keep paths that the linker can open from bpf/programs: it copies their
        // lines into BTF, and the verifier's log quotes them.
        let sources = match name.as_str() {
            "busway-programs" => ".",
            "busway-shared" => "../shared",
            _ => &package,
        };
        args.extend(remap("CARGO_MANIFEST_DIR", sources));
        args.extend(remap("OUT_DIR", &format!("{package}/out")));
    }
    let Some((compiler, args)) = args.split_first() else {
        return anyhow!("{REQUEST} is set, but no compiler is named: unset it");
    };
    Error::new(Command::new(compiler).args(args).exec())
        .context(format!("cannot start {}", compiler.display()))
}

fn remap(variable: &str, to: &str) -> Option<OsString> {
    let mut flag = OsString::from("--remap-path-prefix=");
    flag.push(env::var_os(variable)?);
    flag.push(format!("={to}"));
    Some(flag)
}
