//! `cargo xtask install`, on stand-ins for the binaries. The boot test covers the package.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Output};

use tempfile::TempDir;

fn install(prefix: &str) -> (TempDir, Output) {
    let work = TempDir::new().unwrap();
    for name in ["busd", "busdctl", "libbusway.so"] {
        fs::write(work.path().join(name), name).unwrap();
    }
    let mut command = Command::new("sh");
    command.args(["-c", "umask 077; exec \"$@\"", "sh", env!("CARGO_BIN_EXE_xtask")]);
    command.args(["install", "--destdir", "stage", "--prefix", prefix]);
    let output = command.current_dir(&work).env("BUSWAY_BIN_DIR", work.path()).output().unwrap();
    (work, output)
}

#[test]
fn the_files_are_readable_by_all_and_name_the_prefix_but_not_the_stage() {
    let (work, output) = install("/opt/bus/");
    assert!(output.status.success(), "{output:?}");
    let top = work.path().join("stage/opt/bus");
    for (file, mode) in [
        ("bin", 0o755),
        ("bin/busd", 0o755),
        ("bin/busdctl", 0o755),
        ("lib/busway/libbusway.so", 0o644),
        ("share/dbus-1/system.d/org.busway.conf", 0o644),
        ("share/doc/busway/installing.md", 0o644),
    ] {
        assert_eq!(fs::metadata(top.join(file)).unwrap().permissions().mode() & 0o7777, mode, "{file}");
    }
    for scope in ["system", "user"] {
        let unit = fs::read_to_string(top.join(format!("lib/systemd/{scope}/busd.service"))).unwrap();
        assert!(unit.contains("\nExecStart=/opt/bus/bin/busd ") && !unit.contains("@prefix@"), "{unit}");
    }
}

#[test]
fn a_prefix_that_a_unit_cannot_hold_or_that_leaves_the_stage_is_refused() {
    for prefix in ["usr", "/opt/my bus", "/opt/%i", "/../usr"] {
        let (work, output) = install(prefix);
        assert!(!output.status.success() && !work.path().join("stage").exists(), "{output:?}");
    }
}
