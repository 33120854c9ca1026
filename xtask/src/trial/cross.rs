//! Type-checks the product for the small boards' processors. That takes no linker and runs nothing.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use crate::cargo;
use crate::process::CommandExt;
use crate::rust_src::RustSrc;

const TARGETS: [&str; 2] = ["aarch64-unknown-linux-gnu", "armv7-unknown-linux-gnueabihf"];
const PRODUCT: [&str; 4] = ["busway-daemon", "busway-ctl", "busway-preload", "busway"];

pub fn check(install: bool) -> Result<String> {
    let mut check = cargo::command();
    check.args(["check", "--locked"]).args(PRODUCT.map(|package| format!("--package={package}")));
    check.args(TARGETS.map(|target| format!("--target={target}")));
    if !TARGETS.into_iter().all(is_installed) {
        let advice = || {
            format!("Rust lacks a target: run `rustup target add {}`, or pass --install", TARGETS.join(" "))
        };
        RustSrc::find(install)?.with_context(advice)?.build(&mut check, "std");
    }
    check.run()?;
    Ok(format!("cargo check passes for {}", TARGETS.join(" and ")))
}

fn is_installed(target: &str) -> bool {
    let libraries = Command::new("rustc").args(["--print=target-libdir", "--target", target]).read();
    libraries.is_ok_and(|libraries| Path::new(&libraries).exists())
}
