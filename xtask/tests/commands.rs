//! xtask as a user runs it, on the binaries that the other suites use.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use busway_tests::{Process, binary, eventually, or_skip, run, skip, tool};
use rustix::process::{Signal, geteuid};
use rustix::thread::{CapabilitySet, capabilities, capability_is_in_bounding_set};
use serde_json::Value;
use tempfile::TempDir;

const XTASK: &str = env!("CARGO_BIN_EXE_xtask");
const STATUS: [&str; 4] = ["--", "busdctl", "status", "--json"];
const LOADING: CapabilitySet = CapabilitySet::BPF
    .union(CapabilitySet::PERFMON)
    .union(CapabilitySet::NET_ADMIN)
    .union(CapabilitySet::SYS_ADMIN);

/// A temporary directory for one run of xtask, which must leave it empty.
struct Scratch(TempDir);

impl Scratch {
    fn new() -> Self {
        Self(tempfile::Builder::new().prefix("odd, name").tempdir().unwrap())
    }

    fn xtask(&self, args: &[&str]) -> Command {
        let mut command = Command::new(XTASK);
        command
            .args(args)
            .env("BUSWAY_BIN_DIR", binary("busd").parent().unwrap())
            .env("TMPDIR", self.0.path());
        command
    }

    fn shell(&self, script: &str) -> Command {
        self.xtask(&["run", "--unprivileged", "--", "sh", "-c", script])
    }

    fn leftovers(&self) -> Vec<PathBuf> {
        fs::read_dir(&self.0).unwrap().map(|entry| entry.unwrap().path()).collect()
    }
}

/// Reads what a serving `xtask run` prints at its start.
fn introduction(xtask: &mut Process) -> Vec<String> {
    std::iter::repeat_with(|| xtask.line()).take_while(|line| !line.starts_with("Serving")).collect()
}

fn count(introduction: &[String], lane: &str) -> u64 {
    let line = introduction.iter().find(|line| line.trim_start().starts_with(lane)).unwrap();
    line.rsplit(' ').next().unwrap().parse().unwrap()
}

#[test]
fn a_command_gets_the_bus_the_library_and_all_of_the_standard_output() {
    let scratch = Scratch::new();
    let output = run(&mut scratch.shell("grep -q libbusway.so /proc/$$/maps && busdctl status --json"));
    assert!(output.stderr.contains("daemon lane: --unprivileged"), "{output:?}");
    let status: Value = serde_json::from_str(&output.success()).unwrap();
    assert_eq!(status["accelerated"], false);
    assert!(status["cause"].as_str().unwrap().contains("CAP_"), "{status}");
    assert_eq!(scratch.leftovers(), [] as [PathBuf; 0]);
}

#[test]
fn the_status_of_the_command_is_passed_on_as_a_shell_would() {
    let scratch = Scratch::new();
    assert_eq!(run(&mut scratch.shell("exit 42")).status.code(), Some(42));
    assert_eq!(run(&mut scratch.shell("kill -KILL $$")).status.code(), Some(137));
    let absent = run(&mut scratch.xtask(&["run", "--unprivileged", "--", "/no/such/program"]));
    assert_eq!(absent.status.code(), Some(127));
    assert_eq!(scratch.leftovers(), [] as [PathBuf; 0]);
}

#[test]
fn a_request_to_stop_goes_to_the_command_and_the_bus_outlasts_it() {
    let scratch = Scratch::new();
    let script = "trap 'busdctl status && exit 7' TERM; echo ready; while :; do sleep 0.1; done";
    let mut xtask = Process::spawn(&mut scratch.shell(script));
    assert_eq!(xtask.line(), "ready");
    xtask.signal(Signal::TERM);
    assert_eq!(xtask.finish().status.code(), Some(7));
    assert_eq!(scratch.leftovers(), [] as [PathBuf; 0]);
}

#[test]
fn without_a_command_it_shows_an_exchange_and_serves_the_pasted_lines_until_stopped() {
    for signal in [Signal::INT, Signal::TERM, Signal::HUP] {
        let scratch = Scratch::new();
        let mut xtask = Process::spawn(&mut scratch.xtask(&["run", "--unprivileged"]));
        let lines = introduction(&mut xtask);
        assert_eq!(count(&lines, "inline lane"), 0);
        assert!(count(&lines, "daemon lane") > 200, "{lines:#?}");

        let pasted: Vec<_> =
            lines.iter().skip_while(|line| !line.contains("paste")).skip(1).cloned().collect();
        let status = run(Command::new("sh").args(["-ec", &pasted.join("\n")])).success();
        assert!(status.contains("CAP_"), "{status}");

        xtask.signal(signal);
        xtask.finish().success();
        assert_eq!(scratch.leftovers(), [] as [PathBuf; 0]);
    }
}

#[test]
fn the_bus_stops_even_if_xtask_is_killed() {
    let scratch = Scratch::new();
    let mut xtask = Process::spawn(&mut scratch.xtask(&["run", "--unprivileged"]));
    introduction(&mut xtask);
    let socket = scratch.leftovers()[0].join("bus");
    assert!(socket.exists());
    xtask.signal(Signal::KILL);
    eventually("busd has removed its socket", || !socket.exists());
}

#[test]
fn with_the_capabilities_the_kernel_carries_the_exchange() {
    or_skip(|| {
        let no_lane = |cause: &str| {
            assert!(std::env::var_os("BUSWAY_REQUIRE_LANE").is_none_or(|value| value != "1"), "{cause}");
            skip(cause)
        };
        if !capabilities(None).unwrap().effective.contains(LOADING) {
            no_lane("this process may not load BPF programs");
        }
        let scratch = Scratch::new();
        let mut xtask = Process::spawn(&mut scratch.xtask(&["run"]));
        let lines = introduction(&mut xtask);
        if lines[0].contains("not accelerated") {
            no_lane(&lines[0]);
        }
        assert!(count(&lines, "inline lane") > 0, "{lines:#?}");
        xtask.signal(Signal::TERM);
        xtask.finish().success();
    });
}

/// `xtask run -- busdctl status --json` as a user without privileges, whose only `sudo` is the given one.
fn run_as_plain_user(sudo: Option<&Path>) -> (Value, String) {
    let mut command = Command::new(tool("setpriv"));
    command.args(["--inh-caps=-all", "--ambient-caps=-all"]);
    if !LOADING.iter().all(|one| capability_is_in_bounding_set(one).unwrap()) {
        skip("the capabilities are out of sudo's reach here, so xtask would not ask");
    }
    if geteuid().is_root() {
        if !capabilities(None).unwrap().effective.contains(CapabilitySet::SETUID | CapabilitySet::SETGID) {
            skip("this process cannot stop being root");
        }
        command.args(["--reuid=65534", "--regid=65534", "--clear-groups"]);
    }
    // That user may be unable to reach the build. A copy by this process could leave the files busy.
    let bin = tempfile::tempdir().unwrap();
    fs::set_permissions(&bin, fs::Permissions::from_mode(0o755)).unwrap();
    let products = ["busd", "busdctl", "libbusway.so"].map(binary);
    run(Command::new("install").arg(XTASK).args(products).arg(bin.path())).success();
    if let Some(sudo) = sudo {
        symlink(sudo, bin.path().join("sudo")).unwrap();
    }
    command.arg(bin.path().join("xtask")).arg("run").args(STATUS);
    let output = run(command.env_clear().env("PATH", bin.path()).env("BUSWAY_BIN_DIR", bin.path()));
    let log = output.stderr.clone();
    (serde_json::from_str(&output.success()).unwrap(), log)
}

#[test]
fn without_sudo_the_daemon_lane_serves_and_xtask_says_why() {
    or_skip(|| {
        let (status, log) = run_as_plain_user(None);
        assert_eq!(status["accelerated"], false);
        assert!(log.contains("there is no sudo"), "{log}");
    });
}

#[test]
fn when_sudo_refuses_the_daemon_lane_serves_and_xtask_says_why() {
    or_skip(|| {
        let (status, log) = run_as_plain_user(Some(&tool("false")));
        assert_eq!(status["accelerated"], false);
        assert!(log.contains("sudo did not grant"), "{log}");
    });
}

#[test]
fn test_names_the_missing_packages_and_installs_none() {
    let empty = tempfile::tempdir().unwrap();
    let output = run(Command::new(XTASK).arg("test").env("PATH", empty.path()));
    assert_eq!(output.status.code(), Some(1));
    assert!(output.stderr.starts_with("xtask: missing packages: "), "{output:?}");
    assert!(output.stderr.contains("libglib2.0-bin") && output.stderr.contains("--install"), "{output:?}");
}

#[test]
fn a_directory_without_the_binaries_is_named() {
    let empty = tempfile::tempdir().unwrap();
    let output = run(Command::new(XTASK).arg("run").env("BUSWAY_BIN_DIR", empty.path()));
    assert_eq!(output.status.code(), Some(1));
    assert!(output.stderr.contains(&format!("{}/busd is missing", empty.path().display())), "{output:?}");
}
