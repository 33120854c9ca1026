//! Links an optimised busd by hot.ld, which keeps its resident code small. mold and gold cannot read such a script.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=hot.ld");
    // Cargo remembers the argument, and corrects only this directory in it when the checkout moves.
    let out = PathBuf::from(env::var("OUT_DIR")?);
    fs::copy("hot.ld", out.join("hot.ld"))?;
    let script = format!("-T{}", out.join("hot.ld").display());
    if env::var("OPT_LEVEL")? == "3" && links_with(&script, &out)? {
        println!("cargo::rustc-link-arg-bins={script}");
    }
    Ok(())
}

fn links_with(argument: &str, out: &Path) -> Result<bool, Box<dyn Error>> {
    fs::write(out.join("empty.rs"), "fn main() {}")?;
    let mut rustc = Command::new(env::var("RUSTC")?);
    rustc.arg(out.join("empty.rs")).arg("--out-dir").arg(out).args(["--target", &env::var("TARGET")?]);
    rustc.args(env::var("CARGO_ENCODED_RUSTFLAGS")?.split_terminator('\x1f'));
    rustc.args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    Ok(rustc.arg(format!("-Clink-arg={argument}")).output()?.status.success())
}
