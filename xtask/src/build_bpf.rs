//! `cargo xtask build-bpf`: compiles bpf/programs into the objects that the loader embeds.
//!
//! The same sources and tools give the same bytes, wherever any of them lie.

pub mod toolchain;
pub mod wrapper;

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use self::toolchain::Toolchain;
use crate::cargo;
use crate::process::CommandExt;

/// The binaries of bpf/programs. Each becomes `loader/NAME.bpf.o`, which is loaded only where it is needed.
const OBJECTS: [&str; 3] = ["busway", "feed", "traffic"];

/// Now and then the linker swaps two types in the BTF of the same program. So an object is stale only if none of so many
/// links gives it byte for byte.
const LINKS: usize = 5;

#[derive(clap::Args)]
pub struct Args {
    /// Build only this object
    #[arg(value_parser = OBJECTS)]
    object: Option<String>,
    /// Change nothing, and fail if a checked-in object is stale
    #[arg(long)]
    check: bool,
    /// Install rust-src, LLVM and bpf-linker if they are missing
    #[arg(long)]
    install: bool,
}

pub fn main(args: &Args) -> Result<()> {
    let toolchain = Toolchain::find(args.install)?;
    let mut chosen = OBJECTS.into_iter().filter(|&name| args.object.as_deref().is_none_or(|one| one == name));
    chosen.try_for_each(|name| build(&toolchain, name, args.check))
}

fn build(toolchain: &Toolchain, name: &str, check: bool) -> Result<()> {
    let object = format!("loader/{name}.bpf.o");
    let path = cargo::root().join(&object);
    let checked_in = fs::read(&path).ok();

    let mut builds = Vec::new();
    for _ in 0..LINKS {
        let built = link(toolchain, name)?;
        if checked_in.as_ref() == Some(&built) {
            eprintln!("{object} is current");
            return Ok(());
        }
        builds.push(built);
        toolchain.cargo("clean").args(["--quiet", "--package=busway-programs"]).run()?;
    }
    ensure!(!check, "{object} is stale: run `cargo xtask build-bpf` and commit the result");
    let count = |built: &&Vec<u8>| builds.iter().filter(|other| other == built).count();
    let usual = builds.iter().max_by_key(count).context("nothing was linked")?;
    fs::write(&path, usual).with_context(|| format!("cannot write {object}"))?;
    eprintln!("wrote {object} ({} bytes)", usual.len());
    Ok(())
}

fn link(toolchain: &Toolchain, name: &str) -> Result<Vec<u8>> {
    toolchain.cargo("build").args(["--bin", name]).run()?;

    let linked = toolchain::target_dir().join(toolchain::TARGET).join("release").join(name);
    let stripped = linked.with_extension("o");
    // DWARF is only there for the linker to derive BTF from.
    Command::new(&toolchain.objcopy).arg("--strip-debug").args([&linked, &stripped]).run()?;
    refuse_panics(toolchain, &stripped)?;
    fs::read(&stripped).with_context(|| format!("cannot read {}", stripped.display()))
}

/// A reachable panic links, and the verifier then says only "last insn is not an exit or jmp".
fn refuse_panics(toolchain: &Toolchain, object: &Path) -> Result<()> {
    let symbols =
        Command::new(&toolchain.nm).args(["--demangle", "--just-symbol-name"]).arg(object).read()?;
    let panics: Vec<_> = symbols.lines().filter(|symbol| is_panic(symbol)).collect();
    ensure!(
        panics.is_empty(),
        "the BPF programs can panic, so no kernel would load them:\n  {}\n\
         `llvm-objdump -dr {}` shows the callers",
        panics.join("\n  "),
        object.display()
    );
    Ok(())
}

/// Link-time optimisation can fold `core::panicking` into its callers, such as `unwrap_failed`.
fn is_panic(symbol: &str) -> bool {
    let from_core = symbol.starts_with("core::") && (symbol.contains("panic") || symbol.contains("_fail"));
    from_core || symbol.contains("rust_begin_unwind")
}

#[cfg(test)]
mod tests {
    use super::is_panic;

    #[test]
    fn the_panics_of_core_are_told_from_our_own_symbols() {
        assert!(is_panic("core::panicking::panic_bounds_check"));
        assert!(is_panic("core::option::unwrap_failed"));
        assert!(is_panic("core::slice::index::slice_index_fail"));
        assert!(is_panic("__rustc::rust_begin_unwind"));
        assert!(!is_panic("busway_programs::redirect_failed"));
        assert!(!is_panic("memset"));
    }
}
