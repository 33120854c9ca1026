//! `cargo xtask install`, on the real busdctl and stand-ins for the other binaries. The boot test covers the package.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::{Command, Output};

use busway_tests::{binary, or_skip, run, tool};
use tempfile::TempDir;

fn install(prefix: &str) -> (TempDir, Output) {
    let work = TempDir::new().unwrap();
    for name in ["busd", "libbusway.so"] {
        fs::write(work.path().join(name), name).unwrap();
    }
    symlink(binary("busdctl"), work.path().join("busdctl")).unwrap();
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
        ("share/dbus-1/system.d/org.busway.Shaper1.conf", 0o644),
        ("share/doc/busway/installing.md", 0o644),
        ("share/doc/busway/examples/gstreamer_player.py", 0o755),
        ("share/man/man1", 0o755),
        ("share/man/man1/busdctl.1", 0o644),
        ("share/bash-completion/completions/busdctl", 0o644),
        ("share/zsh/vendor-completions/_busdctl", 0o644),
        ("share/fish/vendor_completions.d/busdctl.fish", 0o644),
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

#[test]
fn each_command_has_a_manual_page_with_its_options() {
    let (work, _) = install("/usr");
    let page = |name: &str| {
        fs::read_to_string(work.path().join(format!("stage/usr/share/man/man1/busdctl-{name}.1")))
    };
    let help = run(Command::new(binary("busdctl")).arg("--help")).success();
    let commands = help.lines().skip_while(|line| *line != "Commands:").skip(1);
    let names: Vec<_> = commands.map_while(|line| line.split_whitespace().next()).collect();
    assert!(names.contains(&"status") && names.contains(&"call"), "{help}");
    for name in names.into_iter().filter(|&name| name != "help") {
        assert!(page(name).expect(name).contains(r"\-\-address"), "{name}");
    }
    assert!(page("call").unwrap().contains(r"\-\-expect\-reply"));
}

#[test]
fn bash_completes_commands_and_options() {
    or_skip(|| {
        let (work, _) = install("/usr");
        let script = r#". stage/usr/share/bash-completion/completions/busdctl
            COMP_WORDS=(busdctl "$@"); COMP_CWORD=$#
            _busdctl busdctl "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[*]}""#;
        for (words, completion) in [(&["get-"][..], "get-property\n"), (&["shape", "--sa"], "--save-stats\n")]
        {
            let mut bash = Command::new(tool("bash"));
            assert_eq!(
                run(bash.args(["-c", script, "bash"]).args(words).current_dir(&work)).success(),
                completion
            );
        }
    });
}
