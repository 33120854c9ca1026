//! `cargo xtask small`: the plain bus for small boards, in as few bytes as the compiler can give.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use crate::cargo;
use crate::process::CommandExt;
use crate::rust_src::RustSrc;

/// Panics' texts, backtraces and unwind tables are a third of an ordinary build. The standard library has them too, so
/// it is compiled anew.
const FLAGS: [&str; 9] = [
    "-Zunstable-options",
    "-Cpanic=immediate-abort",
    "-Cforce-unwind-tables=no",
    "-Zlocation-detail=none",
    "-Cllvm-args=-enable-machine-outliner=always",
    // GNU ld cannot merge equal functions.
    "-Clinker-features=+lld",
    "-Clink-self-contained=+linker",
    "-Clink-arg=-Wl,--icf=all",
    "-Clink-arg=-Wl,-z,pack-relative-relocs",
];

#[derive(Default, clap::Args)]
pub struct Args {
    /// Fetch rust-src if it is missing
    #[arg(long)]
    pub install: bool,
    /// Build for this target triple [default: this machine's]
    #[arg(long)]
    pub target: Option<String>,
    /// Bring back these features of busway-daemon, with commas between them
    #[arg(long, default_value = "", hide_default_value = true)]
    pub features: String,
}

pub fn main(args: &Args) -> Result<()> {
    println!("{}", build(args)?.display());
    Ok(())
}

/// Returns the program's file.
pub fn build(args: &Args) -> Result<PathBuf> {
    let library = RustSrc::find(args.install)?.context(
        "the standard library's sources are missing: run `rustup component add rust-src`, or pass --install",
    )?;
    let host = Command::new("rustc").arg("--print=host-tuple").read()?;
    let target = args.target.as_ref().unwrap_or(&host);

    let mut build = cargo::command();
    build.args(["build", "--locked", "--profile=small", "--package=busway-daemon", "--no-default-features"]);
    build.args(["--features", &args.features, "--target", target]);
    // Cargo joins these with the flags of the user's configuration, but lets a variable override both.
    build.arg(format!("--config=target.{target:?}.rustflags={FLAGS:?}"));
    for (variable, separator) in [("RUSTFLAGS", " "), ("CARGO_ENCODED_RUSTFLAGS", "\x1f")] {
        if let Ok(theirs) = std::env::var(variable) {
            let flags = FLAGS.into_iter().chain(theirs.split_terminator(separator));
            build.env(variable, flags.collect::<Vec<_>>().join(separator));
        }
    }
    library.build(&mut build, "std,panic_abort");
    build.arg("-Zbuild-std-features=optimize_for_size").run()?;
    Ok(cargo::target_directory()?.join(target).join("small/busd"))
}
