//! `<user>`, and services with `User=`. dbus-daemon's own helper serves only the machine's system bus, so the
//! latter are tried on busd alone.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use busway_tests::*;
use rustix::process::Signal;
use rustix::thread::CapabilitySet;

use crate::activation::{NAME, await_exit, await_file, fail_with_descriptor, start_service, with_services};
use crate::startup::{assert_serves, refusal};

pub fn register(suite: &mut Suite) {
    add!(suite, Target::BUSES, [the_bus_becomes_its_user]);
    add!(suite, Target::PLAIN, [an_unknown_user_is_an_error]);
    add!(
        suite,
        Target::BUSD,
        [
            the_daemon_keeps_no_privilege_and_the_helper_only_those_to_load,
            a_service_runs_as_its_user,
            the_launcher_reports_failures
        ]
    );
    add!(
        suite,
        Target::DAEMON,
        [a_bus_that_cannot_become_its_user_does_not_serve, a_bus_started_as_its_user_can_use_a_setuid_helper]
    );
}

/// A bus that runs as `daemon`, and whose services have a user of their own.
fn system_like(target: Target, services: &[(&str, &str)]) -> Bus {
    User::named("daemon");
    require(CapabilitySet::KILL, "stopping another user's bus");
    let setup = with_services(target, services);
    fs::create_dir(setup.dir().join("out")).unwrap();
    fs::set_permissions(setup.dir().join("out"), fs::Permissions::from_mode(0o777)).unwrap();
    let helper = format!("<servicehelper>{}/missing</servicehelper>", setup.dir().display());
    setup
        .with(&helper)
        .with(r#"<user>daemon</user><policy context="default"><allow user="*"/></policy>"#)
        .start()
}

#[track_caller]
fn assert_is(status: &str, user: &User) {
    let User { uid, gid, .. } = user;
    for line in [format!("Uid:\t{uid}\t{uid}\t{uid}\t{uid}\n"), format!("Gid:\t{gid}\t{gid}\t{gid}\t{gid}\n")]
    {
        assert!(status.contains(&line), "no {line:?} in:\n{status}");
    }
    let groups = status.lines().find_map(|line| line.strip_prefix("Groups:")).unwrap();
    assert!(groups.split_whitespace().all(|group| group != "0"), "root's group is left in:\n{status}");
}

#[track_caller]
fn assert_is_powerless(status: &str) {
    for set in ["CapInh", "CapPrm", "CapEff", "CapAmb"] {
        assert!(status.contains(&format!("{set}:\t0000000000000000\n")), "{set} in:\n{status}");
    }
}

fn the_bus_becomes_its_user(target: Target) {
    let bus = system_like(target, &[]);
    let user = User::named("daemon");
    assert_is(&status_of(bus.pid()), &user);
    assert_eq!(bus.ask(Message::driver("GetConnectionUnixUser").arg(DRIVER)).value(), user.uid.into());
    let [mut caller, mut callee] = bus.clients();
    bus.expect_carried(2, || caller.round_trip(&mut callee));
    bus.reload();
    assert_serves(&bus);
}

fn an_unknown_user_is_an_error(target: Target) {
    let setup = Setup::new(target).with("<user>no-such-user</user>");
    let output = run(&mut setup.command());
    assert!(!output.status.success() && output.stderr.contains("no-such-user"), "{output:?}");
}

fn a_bus_that_cannot_become_its_user_does_not_serve(target: Target) {
    User::named("daemon");
    let setup = Setup::new(target).with("<user>daemon</user>");
    let mut command = setup.command();
    let complaint = without(CapabilitySet::SETUID, || refusal(&mut command));
    assert!(complaint.contains("<user>"), "{complaint}");
}

/// That is how dbus 1.16's unit starts it.
fn a_bus_started_as_its_user_can_use_a_setuid_helper(target: Target) {
    let User { uid, gid, .. } = User::named("daemon");
    require(
        CapabilitySet::KILL | CapabilitySet::AUDIT_WRITE,
        "starting another user's bus with a capability",
    );
    let setup = Setup::new(target).with(r#"<policy context="default"><allow user="*"/></policy>"#);
    fs::set_permissions(setup.dir(), fs::Permissions::from_mode(0o777)).unwrap();
    let (bus, mut command) = (setup.command(), std::process::Command::new(tool("setpriv")));
    command.args([format!("--reuid={uid}"), format!("--regid={gid}"), "--clear-groups".into()]);
    command.args(["--inh-caps=+audit_write", "--ambient-caps=+audit_write"]);
    command.arg(bus.get_program()).args(bus.get_args());
    let bus = Bus::spawn(setup, &mut command);
    let status = status_of(bus.pid());
    assert_is_powerless(&status);
    assert!(status.contains("NoNewPrivs:\t0"), "{status}");
}

fn the_daemon_keeps_no_privilege_and_the_helper_only_those_to_load(target: Target) {
    let bus = system_like(target, &[]);
    let (children, user) = (children_of(bus.pid()), User::named("daemon"));
    let is_launcher =
        |pid: &u32| fs::read_to_string(format!("/proc/{pid}/cmdline")).unwrap().contains("--launcher");
    let (launchers, others): (Vec<u32>, Vec<u32>) = children.iter().copied().partition(is_launcher);
    assert_eq!((launchers.len(), others.len()), (1, usize::from(target.is_accelerated())));
    for pid in others.into_iter().chain([bus.pid()]) {
        for thread in fs::read_dir(format!("/proc/{pid}/task")).unwrap() {
            // A thread for blocking work may have ended.
            let Ok(status) = fs::read_to_string(thread.unwrap().path().join("status")) else { continue };
            assert_is(&status, &user);
            if pid == bus.pid() {
                assert_is_powerless(&status);
            } else {
                let loading = CapabilitySet::BPF | CapabilitySet::PERFMON | CapabilitySet::NET_ADMIN;
                assert!(status.contains(&format!("CapPrm:\t{:016x}\n", loading.bits())), "{status}");
            }
            assert!(status.contains("NoNewPrivs:\t1"), "{status}");
        }
    }
    bus.signal(Signal::KILL);
    children.into_iter().for_each(await_exit);
}

fn a_service_runs_as_its_user(target: Target) {
    let user = User::named("bin");
    let keys = "User=bin\nExec=/bin/sh -c 'cd DIR/out; (cat /proc/self/status; env; ls -l /proc/self/fd) > a; mv a ran'";
    let bus = system_like(target, &[(NAME, keys)]);
    let [mut caller, mut service] = bus.clients();
    let serial = caller.send(start_service(NAME));
    let noted = await_file(bus.dir().join("out/ran"));
    assert_is(&noted, &user);
    assert_is_powerless(&noted);
    assert!(noted.contains(&format!("DBUS_STARTER_ADDRESS={}\n", bus.address())), "{noted}");
    assert!(!noted.contains("socket:") && !noted.contains("anon_inode:"), "it inherited too much:\n{noted}");
    service.own(NAME);
    assert_eq!(caller.answer(serial).value(), 1.into());
}

fn the_launcher_reports_failures(target: Target) {
    User::named("bin");
    let cases = [
        (("com.example.False", "User=bin\nExec=/bin/false"), "Spawn.ChildExited"),
        (("com.example.Missing", "User=bin\nExec=DIR/missing"), "Spawn.ExecFailed"),
        (("com.example.Nobodys", "User=no-such-user\nExec=/bin/true"), "Spawn.FailedToSetup"),
        (("com.example.Userless", "Exec=/bin/true"), "Spawn.FileInvalid"),
    ];
    let sleeper = (NAME, "User=bin\nExec=/bin/sh -c 'echo $$ > DIR/out/ran; exec sleep 600'");
    let bus = system_like(target, &[&cases.map(|case| case.0)[..], &[sleeper]].concat());
    let mut caller = bus.client();
    for ((name, _), error) in cases {
        assert_eq!(fail_with_descriptor(&mut caller, name, || {}), error, "{name}");
    }
    bus.reconfigure(&limit("service_start_timeout", 300));
    let ran = bus.dir().join("out/ran");
    eventually("the service has run", || {
        assert_eq!(caller.call(start_service(NAME)).error_name(), "TimedOut");
        fs::metadata(&ran).is_ok_and(|file| file.len() > 0)
    });
    await_exit(await_file(ran).trim().parse().unwrap());
}
