//! `busdctl status` where there is no Busway: on dbus-daemon, and on no bus at all.

use std::fs;
use std::io::{self, BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;

struct OtherBus {
    process: Child,
    address: String,
    _directory: TempDir,
}

impl OtherBus {
    /// Starts a dbus-daemon whose policy ends with `rules`.
    fn start(rules: &str) -> Option<Self> {
        let directory = TempDir::new().unwrap();
        let config = directory.path().join("bus.conf");
        let policy = format!("<allow send_destination='*'/><allow receive_sender='*'/>{rules}");
        let listen = format!("<listen>unix:dir={}</listen>", directory.path().display());
        fs::write(
            &config,
            format!("<busconfig>{listen}<policy context='default'>{policy}</policy></busconfig>"),
        )
        .unwrap();
        let mut command = Command::new("dbus-daemon");
        command.args(["--nofork", "--nosyslog", "--print-address", "--config-file"]).arg(config);
        let mut process = match command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                // The harness would hide what eprintln! says in a test that passes.
                io::stderr().write_all(b"skipped: dbus-daemon is not installed\n").unwrap();
                return None;
            }
            process => process.unwrap(),
        };
        let address = BufReader::new(process.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        Some(Self { process, address, _directory: directory })
    }
}

impl Drop for OtherBus {
    fn drop(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }
}

fn status(address: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_busdctl"));
    command.args(["--address", address, "status", "--json"]);
    command
}

#[test]
fn another_bus_is_reported_as_such_even_if_its_policy_denies_the_question() {
    let expected = concat!(
        r#"{"accelerated":false,"cause":"this bus is not Busway","#,
        r#""messages":{"kernel":null,"daemon":null,"relayed":null},"#,
        r#""declines":null,"peers":{"total":null,"inline":null}}"#,
        "\n"
    );
    for rules in ["", "<deny send_interface='org.busway.Bus1'/>"] {
        let Some(bus) = OtherBus::start(rules) else { return };
        let output = status(&bus.address).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        assert_eq!(String::from_utf8(output.stdout).unwrap(), expected);
    }
}

#[test]
fn the_first_address_that_works_is_used() {
    let Some(bus) = OtherBus::start("") else { return };
    let output = status(&format!("unix:path=/dev/null/absent;{}", bus.address)).output().unwrap();
    assert!(output.status.success(), "{output:?}");
}

#[test]
fn a_closed_pipe_is_no_error() {
    let Some(bus) = OtherBus::start("") else { return };
    let (_, writer) = io::pipe().unwrap();
    let output = status(&bus.address).stdout(writer).output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
}

#[test]
fn an_address_without_a_bus_is_named_in_an_error() {
    for address in ["unix:path=/dev/null/absent", "nonsense"] {
        let output = status(address).output().unwrap();
        assert_eq!((output.status.code(), output.stdout.len()), (Some(2), 0));
        let stderr = String::from_utf8(output.stderr).unwrap();
        assert!(stderr.starts_with(&format!("busdctl: cannot connect to {address}: ")), "{stderr}");
    }
}
