//! `busdctl monitor`, `capture`, `top` and `metrics`, on all three buses.

mod capture;
mod lane;
mod metrics;
mod monitor;
mod source;
mod top;

use std::path::Path;
use std::process::Command;

use busway_tests::*;
use rustix::process::Signal;
use serde_json::Value as Json;

use crate::busdctl::ctl;

/// Adds tests of a `&Bus` for busd and dbus-daemon, and again for dbus-broker.
macro_rules! add_for_all_buses {
    ($suite:expr, [$($test:ident),+ $(,)?]) => {
        add!($suite, Target::BUSES, [$($test),+]);
        $($suite.add(
            &[Target::Reference],
            concat!(module_path!(), "::", stringify!($test), "_on_dbus_broker"),
            |_: Target| $test(&Bus::broker()),
        );)+
    };
}
use add_for_all_buses;

pub fn register(suite: &mut Suite) {
    suite.full_only(|suite| {
        lane::register(suite);
        for register in
            [source::register, monitor::register, capture::register, top::register, metrics::register]
        {
            register(suite);
        }
    });
}

/// Selects the tests' own messages, but not the replies to them.
const OURS: &str = "interface='com.example.Test'";

/// Would clear the screen, and turn the text around.
const HOSTILE: &str = "\x1b[2J\u{202e}\"\n";

/// Starts a command, and waits until it listens.
#[track_caller]
fn watch(bus: &Bus, args: &[&str]) -> Process {
    listening(&mut ctl(bus.address(), args))
}

#[track_caller]
fn listening(command: &mut Command) -> Process {
    let mut process = Process::spawn(command);
    eventually("busdctl listens", || !process.is_running() || process.log().contains("listening through"));
    assert!(process.log().contains("listening through"), "{}", process.log());
    process
}

/// Interrupts a command, and gives the rest of its output.
#[track_caller]
fn stop(mut process: Process) -> String {
    process.signal(Signal::INT);
    process.finish().success()
}

#[track_caller]
fn parse(line: &str) -> Json {
    serde_json::from_str(line).expect(line)
}

fn has_tap(bus: &Bus) -> bool {
    bus.target().is_accelerated()
}

/// dbus-broker does not, so there nobody knows who gets a broadcast.
fn lists_rules(bus: &Bus) -> bool {
    let question = Message::driver("GetAllMatchRules").interface("org.freedesktop.DBus.Debug.Stats");
    bus.ask(question).error_name().is_empty()
}

fn subscriber(bus: &Bus) -> Client {
    let mut client = bus.client();
    client.add_match(OURS);
    client
}

/// Has dbus-send broadcast `com.example.Test.MEMBER`.
fn dbus_send(bus: &Bus, member: &str, text: &str) {
    let signal = [format!("{INTERFACE}.{member}"), format!("string:{text}")];
    run(bus.command(tool("dbus-send")).args(["--session", "--type=signal", PATH]).args(signal)).success();
}

/// An echo service with the name `com.example.Echo`, whose process is called [`HOSTILE`].
fn hostile_service(bus: &Bus) -> Process {
    let dir = tempfile::tempdir().unwrap();
    let link = dir.path().join(Path::new(HOSTILE));
    std::os::unix::fs::symlink(tool("dbus-test-tool"), &link).unwrap();
    let service = Process::spawn(bus.command(link).args(["echo", "--session", "--name=com.example.Echo"]));
    eventually("the service has its name", || bus.has_owner("com.example.Echo"));
    service
}

#[track_caller]
fn assert_harmless(text: &str) {
    assert!(!text.contains(['\x1b', '\u{202e}']), "{text:?}");
}
