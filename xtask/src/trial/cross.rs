//! Type-checks the product for the small boards' processors. That takes no linker and runs nothing.

use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};

use crate::cargo;
use crate::process::CommandExt;

const TARGETS: [&str; 2] = ["aarch64-unknown-linux-gnu", "armv7-unknown-linux-gnueabihf"];
const PRODUCT: [&str; 4] = ["busway-daemon", "busway-ctl", "busway-preload", "busway"];

pub fn check(install: bool) -> Result<String> {
    let mut check = cargo::command();
    check.args(["check", "--locked"]).args(PRODUCT.map(|package| format!("--package={package}")));
    for target in TARGETS {
        let libraries = Command::new("rustc").args(["--print=target-libdir", "--target", target]).read()?;
        if !Path::new(&libraries).exists() {
            ensure!(install, "Rust lacks a target: run `rustup target add {target}`, or pass --install");
            Command::new("rustup").args(["target", "add", target]).run()?;
        }
        check.args(["--target", target]);
    }
    check.run()?;
    Ok(format!("cargo check passes for {}", TARGETS.join(" and ")))
}
