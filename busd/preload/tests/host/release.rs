//! The library as it is shipped. Unlike the one that tests usually get, it has no `std` and cannot unwind.

use std::path::{Path, PathBuf};
use std::process::Command;

use busway_tests::{Bus, Target, run, scaled, skip, tool};

use crate::{ON_THE_LANE, play};

fn build() -> PathBuf {
    if scaled(false, true) {
        skip("a light run compiles nothing");
    }
    let target = Path::new(env!("CARGO_TARGET_TMPDIR")).join("preload");
    let mut cargo = Command::new(tool(env!("CARGO")));
    cargo.current_dir(env!("CARGO_MANIFEST_DIR")).args(["build", "--release", "--target-dir"]).arg(&target);
    run(&mut cargo).success();
    target.join("release/libbusway.so")
}

pub fn the_release_build_needs_only_libc_and_cannot_panic(_: Target) {
    let listing =
        run(Command::new(tool("readelf")).args(["--wide", "--dynamic", "--dyn-syms"]).arg(build())).success();
    let last_words = |marker: &str, back| -> Vec<_> {
        let lines = listing.lines().filter(|line| line.contains(marker));
        lines.filter_map(|line| line.split_whitespace().nth_back(back)?.split('@').next()).collect()
    };
    assert_eq!(last_words("(NEEDED)", 0), ["[libc.so.6]"]);
    let imports = last_words("GLOBAL DEFAULT  UND", 1);
    assert!(imports.contains(&"dlsym"), "{listing}");
    // Only the panic handler calls `abort`.
    for unwanted in ["abort", "malloc", "calloc", "pthread_create"] {
        assert!(!imports.contains(&unwanted), "the library imports {unwanted}");
    }
}

pub fn the_release_build_passes_every_scenario(bus: &Bus) {
    let library = build();
    for (name, _) in ON_THE_LANE.concat() {
        play(bus, name, &library);
    }
}
