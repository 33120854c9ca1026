//! `busdctl accelerate` on a system in a directory. The boot test shows that systemd reads the files as meant.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use tempfile::TempDir;

struct System(TempDir);

impl System {
    fn new() -> Self {
        let system = Self(TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap());
        system.write("bin/libbusway.so", "");
        // A copy could still be open for writing in another test's child when it is executed.
        fs::hard_link(env!("CARGO_BIN_EXE_busdctl"), system.path("bin/busdctl")).unwrap();
        for unit in ["plain", "busd", "getty@"] {
            system.write(&format!("usr/lib/systemd/system/{unit}.service"), "[Service]\n");
        }
        system.write("usr/lib/systemd/system/own.service", "[Service]\nEnvironment=LD_PRELOAD=own.so\n");
        system.link("dbus.service", "/usr/lib/systemd/system/busd.service");
        system
    }

    fn path(&self, file: &str) -> PathBuf {
        self.0.path().canonicalize().unwrap().join(file)
    }

    fn write(&self, file: &str, text: &str) {
        fs::create_dir_all(self.path(file).parent().unwrap()).unwrap();
        fs::write(self.path(file), text).unwrap();
    }

    fn link(&self, name: &str, target: &str) {
        fs::create_dir_all(self.path("etc/systemd/system")).unwrap();
        symlink(target, self.path("etc/systemd/system").join(name)).unwrap();
    }

    fn try_to(&self, arguments: &[&str]) -> Output {
        let mut command = Command::new(self.path("bin/busdctl"));
        command.env_clear().env("HOME", "/home/me").args(["accelerate", "--root"]).arg(self.0.path());
        command.args(arguments).output().unwrap()
    }

    fn accelerate(&self, arguments: &[&str]) -> String {
        let output = self.try_to(arguments);
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    /// Each drop-in of ours below `top` with its last line, in which LIB stands for the library.
    fn drop_ins(&self, top: &str) -> Vec<String> {
        fn walk(path: &Path, found: &mut BTreeMap<PathBuf, String>) {
            fs::read_dir(path).into_iter().flatten().for_each(|entry| walk(&entry.unwrap().path(), found));
            if path.to_str().unwrap().ends_with("-busway.conf") {
                found.insert(path.into(), fs::read_to_string(path).unwrap().lines().last().unwrap().into());
            }
        }
        let (top, library, mut found) = (self.path(top), self.path("bin/libbusway.so"), BTreeMap::new());
        walk(&top, &mut found);
        let show = |(path, line): (PathBuf, String)| {
            format!(
                "{} {}",
                path.strip_prefix(&top).unwrap().display(),
                line.replace(library.to_str().unwrap(), "LIB")
            )
        };
        found.into_iter().map(show).collect()
    }
}

#[test]
fn a_service_gets_a_drop_in_once_and_loses_it_without_a_trace() {
    let system = System::new();
    let advice = system.accelerate(&["plain", "getty@"]);
    assert!(advice.ends_with("systemctl try-restart plain.service 'getty@*.service'\n"), "{advice}");
    assert_eq!(system.accelerate(&["plain.service"]), "Nothing to change.\n");
    system.accelerate(&["--undo", "getty@"]);
    assert!(!system.path("etc/systemd/system/getty@.service.d").exists());
    assert_eq!(
        system.drop_ins("etc/systemd/system"),
        [r#"plain.service.d/00-busway.conf Environment="LD_PRELOAD=LIB""#]
    );
}

#[test]
fn what_a_service_preloads_already_stays_in_front() {
    let system = System::new();
    system.link("alias.service", "/usr/lib/systemd/system/own.service");
    system.write("etc/systemd/system/getty@.service.d/local.conf", "[Service]\nEnvironment=LD_PRELOAD=%i.so");
    system.write("etc/systemd/system.conf", "[Manager]\nDefaultEnvironment=LD_PRELOAD=default.so");
    for _ in 0..2 {
        system.accelerate(&["alias", "getty@tty1", "plain"]);
    }
    assert_eq!(
        system.drop_ins("etc/systemd/system"),
        [
            r#"getty@tty1.service.d/zz-busway.conf Environment="LD_PRELOAD=%i.so:LIB""#,
            r#"own.service.d/zz-busway.conf Environment="LD_PRELOAD=own.so:LIB""#,
            r#"plain.service.d/00-busway.conf Environment="LD_PRELOAD=default.so:LIB""#,
        ]
    );
}

#[test]
fn all_is_a_default_from_which_the_bus_and_undone_services_are_exempt() {
    let system = System::new();
    system.link("masked.service", "/dev/null");
    system.accelerate(&["--all"]);
    system.accelerate(&["--undo", "plain"]);
    assert_eq!(
        system.drop_ins("etc/systemd"),
        [
            r#"system/dbus.service.d/00-busway.conf UnsetEnvironment="LD_PRELOAD=LIB""#,
            r#"system/own.service.d/zz-busway.conf Environment="LD_PRELOAD=own.so:LIB""#,
            r#"system/plain.service.d/00-busway.conf UnsetEnvironment="LD_PRELOAD=LIB""#,
            r#"system.conf.d/zz-busway.conf DefaultEnvironment="LD_PRELOAD=LIB""#,
        ]
    );
    system.write("etc/systemd/system/own.service.d/local.conf", "");
    system.accelerate(&["--undo"]);
    assert_eq!(system.drop_ins("etc"), [""; 0]);
    assert!(system.path("etc/systemd/system/own.service.d/local.conf").exists());
}

#[test]
fn a_users_drop_ins_go_to_the_home_directory() {
    let system = System::new();
    system.write("usr/lib/systemd/user/mine.service", "[Service]\n");
    assert!(system.accelerate(&["--user", "mine"]).contains("systemctl --user daemon-reload"));
    assert_eq!(
        system.drop_ins(""),
        [r#"home/me/.config/systemd/user/mine.service.d/00-busway.conf Environment="LD_PRELOAD=LIB""#]
    );
}

#[test]
fn one_unsuitable_unit_keeps_all_from_changing() {
    let system = System::new();
    system.link("masked.service", "/dev/null");
    system.link("loop.service", "pool.service");
    system.link("pool.service", "loop.service");
    for (unit, cause) in [
        ("dbus", "is the bus itself"),
        ("absent", "there is no system unit"),
        ("masked", "is masked"),
        ("loop", "form a loop"),
        ("plain.socket", "is not a service"),
        ("../plain", "is not the name of a unit"),
    ] {
        let output = system.try_to(&["plain", unit]);
        assert_eq!(output.status.code(), Some(2));
        assert!(String::from_utf8_lossy(&output.stderr).contains(cause), "{output:?}");
    }
    assert_eq!(system.drop_ins(""), [""; 0]);
}

#[test]
fn the_json_lists_the_files_that_changed() {
    let system = System::new();
    let json = |arguments| serde_json::from_str::<serde_json::Value>(&system.accelerate(arguments)).unwrap();
    let files = serde_json::json!([system.path("etc/systemd/system/plain.service.d/00-busway.conf")]);
    assert_eq!(json(&["--json", "plain"])["written"], files);
    assert_eq!(
        json(&["--json", "plain"]),
        serde_json::json!({ "written": [], "removed": [], "advice": null })
    );
    assert_eq!(json(&["--json", "--undo"])["removed"], files);
}
