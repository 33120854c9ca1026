//! What is replaced, and what each process may do afterwards.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};

use busway_tests::*;
use rustix::process::Signal;
use rustix::thread::CapabilitySet;

use super::{install, installed, reexecute, start_installed};
use crate::activation::{await_file, start_service, with_services};
use crate::policy::default_policy;

pub fn register(suite: &mut Suite) {
    suite.full_only(|suite| {
        add!(
            suite,
            Target::BUSD,
            [every_process_is_replaced_and_the_daemon_regains_nothing, nothing_piles_up]
        );
        add!(suite, Target::DAEMON, [signals_and_the_exit_work_as_before]);
        add!(suite, Target::INLINE, [all_programs_but_the_gates_are_replaced]);
    });
}

fn every_process_is_replaced_and_the_daemon_regains_nothing(target: Target) {
    let user = User::named("daemon");
    require(CapabilitySet::KILL | CapabilitySet::SYS_PTRACE, "looking at another user's bus");
    let failing =
        "User=bin\nExec=/bin/sh -c 'echo > DIR/out/ran; while ! [ -e DIR/go ]; do sleep 0.1; done; exit 7'";
    let setup = with_services(target, &[("com.example.Failing", failing)]);
    fs::create_dir(setup.dir().join("out")).unwrap();
    fs::set_permissions(setup.dir().join("out"), fs::Permissions::from_mode(0o777)).unwrap();
    let elements = "<servicehelper>/missing</servicehelper><user>daemon</user>";
    let bus = start_installed(setup.with(elements).with(&default_policy(r#"<allow user="*"/>"#)));
    let mut caller = bus.client();
    let serial = caller.send(start_service("com.example.Failing"));
    await_file(bus.dir().join("out/ran"));
    // It is root for a process that its user may not trace.
    let tracer = || fs::metadata(format!("/proc/{}/mem", bus.pid())).unwrap().uid();
    let tracer_before = tracer();

    for _ in 0..2 {
        install(bus.dir(), &binary("busd"));
        reexecute(&bus);
        let new = fs::metadata(installed(bus.dir())).unwrap().ino();
        let is_new = |pid| fs::metadata(format!("/proc/{pid}/exe")).is_ok_and(|file| file.ino() == new);
        eventually("all run the new program", || {
            is_new(bus.pid()) && children_of(bus.pid()).into_iter().all(is_new)
        });
    }
    assert_eq!(tracer(), tracer_before);
    let status = status_of(bus.pid());
    assert!(
        status.contains("Name:\tbusd\n") && status.contains(&format!("Uid:\t{0}\t{0}\t{0}\t{0}\n", user.uid))
    );
    for set in ["CapInh", "CapPrm", "CapEff", "CapBnd", "CapAmb"] {
        assert!(status.contains(&format!("{set}:\t0000000000000000\n")), "{set} in:\n{status}");
    }
    assert!(bpf_descriptors(bus.pid()).iter().all(|kind| !kind.contains("prog") && !kind.contains("link")));
    let loading = CapabilitySet::BPF | CapabilitySet::PERFMON | CapabilitySet::NET_ADMIN;
    let launching = CapabilitySet::SETUID | CapabilitySet::SETGID | CapabilitySet::KILL;
    let mut expected = vec![("busd-launcher", launching)];
    expected.extend(target.is_accelerated().then_some(("busd-helper", loading)));
    assert_eq!(children_of(bus.pid()).len(), expected.len());
    for (name, set) in expected {
        let lines = [
            format!("Name:\t{name}\n"),
            format!("CapEff:\t{:016x}\n", set.bits()),
            "CapAmb:\t0000000000000000".into(),
        ];
        let is_it = |pid| lines.iter().all(|line| status_of(pid).contains(line));
        eventually(name, || children_of(bus.pid()).into_iter().any(is_it));
    }

    fs::write(bus.dir().join("go"), "").unwrap();
    assert_eq!(caller.answer(serial).error_name(), "Spawn.ChildExited");
    assert_eq!(caller.call(start_service("com.example.Failing")).error_name(), "Spawn.ChildExited");
}

fn nothing_piles_up(target: Target) {
    let bus = Bus::start(target);
    let _clients: [_; 3] = bus.clients();
    let children = children_of(bus.pid()).len();
    let descriptors = crate::flights::descriptors_at_rest(&bus);
    (0..4).for_each(|_| reexecute(&bus));
    eventually("the bus holds what it held", || {
        children_of(bus.pid()).len() == children && descriptors_of(bus.pid()).len() <= descriptors
    });
    assert_eq!(
        fs::read_to_string(format!("/proc/{}/cmdline", bus.pid())).unwrap().matches("--resume").count(),
        1
    );
}

fn signals_and_the_exit_work_as_before(target: Target) {
    let setup = Setup::new(target);
    let pidfile = setup.dir().join("pid");
    let bus = setup.with(&format!("<pidfile>{}</pidfile>", pidfile.display())).start();
    let mut listener = bus.client();
    listener.add_match("member='ActivatableServicesChanged'");
    reexecute(&bus);
    assert_eq!(fs::read_to_string(&pidfile).unwrap().trim(), bus.pid().to_string());
    listener.drain();
    bus.signal(Signal::HUP);
    listener.recv();
    assert!(bus.stop(Signal::TERM).status.success());
    assert!(!pidfile.exists() && !bus.dir().join("bus").exists());
}

fn all_programs_but_the_gates_are_replaced(target: Target) {
    let bus = Bus::start(target);
    let programs = || {
        let loaded = bus.ask(Message::driver("GetPrograms").interface("org.busway.Inspect1")).value();
        let rows = loaded.items()[0]
            .items()
            .iter()
            .map(|row| (row.items()[0].text().to_owned(), row.items()[1].number()));
        rows.collect::<BTreeSet<_>>()
    };
    let before = programs();
    reexecute(&bus);
    let after = programs();
    let kept: Vec<_> = before.intersection(&after).map(|(name, _)| name).collect();
    assert!(
        kept == ["busway_feed_gate", "busway_gate"] && before.len() == after.len(),
        "{before:?}, {after:?}"
    );
}
