//! busd fails safe without privileges, and keeps none that it does not need.

use std::fs;
use std::process::Command;

use busway_tests::*;
use rustix::process::{Signal, Uid};
use rustix::thread::{CapabilitySet, set_thread_res_uid};

use crate::busdctl::json_status;

pub fn register(suite: &mut Suite) {
    add!(
        suite,
        Target::DAEMON,
        [
            without_privileges_auto_serves_and_says_why_once,
            without_privileges_require_exits_and_says_why,
            off_loads_nothing,
        ]
    );
    add!(
        suite,
        Target::INLINE,
        [
            the_cause_names_the_one_capability_that_is_missing,
            the_process_that_reads_clients_holds_no_capability,
            the_process_that_reads_clients_holds_no_program_or_link,
            the_helper_does_not_outlive_a_killed_bus,
            an_ordinary_user_gets_the_lane_only_if_listed,
        ]
    );
}

const LOADING: CapabilitySet = CapabilitySet::BPF
    .union(CapabilitySet::PERFMON)
    .union(CapabilitySet::NET_ADMIN)
    .union(CapabilitySet::SYS_ADMIN);

fn busd(setup: &Setup, flags: &[&str]) -> Command {
    let mut command = Command::new(binary("busd"));
    command.args(setup.arguments()).args(flags);
    command
}

fn start_without(dropped: CapabilitySet, flags: &[&str]) -> Bus {
    let setup = Setup::new(Target::Daemon);
    let mut command = busd(&setup, flags);
    without(dropped, || Bus::spawn(setup, &mut command))
}

fn without_privileges_auto_serves_and_says_why_once(_: Target) {
    for flags in [&["--accel=auto"][..], &[]] {
        let bus = start_without(LOADING, flags);
        let [mut caller, mut callee] = bus.clients();
        caller.round_trip(&mut callee);
        assert!(!Hand::is_granted(bus.address()));

        let shown = json_status(&bus);
        let cause = shown["cause"].as_str().unwrap();
        assert!(shown["accelerated"] == false && cause.contains("CAP_BPF"), "{shown}");
        let log = bus.stop(Signal::TERM).stderr;
        assert_eq!(log.matches(cause).count(), 1, "{log}");
    }
}

fn without_privileges_require_exits_and_says_why(_: Target) {
    let setup = Setup::new(Target::Daemon);
    let mut command = busd(&setup, &["--accel=require"]);
    let output = without(LOADING, || run(&mut command));
    assert!(
        !output.status.success() && output.stdout.is_empty() && output.stderr.contains("CAP_BPF"),
        "{output:?}"
    );
    assert!(!setup.dir().join("bus").exists());
}

fn off_loads_nothing(bus: &Bus) {
    assert!(bus.status().cause.unwrap().contains("off"));
    assert_eq!(bpf_descriptors(bus.pid()), [""; 0]);
    assert_eq!(children_of(bus.pid()), [0; 0]);
    assert!(!bus.dir().join("bus.inline").exists());
}

/// It takes an accelerated bus as proof that nothing else is missing.
fn the_cause_names_the_one_capability_that_is_missing(_: &Bus) {
    let names = LOADING.iter_names().map(|(name, _)| name).collect::<Vec<_>>();
    for (name, capability) in LOADING.iter_names() {
        let cause = start_without(capability, &[]).status().cause.expect(name);
        let named: Vec<_> = names.iter().filter(|name| cause.contains(&format!("CAP_{name}"))).collect();
        assert_eq!(named, [&name], "{cause}");
    }
}

fn the_process_that_reads_clients_holds_no_capability(bus: &Bus) {
    for thread in fs::read_dir(format!("/proc/{}/task", bus.pid())).unwrap() {
        let status = fs::read_to_string(thread.unwrap().path().join("status")).unwrap();
        for set in ["CapInh", "CapPrm", "CapEff", "CapAmb"] {
            assert!(status.contains(&format!("{set}:\t0000000000000000\n")), "{set} in:\n{status}");
        }
        // Otherwise root would get them all back by executing anything.
        assert!(
            !status.contains("Uid:\t0\t")
                || status.contains("NoNewPrivs:\t1")
                || status.contains("CapBnd:\t0000000000000000"),
            "{status}"
        );
    }
}

fn the_process_that_reads_clients_holds_no_program_or_link(bus: &Bus) {
    let _client = bus.client();
    let kinds = bpf_descriptors(bus.pid());
    assert!(kinds.iter().all(|kind| kind == "-map"), "{kinds:?}");
}

fn the_helper_does_not_outlive_a_killed_bus(target: Target) {
    heavy_if(true);
    let bus = Bus::start(target);
    let [helper] = children_of(bus.pid())[..] else { panic!("expected one child") };
    bus.stop(Signal::KILL);
    eventually("the helper has exited", || {
        let status = status_of(helper);
        status.is_empty() || status.contains("State:\tZ")
    });
}

fn an_ordinary_user_gets_the_lane_only_if_listed(target: Target) {
    heavy_if(true);
    let mut setup = Setup::new(target);
    setup.policy += r#"<allow user="*"/>"#;
    let mut command = setup.command();
    require(CapabilitySet::SETUID, "connecting as another user");
    let bus = Bus::spawn(setup, command.arg("--lane-user=4001"));
    for (uid, is_granted) in [(999, true), (4000, false), (4001, true)] {
        on_a_thread(|| {
            let user = Uid::from_raw(uid);
            set_thread_res_uid(user, user, user).unwrap();
            assert_eq!(Hand::is_granted(bus.address()), is_granted, "user {uid}");
            let client = bus.client_via(if is_granted { Via::Lane } else { Via::Unix });
            assert_eq!(
                bus.ask(Message::driver("GetConnectionUnixUser").arg(&*client.name())).value(),
                uid.into()
            );
        });
    }
}
