//! Who may ask, and what leaves the old bus serving.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown, symlink};
use std::path::Path;
use std::process::Command;

use busway_tests::*;
use rustix::thread::CapabilitySet;

use super::{
    command_installed, install, install_with_prelude, installed, reexecute, request, start_installed,
};
use crate::activation::{start_service, with_services};
use crate::policy::default_policy;

pub fn register(suite: &mut Suite) {
    suite.full_only(|suite| {
        add!(
            suite,
            Target::BUSD,
            [
                a_broken_program_leaves_the_old_bus_serving,
                a_broken_configuration_does_too,
                only_root_and_the_buss_own_user_may_ask
            ]
        );
        add!(
            suite,
            Target::DAEMON,
            [
                a_program_that_is_too_old_for_the_state_says_so,
                the_new_program_reads_the_state_without_its_files_capabilities,
                the_launcher_executes_nothing_that_the_buss_user_could_have_installed
            ]
        );
        add!(
            suite,
            Target::INLINE,
            [
                the_helper_executes_nothing_that_others_could_have_installed,
                it_takes_a_helper,
                a_new_helper_that_fails_leaves_the_old_bus_serving
            ]
        );
        add!(suite, &[Target::Reference], [busdctl_says_that_another_bus_cannot]);
    });
}

fn busdctl(bus: &Bus) -> Output {
    run(Command::new(binary("busdctl")).args(["--address", bus.address(), "reexec"]))
}

/// Shows that `busdctl reexec` fails with these words, and that the bus is as it was.
#[track_caller]
fn assert_refused(bus: &Bus, words: &str) {
    let [mut caller, mut callee] = bus.clients();
    let processes = || (fs::read_link(format!("/proc/{}/exe", bus.pid())).ok(), children_of(bus.pid()));
    let before = processes();
    let output = busdctl(bus);
    assert!(output.status.code() == Some(2) && output.stderr.contains(words), "{output:?}");
    assert_eq!(processes(), before);
    bus.expect_carried(2, || caller.round_trip(&mut callee));
}

fn a_broken_program_leaves_the_old_bus_serving(target: Target) {
    let bus = start_installed(Setup::new(target));
    let whole = fs::read(binary("busd")).unwrap();
    for (contents, words) in
        [(&b"not a program"[..], "cannot take over"), (&whole[..100_000], "cannot take over")]
    {
        fs::write(bus.dir().join("broken"), contents).unwrap();
        install(bus.dir(), &bus.dir().join("broken"));
        assert_refused(&bus, words);
    }
    for program in ["true", "false"] {
        install(bus.dir(), &tool(program));
        assert_refused(&bus, "gave no answer");
    }
    fs::remove_file(installed(bus.dir())).unwrap();
    assert_refused(&bus, "cannot open");
    run(Command::new("mkfifo").arg(installed(bus.dir()))).success();
    assert_refused(&bus, "it does not run");
    install(bus.dir(), &binary("busd"));
    assert_eq!(busdctl(&bus).success(), "");
}

fn a_broken_configuration_does_too(target: Target) {
    let bus = Bus::start(target);
    bus.write_local("<nonsense/>");
    assert_refused(&bus, "local.conf");
    bus.write_local("");
    reexecute(&bus);
}

/// The program is ours, but for the version that it expects: it is given a state whose version is one higher.
fn a_program_that_is_too_old_for_the_state_says_so(target: Target) {
    let bus = start_installed(Setup::new(target));
    install_with_prelude(
        &bus,
        "--probe",
        "char version; pread(0, &version, 1, 8); version++; pwrite(0, &version, 1, 8);",
    );
    assert_refused(&bus, "and this busd reads only up to");
}

/// With the file's, it could read the configuration.
fn the_new_program_reads_the_state_without_its_files_capabilities(target: Target) {
    use std::os::unix::process::CommandExt;
    let user = User::named("daemon");
    require(
        CapabilitySet::SETFCAP | CapabilitySet::DAC_OVERRIDE | CapabilitySet::KILL,
        "giving a file a capability",
    );
    let setup = Setup::new(target).with(&default_policy(r#"<allow user="*"/>"#));
    fs::set_permissions(setup.dir(), fs::Permissions::from_mode(0o777)).unwrap();
    let mut command = command_installed(&setup);
    let bus = Bus::spawn(setup, command.uid(user.uid).gid(user.gid));
    install(bus.dir(), &binary("busd"));
    // Revision 2, effective, and then the permitted and the inheritable set in halves.
    let granted = [0x0200_0001_u32, 1 << 1, 0, 0, 0].map(u32::to_le_bytes).concat();
    if let Err(error) = rustix::fs::setxattr(
        installed(bus.dir()),
        "security.capability",
        &granted,
        rustix::fs::XattrFlags::empty(),
    ) {
        skip(format!("a file here cannot have capabilities: {error}"));
    }
    reexecute(&bus);
    assert!(status_of(bus.pid()).contains("CapPrm:\t0000000000000000\n"));
    fs::set_permissions(bus.dir().join("bus.conf"), fs::Permissions::from_mode(0o600)).unwrap();
    assert_refused(&bus, "bus.conf");
}

fn only_root_and_the_buss_own_user_may_ask(target: Target) {
    let [own, other] = ["daemon", "bin"].map(User::named);
    require(CapabilitySet::KILL, "ending another user's bus");
    let setup = Setup::new(target).with("<user>daemon</user>").with(&default_policy(r#"<allow user="*"/>"#));
    let bus = start_installed(setup);
    assert_eq!(other.act(|| bus.client()).call(request()).error_name(), "AccessDenied");
    let answer = own.act(|| bus.client()).call(request());
    assert_eq!(answer.kind, kind::RETURN, "{answer:?}");
    reexecute(&bus);
}

/// The daemon may run such a file, since it gains nothing by that.
fn the_launcher_executes_nothing_that_the_buss_user_could_have_installed(target: Target) {
    let user = User::named("daemon");
    require(CapabilitySet::KILL | CapabilitySet::SYS_PTRACE | CapabilitySet::CHOWN, "another user's bus");
    let setup = with_services(target, &[("com.example.Failing", "User=bin\nExec=/bin/false")]);
    let elements = "<servicehelper>/missing</servicehelper><user>daemon</user>";
    let bus = start_installed(setup.with(elements).with(&default_policy(r#"<allow user="*"/>"#)));
    let launcher = children_of(bus.pid())[0];
    let program_of = |pid| fs::metadata(format!("/proc/{pid}/exe")).unwrap().ino();
    let old = program_of(launcher);
    install(bus.dir(), &binary("busd"));
    chown(installed(bus.dir()), Some(user.uid), None).unwrap();
    reexecute(&bus);
    eventually("it refuses", || bus.log().contains("the old launcher goes on"));
    assert!(bus.log().contains("others than root can change"), "{}", bus.log());
    assert_eq!(bus.ask(start_service("com.example.Failing")).error_name(), "Spawn.ChildExited");
    assert!(program_of(launcher) == old && program_of(bus.pid()) != old);
}

/// The program passes the probe. As a helper it ends at once, or else after it has loaded its programs.
fn a_new_helper_that_fails_leaves_the_old_bus_serving(target: Target) {
    let bus = start_installed(Setup::new(target));
    for (statements, words) in [
        ("return 1;", "the new helper has no programs"),
        ("shutdown(0, SHUT_RD);", "the new helper cannot put its programs in place"),
    ] {
        install_with_prelude(&bus, "--helper", statements);
        assert_refused(&bus, words);
    }
    install(bus.dir(), &binary("busd"));
    reexecute(&bus);
}

fn the_helper_executes_nothing_that_others_could_have_installed(target: Target) {
    let bus = start_installed(Setup::new(target));
    install(bus.dir(), &binary("busd"));
    let set_mode = |path: &Path, mode| fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
    for path in [bus.dir(), &installed(bus.dir())] {
        set_mode(path, 0o777);
        assert_refused(&bus, "others than root can change");
        set_mode(path, 0o755);
    }
    // Both ends of the way are root's. A link in the middle is in a directory that is anybody's, or in a sticky one.
    let [real, open, link] = ["real", "open", "open/link"].map(|name| bus.dir().join(name));
    fs::rename(installed(bus.dir()), real).unwrap();
    fs::create_dir(&open).unwrap();
    symlink("../real", &link).unwrap();
    symlink(&link, installed(bus.dir())).unwrap();
    for mode in [0o777, 0o1777] {
        set_mode(&open, mode);
        assert_refused(&bus, "others than root can change");
    }
    set_mode(&open, 0o755);
    reexecute(&bus);
}

fn it_takes_a_helper(target: Target) {
    let bus = Bus::start(target);
    let _stock_is_used = bus.client();
    let [mut caller, mut callee] = bus.clients();
    let helper = rustix::process::Pid::from_raw(children_of(bus.pid())[0].cast_signed()).unwrap();
    rustix::process::kill_process(helper, rustix::process::Signal::KILL).unwrap();
    eventually("the bus notices", || bus.log().contains("the helper is gone"));
    assert!(busdctl(&bus).stderr.contains("its helper is gone"));
    bus.expect_carried(2, || caller.round_trip(&mut callee));
}

fn busdctl_says_that_another_bus_cannot(bus: &Bus) {
    assert!(busdctl(bus).stderr.contains("not Busway"));
}
