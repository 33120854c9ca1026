use std::os::unix::fs::{PermissionsExt, symlink};

use busway_core::Service;

use super::*;
use crate::{Launch, arguments};

const DIRECTORIES: &str = "<servicedir>one</servicedir><servicedir>two</servicedir>";
const SESSION: &str = "<busconfig><standard_session_servicedirs/></busconfig>";

fn service(name: &str, rest: &str) -> String {
    format!("[D-BUS Service]\nName={name}\nExec=/bin/true\n{rest}")
}

/// Each service's name and file.
fn offered(machine: &Machine, config: &Config) -> Vec<String> {
    let describe =
        |(name, service): (_, &Service)| format!("{name} {}", machine.relative(service.file.display()));
    config.services.iter().map(describe).collect()
}

fn directories(machine: &Machine, config: &Config) -> Vec<String> {
    config.service_dirs.iter().map(|directory| machine.relative(directory.path.display())).collect()
}

#[test]
fn an_untidy_file_gives_the_first_of_each_key_in_its_group() {
    let machine = Machine::new();
    machine.write(
        "one/a.b.service",
        "\u{feff}# note\r\n[Other]\r\nUser=other\r\n\r\n [D-BUS Service] \r\nName[de]=c.d\r\n\tName = a.b \r\n\
         Exec=/bin/x\\sy 'a=\\\\b'\r\nExec=later\r\nUser=u\r\nSystemdService=s.service\r\nUnknown=1",
    );
    let config = machine.load(DIRECTORIES).unwrap();
    assert_warnings(&config, &[]);
    let expected = Service {
        exec: Some(r"/bin/x y 'a=\b'".into()),
        user: Some("u".into()),
        systemd_service: Some("s.service".into()),
        file: machine.path("one/a.b.service"),
    };
    assert_eq!(config.services, [("a.b".into(), expected)].into());
}

#[test]
fn exec_is_split_as_a_shell_would_without_expanding() {
    let split = |exec: &str| arguments(&Service { exec: Some(exec.into()), ..Service::default() });
    assert_eq!(
        split(r#"/bin/x  "a \"b" 'c d'e f\ g $HOME * # note"#).unwrap(),
        ["/bin/x", "a \"b", "c de", "f g", "$HOME", "*"]
    );
    assert!(split("/bin/x 'a").unwrap_err().to_string().contains("cannot read Exec"));
    assert!(split(" ").unwrap_err().to_string().contains("no program"));
}

#[test]
fn a_broken_file_is_skipped_with_one_warning() {
    for (content, place, cause) in [
        (String::new(), "", "no Name="),
        ("[D-BUS Service]\nName=a.b".into(), "", "no Exec="),
        ("[D-Bus Service]\nName=a.b\nExec=x".into(), "", "under [D-BUS Service]"),
        ("Name=a.b".into(), ":1", "before the first [Group]"),
        ("[D-BUS Service".into(), ":1", "must end with ]"),
        (service("a/b", ""), ":2", "not a valid bus name"),
        (service("a.b", "User"), ":4", "neither"),
        (service("a.b", r"User=a\b"), ":4", "escapes"),
    ] {
        let machine = Machine::new();
        machine.write("one/a.b.service", content);
        machine.write("two/a.b.service", service("a.b", ""));
        let config = machine.load(DIRECTORIES).unwrap();
        assert_warnings(&config, &[(&format!("one/a.b.service{place}"), cause)]);
        assert_eq!(offered(&machine, &config), ["a.b two/a.b.service"]);
    }
}

#[test]
fn the_first_directory_wins_and_in_it_the_file_called_after_the_name() {
    let machine = Machine::new();
    for (file, name) in [("one/0", "a.b"), ("one/a.b", "a.b"), ("one/odd", "c.d"), ("two/c.d", "c.d")] {
        machine.write(&format!("{file}.service"), service(name, ""));
    }
    symlink("../one/a.b.service", machine.path("two/a.b.service")).unwrap();
    let config = machine.load(DIRECTORIES).unwrap();
    assert_eq!(offered(&machine, &config), ["a.b one/a.b.service", "c.d one/odd.service"]);
    assert_warnings(
        &config,
        &[
            ("one/0.service", "one/a.b.service provides a.b"),
            ("one/odd.service", "should be called c.d.service"),
            ("two/c.d.service", "one/odd.service provides c.d"),
        ],
    );
}

#[test]
fn the_system_directories_put_the_administrator_first_and_are_all_watched() {
    let machine = Machine::new();
    let config = machine
        .load("<standard_system_servicedirs/><servicedir>run/dbus-1/system-services</servicedir>")
        .unwrap();
    let expected = ["etc", "run", "usr/local/share", "usr/share", "lib"]
        .map(|base| format!("{base}/dbus-1/system-services"));
    assert_eq!(directories(&machine, &config), expected);
    assert_eq!(config.watched, expected.map(|name| machine.path(&name)));
}

#[test]
fn the_session_directories_follow_the_environment_after_a_strict_transient_one() {
    let machine = Machine::new();
    fs::create_dir(machine.path("run")).unwrap();
    fs::set_permissions(machine.path("run"), fs::Permissions::from_mode(0o700)).unwrap();
    let host = machine.host(&[
        ("XDG_RUNTIME_DIR", "@/run"),
        ("XDG_DATA_HOME", "@/home"),
        ("XDG_DATA_DIRS", "@/a::@/b/"),
    ]);
    let config = machine.load_on(&host, SESSION).unwrap();
    let expected = ["run", "home", "a", "b", "usr/share"].map(|base| format!("{base}/dbus-1/services"));
    assert_eq!(directories(&machine, &config), expected);
    assert!(machine.path(&expected[0]).is_dir() && !config.watched.contains(&machine.path(&expected[0])));

    machine.write("run/dbus-1/services/a.b.service", service("a.b", ""));
    machine.write("run/dbus-1/services/odd.service", service("c.d", ""));
    let config = machine.load_on(&host, SESSION).unwrap();
    assert_eq!(offered(&machine, &config), ["a.b run/dbus-1/services/a.b.service"]);
    assert_warnings(&config, &[("run/dbus-1/services/odd.service", "not called c.d.service")]);

    fs::set_permissions(machine.path("run"), fs::Permissions::from_mode(0o770)).unwrap();
    let config = machine.load_on(&host, SESSION).unwrap();
    assert!(config.services.is_empty());
    assert_warnings(&config, &[("bus.conf:1", "can write to it")]);
}

#[test]
fn the_launcher_runs_only_a_file_that_is_called_after_the_name_and_says_it_and_a_user() {
    let machine = Machine::new();
    let directories = machine.load(DIRECTORIES).unwrap().service_dirs;
    for (file, content) in [
        ("one/a.good", "broken".into()),
        ("two/a.good", service("a.good", "User=u")),
        ("one/a.broken", "broken".into()),
        ("one/a.liar", service("a.hidden", "User=u")),
        ("one/a.userless", service("a.userless", "")),
        ("two/a.userless", service("a.userless", "User=u")),
        ("one/a.quote", service("a.quote", "User=u").replace("true", "true '")),
    ] {
        machine.write(&format!("{file}.service"), content);
    }
    let launch = Launch { arguments: vec!["/bin/true".into()], user: "u".into() };
    assert_eq!(Launch::find(&directories, "a.good").unwrap(), launch);
    for (name, error) in [
        ("../two/a.good", "ServiceNotValid"),
        ("", "ServiceNotValid"),
        ("a.hidden", "ServiceNotFound"),
        ("a.broken", "FileInvalid"),
        ("a.liar", "FileInvalid"),
        ("a.userless", "FileInvalid"),
        ("a.quote", "FileInvalid"),
    ] {
        let found = Launch::find(&directories, name).unwrap_err().name();
        assert_eq!(found, format!("org.freedesktop.DBus.Error.Spawn.{error}"), "{name}");
    }
}
