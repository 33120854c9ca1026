//! The reference implementation's own tests, from where Debian's dbus-tests installs them.
//!
//! Each case runs by itself, first on dbus-daemon. What passes there must pass on busd, and what is skipped
//! there must not fail. On `inline` the test programs have `libbusway.so`.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::sync::{Arc, OnceLock};

use busway_tests::*;
use rustix::process::{Pid, Signal, kill_process_group};

const INSTALLED: &str = "/usr/lib/dbus-1.0/installed-tests/dbus";

const PROGRAMS: [&str; 6] = [
    "test-dbus-daemon",
    "test-dbus-daemon-eavesdrop",
    "test-header-fields",
    "test-monitor",
    "test-sd-activation",
    "test-uid-permissions",
];

#[derive(Debug, PartialEq)]
enum Verdict {
    Passed,
    Skipped,
    Failed(String),
}

pub fn register(suite: &mut Suite) {
    for program in PROGRAMS {
        let expected = Arc::new(OnceLock::new());
        suite.add(Target::BUSD, &format!("{}::{program}", module_path!()), move |target: Target| {
            let stage = Stage::new(target, program);
            compare(&stage, expected.get_or_init(|| Stage::new(Target::Reference, program).run_all()));
        });
    }
}

/// The processes of one case. One that aborts or hangs leaves its bus running.
struct Group<'a>(Pid, &'a str);

impl Drop for Group<'_> {
    fn drop(&mut self) {
        let _ = kill_process_group(self.0, Signal::TERM);
        if std::thread::panicking() {
            eprintln!("The case was {}", self.1);
        }
    }
}

/// A directory with all that a test program runs, where any user can reach it: some cases change user.
struct Stage {
    setup: Setup,
    program: std::path::PathBuf,
}

impl Stage {
    fn new(target: Target, program: &str) -> Self {
        let (program, setup) = (tool(&format!("{INSTALLED}/{program}")), Setup::new(target));
        let (bus, dir) = (target.command(), setup.dir());
        let command = match target {
            Target::Reference => bus.get_program().display().to_string(),
            // A bus that a case starts as another user cannot have a lane.
            Target::Inline => format!("{}/busd --accel=auto", dir.display()),
            _ => format!("{}/busd --accel=off", dir.display()),
        };
        fs::write(dir.join("script"), format!("#!/bin/sh\nunset LD_PRELOAD\nexec {command} \"$@\"\n"))
            .unwrap();
        // Written by this process, a file might still be open in another thread's child when it is executed.
        let install = |from: &Path, name| run(Command::new("cp").arg(from).arg(dir.join(name))).success();
        install(&dir.join("script"), "daemon");
        fs::set_permissions(dir.join("daemon"), fs::Permissions::from_mode(0o755)).unwrap();
        if target != Target::Reference {
            install(&binary("busd"), "busd");
            install(&binary("libbusway.so"), "libbusway.so");
        }
        Self { setup, program }
    }

    fn command(&self) -> Command {
        let (mut command, dir) = (Command::new(&self.program), self.setup.dir());
        command.env_clear().current_dir(dir).env("PATH", "/usr/bin:/bin").env("HOME", dir);
        command.env("DBUS_TEST_DAEMON", dir.join("daemon")).env("DBUS_TEST_EXEC", INSTALLED);
        command.env("DBUS_TEST_DATA", format!("{INSTALLED}/data"));
        if self.setup.target == Target::Inline {
            command.env("LD_PRELOAD", dir.join("libbusway.so"));
        }
        command
    }

    fn run(&self, case: &str) -> Verdict {
        let mut process = Process::spawn(self.command().args(["--tap", "-p", case]).process_group(0));
        let _group = Group(Pid::from_raw(process.id().cast_signed()).unwrap(), case);
        let output = process.finish();
        let is_result = |line: &&str| line.starts_with("ok ") && line.split(' ').nth(2) == Some(case);
        match output.stdout.lines().find(is_result) {
            Some(line) if line.contains("# SKIP") => Verdict::Skipped,
            Some(_) if output.status.success() => Verdict::Passed,
            _ => Verdict::Failed(output.stdout + &output.stderr),
        }
    }

    fn run_all(&self) -> BTreeMap<String, Verdict> {
        let list = run(self.command().arg("-l")).success();
        list.lines().filter(|line| line.starts_with('/')).map(|case| (case.into(), self.run(case))).collect()
    }
}

fn compare(stage: &Stage, expected: &BTreeMap<String, Verdict>) {
    assert!(!expected.is_empty(), "the program lists no cases");
    let passed = expected.values().filter(|&verdict| *verdict == Verdict::Passed).count();
    if passed == 0 {
        skip("dbus-daemon passes none of its cases with these privileges");
    }
    let mut faults = String::new();
    for (case, expected) in expected.iter().filter(|(_, verdict)| !matches!(verdict, Verdict::Failed(_))) {
        match stage.run(case) {
            Verdict::Failed(output) => faults += &format!("{case} fails:\n{output}\n"),
            Verdict::Skipped if *expected == Verdict::Passed => faults += &format!("{case} is skipped\n"),
            _ => {}
        }
    }
    assert!(faults.is_empty(), "{faults}");
    println!("{}: {passed} cases pass on both buses", stage.program.display());
}
