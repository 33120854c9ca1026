//! `busdctl status` and `busdctl run`, and the helpers for the commands that inspect a bus.

mod broker;
mod explain;
mod habits;
mod peers;
mod rules;

use std::os::unix::process::CommandExt;
use std::process::Command;

use busway_tests::*;
use serde_json::json;

use crate::programs::{dbus_send_arguments, echo, expect_kernel_share, serve, service};

pub fn register(suite: &mut Suite) {
    for register in [rules::register, explain::register, peers::register, habits::register, broker::register]
    {
        register(suite);
    }
    add!(
        suite,
        Target::BUSD,
        [
            status_in_json_has_the_buss_counters,
            status_in_words_has_the_counters_and_the_cause,
            status_finds_the_session_bus_by_itself,
        ]
    );
    add!(suite, Target::BUSES, [run_starts_a_program_with_the_library]);
    add!(suite, Target::INLINE, [the_library_can_be_switched_off]);
    add!(suite, &[Target::Reference], [status_says_that_another_bus_is_not_accelerated]);
    add!(
        suite,
        Target::DAEMON,
        [
            status_names_the_address_that_it_cannot_reach,
            run_exits_as_its_command_does,
            run_names_a_missing_command
        ]
    );
}

fn busdctl(args: &[&str]) -> Command {
    let mut command = Command::new(binary("busdctl"));
    command.args(args).env_remove("LD_PRELOAD").env_remove("BUSWAY_INLINE");
    command
}

pub fn ctl(address: &str, args: &[&str]) -> Command {
    busdctl(&[&["--address", address], args].concat())
}

/// The user may have no way to the build directory, so it runs a copy.
pub fn ctl_as(user: &User, bus: &Bus, args: &[&str]) -> Command {
    let copy = bus.dir().join("busdctl");
    if !copy.exists() {
        run(Command::new("install").arg(binary("busdctl")).arg(&copy)).success();
    }
    let mut command = Command::new(copy);
    command.uid(user.uid).gid(user.gid).args(["--address", bus.address()]).args(args);
    command
}

#[track_caller]
fn text(bus: &Bus, args: &[&str]) -> String {
    run(&mut ctl(bus.address(), args)).success()
}

#[track_caller]
fn json(bus: &Bus, args: &[&str]) -> serde_json::Value {
    let printed = text(bus, &[&["--json"], args].concat());
    serde_json::from_str(&printed).expect(&printed)
}

pub fn json_status(bus: &Bus) -> serde_json::Value {
    json(bus, &["status"])
}

fn status_in_json_has_the_buss_counters(bus: &Bus) {
    let [mut caller, mut callee] = bus.clients();
    bus.expect_carried(2, || caller.round_trip(&mut callee));
    let (before, mut shown, after) = (bus.status(), json_status(bus), bus.status());
    assert_eq!(shown["feeds"]["open"], 0);
    let tested_elsewhere = ["feeds", "framer", "multicast", "pools", "taps"];
    shown.as_object_mut().unwrap().retain(|key, _| !tested_elsewhere.contains(&key.as_str()));
    let daemon = shown["messages"]["daemon"].as_u64().unwrap();
    assert!(before.daemon < daemon && daemon < after.daemon, "{shown}");
    let expected = json!({
        "accelerated": bus.target() == Target::Inline,
        "cause": before.cause,
        "messages": { "kernel": before.kernel, "daemon": daemon, "relayed": before.relayed },
        "declines": before.declines,
        "version": env!("CARGO_PKG_VERSION"),
        "reexecutions": 0,
        "peers": { "total": before.peers + 1, "inline": before.inline_peers },
    });
    assert_eq!(shown, expected);
}

fn status_in_words_has_the_counters_and_the_cause(bus: &Bus) {
    let [mut caller, mut callee] = bus.clients();
    bus.expect_carried(2, || caller.round_trip(&mut callee));
    let status = bus.status();
    let text = run(&mut busdctl(&["--address", bus.address(), "status"])).success();
    let line = |word| text.lines().find(|line| line.to_lowercase().contains(word)).expect(&text);
    assert!(line("accelerated").contains(if status.accelerated { "yes" } else { "no" }), "{text}");
    assert!(line("kernel").replace(',', "").contains(&status.kernel.to_string()), "{text}");
    assert!(status.cause.is_none_or(|cause| text.contains(&cause)), "{text}");
}

fn status_finds_the_session_bus_by_itself(bus: &Bus) {
    let printed =
        run(busdctl(&["status", "--json"]).env("DBUS_SESSION_BUS_ADDRESS", bus.address())).success();
    let shown: serde_json::Value = serde_json::from_str(&printed).unwrap();
    assert_eq!(shown["messages"]["kernel"], bus.status().kernel);
}

fn status_says_that_another_bus_is_not_accelerated(bus: &Bus) {
    let output = run(&mut busdctl(&["--address", bus.address(), "status"]));
    assert!((output.stdout + &output.stderr).contains("Busway"));
}

fn status_names_the_address_that_it_cannot_reach(bus: &Bus) {
    let address = format!("unix:path={}/nothing", bus.dir().display());
    let output = run(&mut busdctl(&["--address", &address, "status", "--json"]));
    assert!(
        !output.status.success() && output.stdout.is_empty() && output.stderr.contains(&address),
        "{output:?}"
    );
}

fn dbus_send_under_run(bus: &Bus) -> Command {
    let mut command = busdctl(&["run", "--"]);
    command.arg(tool("dbus-send")).args(dbus_send_arguments()).arg("string:hello");
    command.env("DBUS_SESSION_BUS_ADDRESS", bus.address());
    command
}

/// Where the bus has no lane to give, the library must do nothing.
fn run_starts_a_program_with_the_library(bus: &Bus) {
    let mut service = service(bus);
    expect_kernel_share(bus, 2, || {
        let output = serve(&mut service, &mut dbus_send_under_run(bus), echo);
        assert_eq!(output.stderr, "");
        assert!(output.success().contains("hello"));
    });
}

fn the_library_can_be_switched_off(bus: &Bus) {
    let mut service = service(bus);
    let answer = |call: &Message| {
        assert_eq!(bus.status().inline_peers, 1, "only the service has a lane");
        echo(call)
    };
    assert!(
        serve(&mut service, dbus_send_under_run(bus).env("BUSWAY_INLINE", "off"), answer)
            .success()
            .contains("hello")
    );
}

fn run_exits_as_its_command_does(_: Target) {
    let output = run(&mut busdctl(&["run", "--", "sh", "-c", "echo \"$LD_PRELOAD\"; exit 7"]));
    assert_eq!(output.status.code(), Some(7), "{output:?}");
    assert!(output.stdout.trim().ends_with("/libbusway.so"), "{output:?}");
}

fn run_names_a_missing_command(_: Target) {
    let output = run(&mut busdctl(&["run", "--", "/no/such/program"]));
    assert!(!output.status.success() && output.stderr.contains("/no/such/program"), "{output:?}");
}
