//! `busdctl run`, from the places where it may be installed.

use std::fs;
use std::path::PathBuf;
use std::process::{Command, Output};

use tempfile::TempDir;

/// A directory with bin/busdctl in it.
struct Prefix(TempDir);

impl Prefix {
    fn named(name: &str) -> Self {
        let prefix = Self(TempDir::with_prefix_in(name, env!("CARGO_TARGET_TMPDIR")).unwrap());
        fs::create_dir(prefix.path("bin")).unwrap();
        // A copy could still be open for writing in another test's child, and then would not run.
        fs::hard_link(env!("CARGO_BIN_EXE_busdctl"), prefix.path("bin/busdctl")).unwrap();
        prefix
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().canonicalize().unwrap().join(name)
    }

    /// Installs an empty file as the library: the dynamic linker complains, and goes on.
    fn install_library(&self, directory: &str) -> PathBuf {
        fs::create_dir_all(self.path(directory)).unwrap();
        let library = self.path(directory).join("libbusway.so");
        fs::write(&library, "").unwrap();
        library
    }

    fn busdctl(&self, arguments: &[&str]) -> Output {
        let mut command = Command::new(self.path("bin/busdctl"));
        command.env("LD_PRELOAD", "libc.so.6").env("DBUS_SESSION_BUS_ADDRESS", "inherited");
        command.args(arguments).output().unwrap()
    }
}

#[track_caller]
fn assert_fails(output: Output, status: i32, cause: &str) {
    let stderr = String::from_utf8(output.stderr).unwrap();
    assert!(stderr.contains(cause), "{stderr}");
    assert_eq!(output.status.code(), Some(status));
}

#[test]
fn the_nearest_library_joins_what_is_preloaded() {
    let prefix = Prefix::named("run");
    for directory in ["lib/busway", "lib", "bin"] {
        let library = prefix.install_library(directory);
        let output = prefix.busdctl(&["run", "--", "printenv", "LD_PRELOAD"]);
        assert_eq!(String::from_utf8(output.stdout).unwrap(), format!("libc.so.6:{}\n", library.display()));
    }
}

#[test]
fn the_program_gets_its_arguments_and_the_address_and_gives_the_status() {
    let prefix = Prefix::named("run");
    prefix.install_library("bin");
    let script = ["sh", "-c", r#"echo "$DBUS_SESSION_BUS_ADDRESS $0"; exit 7"#, "--user"];
    for (options, expected) in [
        (&["run"][..], "inherited --user\n"),
        (&["--address", "given", "run", "--"], "given --user\n"),
        (&["run", "--address=given", "--"], "given --user\n"),
    ] {
        let output = prefix.busdctl(&[options, &script].concat());
        assert_eq!((output.stdout.as_slice(), output.status.code()), (expected.as_bytes(), Some(7)));
    }
}

#[test]
fn a_program_that_cannot_run_gives_the_status_of_a_shell() {
    let prefix = Prefix::named("run");
    let library = prefix.install_library("bin");
    assert_fails(prefix.busdctl(&["run", "--", prefix.path("absent").to_str().unwrap()]), 127, "cannot run");
    assert_fails(prefix.busdctl(&["run", "--", library.to_str().unwrap()]), 126, "cannot run");
}

#[test]
fn a_library_that_cannot_be_preloaded_is_an_error() {
    for name in ["a b", "a:b"] {
        let prefix = Prefix::named(name);
        assert_fails(prefix.busdctl(&["run", "--", "true"]), 2, "cannot find libbusway.so");
        prefix.install_library("bin");
        assert_fails(prefix.busdctl(&["run", "--", "true"]), 2, "a space or a colon");
    }
}

#[test]
fn two_buses_at_once_are_an_error() {
    assert_fails(Prefix::named("run").busdctl(&["--user", "run", "--address=a", "true"]), 2, "only one of");
}
