//! What a replay refuses, and the bounds that it keeps. Every bus here is one that the test has started.

use std::fs;
use std::path::Path;
use std::process::Command;

use busway_tests::*;
use rustix::process::Signal;
use serde_json::json;

use super::script::Script;
use super::{Witness, replay, report};

pub fn register(suite: &mut Suite) {
    add!(suite, Target::PLAIN, [a_bus_that_is_in_use_is_refused, a_bus_that_can_start_services_is_refused]);
    add!(
        suite,
        &[Target::Reference],
        [
            a_dbus_broker_that_is_in_use_is_refused,
            the_default_buses_are_left_alone,
            a_cut_off_file_gives_what_is_whole,
            a_wrong_file_or_bus_is_named,
            peers_that_never_leave_make_room_for_others,
            memory_does_not_grow_with_the_capture,
            a_paced_replay_waits_and_its_bus_ends_with_it,
            a_bus_that_dies_fails_the_replay,
        ]
    );
}

const ON_DBUS_DAEMON: [&str; 2] = ["--bus", "dbus-daemon"];

fn calls(count: usize) -> Script {
    let mut script = Script::new();
    (0..count).for_each(|_| script.exchange(":1.1", Message::call("com.example.Power", "PowerOff"), ":1.2"));
    script
}

#[track_caller]
fn assert_fails(command: &mut Command, words: &str) {
    let output = run(command);
    assert!(
        output.status.code() == Some(2) && output.stdout.is_empty() && output.stderr.contains(words),
        "{output:?}"
    );
}

fn assert_refused_while_in_use(bus: &Bus) {
    let (script, _witness) = (calls(1), Witness::alone(bus));
    let mut command = replay(script.path(), &["--address", bus.address()]);
    let mut user = Client::connect(bus.address(), Via::Unix);
    assert_fails(&mut command, &format!("the bus is in use by {}", user.name()));
    user.own("com.example.Power");
    assert_fails(&mut command, "the bus is in use");
    assert!(user.drain().is_empty());
}

fn a_bus_that_is_in_use_is_refused(target: Target) {
    assert_refused_while_in_use(&Bus::start(target));
}

fn a_dbus_broker_that_is_in_use_is_refused(_: Target) {
    assert_refused_while_in_use(&Bus::broker());
}

fn a_bus_that_can_start_services_is_refused(target: Target) {
    let setup = Setup::new(target).with("<servicedir>services</servicedir>");
    fs::create_dir(setup.dir().join("services")).unwrap();
    let service = "[D-BUS Service]\nName=com.example.Power\nExec=/bin/false\n";
    fs::write(setup.dir().join("services/com.example.Power.service"), service).unwrap();
    let mut bus = Process::spawn(&mut setup.command());
    assert_fails(
        &mut replay(calls(1).path(), &["--address", &bus.line()]),
        "can start the service com.example.Power",
    );
}

fn the_default_buses_are_left_alone(target: Target) {
    let (bus, script) = (Bus::start(target), calls(1));
    let mut witness = Witness::alone(&bus);
    witness.seen();
    let busdctl = |before: &[&str], after: &[&str]| {
        let mut command = Command::new(binary("busdctl"));
        command.env("DBUS_SESSION_BUS_ADDRESS", bus.address()).env("DBUS_SYSTEM_BUS_ADDRESS", bus.address());
        command.args(before).arg("replay").arg(script.path()).args(after);
        command
    };
    assert_eq!(report(&mut busdctl(&[], &[]))["messages"]["received"], 2);
    let nowhere = format!("unix:path={}", bus.dir().join("nowhere").display());
    assert_fails(&mut busdctl(&["--address", &nowhere], &[]), "cannot connect");
    for option in ["--system", "--user"] {
        assert_fails(&mut busdctl(&[option], &[]), "replayed calls would be real");
        assert_fails(&mut busdctl(&[], &[option]), "replayed calls would be real");
    }
    assert_eq!(
        witness.seen().iter().filter(|message| message.member() == "Hello").count(),
        1,
        "the witness's own"
    );
}

fn a_cut_off_file_gives_what_is_whole(_: Target) {
    let script = calls(3);
    assert_eq!(report(&mut replay(script.path(), &ON_DBUS_DAEMON))["complete"], true);
    let bytes = fs::read(script.path()).unwrap();
    fs::write(script.path(), &bytes[..bytes.len() - 20]).unwrap();
    let cut = report(&mut replay(script.path(), &ON_DBUS_DAEMON));
    assert_eq!(json!([cut["complete"], cut["messages"]["received"]]), json!([false, 5]));
    let output = run(&mut replay(script.path(), &ON_DBUS_DAEMON));
    assert_eq!(output.stderr.matches("using the 5 whole messages").count(), 1, "{output:?}");
}

fn a_wrong_file_or_bus_is_named(_: Target) {
    let (script, directory) = (calls(1), tempfile::tempdir().unwrap());
    let file = directory.path().join("file");
    assert_fails(&mut replay(&file, &[]), "cannot open");
    for (text, words) in
        [("", "it is empty"), ("a text of some length, and no capture", "neither pcap nor pcapng")]
    {
        fs::write(&file, text).unwrap();
        assert_fails(&mut replay(&file, &[]), words);
    }
    assert_fails(&mut replay(Path::new("-"), &[]), "save it to a file");
    let address = format!("unix:path={}", directory.path().join("bus").display());
    for (options, words) in [
        (&["--bus", "no-such-bus"][..], "cannot find the program no-such-bus"),
        (&["--bus", "false"], "it ended with exit status: 1"),
        (&["--address", &address], "cannot connect"),
        (&["--address", &address, "--bus", "busd"], "only one of"),
        (&["--address", &address.replace("path=", "dir=")], "give one unix:path="),
        (&["--pace=0"], "above 0"),
    ] {
        assert_fails(&mut replay(script.path(), options), words);
    }
}

fn peers_that_never_leave_make_room_for_others(_: Target) {
    let mut script = Script::new();
    for peer in 10..310 {
        script.exchange(&format!(":1.{peer}"), Message::call("com.example.Name", "Echo"), ":1.2");
    }
    let mut limited = Command::new(tool("prlimit"));
    let report = report(
        limited
            .arg("--nofile=100")
            .arg(binary("busdctl"))
            .arg("replay")
            .arg(script.path())
            .args(ON_DBUS_DAEMON),
    );
    assert_eq!(json!([report["messages"]["received"], report["peers"]["evicted"]]), json!([600, 276]));
}

/// Starts a replay that ends in a pause of an hour, and waits until it has played all before that.
fn paused(mut script: Script) -> (Process, Bus) {
    script.say(":1.1", Message::signal("Pause"));
    script.time = 3_600_000_000;
    script.say(":1.1", Message::signal("Late"));
    let bus = Bus::start(Target::Reference);
    bus.ask(super::become_monitor("member='Nothing'"));
    let mut monitor = Client::connect(bus.address(), Via::Unix);
    monitor.call(super::become_monitor("member='Pause'"));
    let process = Process::spawn(&mut replay(script.path(), &["--pace", "--address", bus.address()]));
    while monitor.recv().member() != "Pause" {}
    (process, bus)
}

fn memory_does_not_grow_with_the_capture(_: Target) {
    let peak_kilobytes = |count| {
        let mut script = Script::new();
        for _ in 0..count {
            script.exchange(":1.1", Message::call(":1.2", "Echo").arg(Value::pattern(8000)), ":1.2");
        }
        let (process, _bus) = paused(script);
        let status = status_of(process.id());
        let line = status.lines().find(|line| line.starts_with("VmHWM:")).unwrap();
        line.split_whitespace().nth(1).unwrap().parse::<u64>().unwrap()
    };
    let (short, long) = (peak_kilobytes(200), peak_kilobytes(4000));
    assert!(long < short + 6000, "{short} kB for 3 MB, and {long} kB for 64 MB");
}

fn a_paced_replay_waits_and_its_bus_ends_with_it(_: Target) {
    let (mut script, directory) = (calls(1), tempfile::tempdir().unwrap());
    script.time = 3_600_000_000;
    script.say(":1.1", Message::signal("Late"));
    let paced = report(replay(script.path(), &ON_DBUS_DAEMON).arg("--pace=7200"));
    assert!(paced["time"].as_f64() >= Some(0.5) && paced["recorded_time"] == 3600.0, "{paced}");

    let mut process = Process::spawn(replay(script.path(), &["--pace"]).env("TMPDIR", directory.path()));
    let private = || Some(fs::read_dir(directory.path()).unwrap().next()?.unwrap().path());
    eventually("the bus listens", || private().is_some_and(|private| private.join("bus").exists()));
    let children = children_of(process.id());
    assert_eq!(children.len(), 2, "the bus and its watchdog");
    process.signal(Signal::KILL);
    let runs = |pid| fs::read(format!("/proc/{pid}/cmdline")).is_ok_and(|line| !line.is_empty());
    eventually("nothing is left", || private().is_none() && !children.iter().any(runs));
}

fn a_bus_that_dies_fails_the_replay(_: Target) {
    let (mut process, bus) = paused(calls(1));
    bus.stop(Signal::KILL);
    let output = process.finish();
    assert!(output.status.code() == Some(2) && output.stdout.is_empty(), "{output:?}");
}
