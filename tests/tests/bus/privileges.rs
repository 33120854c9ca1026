//! busd fails safe without privileges, and keeps none that it does not need.

use std::fs;
use std::process::Command;

use busway_tests::*;
use rustix::process::{Signal, Uid};
use rustix::thread::{CapabilitySet, capabilities, set_capabilities, set_no_new_privs, set_thread_res_uid};

use crate::busdctl::json_status;
use crate::resources::descriptors_of;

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

/// Runs `work` on a thread whose children cannot have these capabilities, even as root.
pub fn without<T: Send>(dropped: CapabilitySet, work: impl FnOnce() -> T + Send) -> T {
    on_a_thread(|| {
        let mut sets = capabilities(None).unwrap();
        for set in [&mut sets.effective, &mut sets.permitted, &mut sets.inheritable] {
            set.remove(dropped);
        }
        set_capabilities(None, sets).unwrap();
        set_no_new_privs(true).unwrap();
        work()
    })
}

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

pub fn children_of(pid: u32) -> Vec<u32> {
    let pids =
        fs::read_dir("/proc").unwrap().flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    pids.filter(|&child| status_of(child).contains(&format!("\nPPid:\t{pid}\n"))).collect()
}

/// Empty once the process is gone.
pub fn status_of(pid: u32) -> String {
    fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default()
}

fn bpf_descriptors(pid: u32) -> Vec<String> {
    let descriptors = descriptors_of(pid);
    assert!(!descriptors.is_empty(), "cannot see the bus's descriptors");
    descriptors
        .iter()
        .filter_map(|target| Some(target.to_str()?.strip_prefix("anon_inode:bpf")?.into()))
        .collect()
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
