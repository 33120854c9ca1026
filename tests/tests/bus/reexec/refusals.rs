//! Who may ask, and what leaves the old bus serving.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use busway_tests::*;

use super::{install, installed, reexecute, request, start_installed};
use crate::policy::default_policy;

pub fn register(suite: &mut Suite) {
    suite.full_only(|suite| {
        add!(
            suite,
            Target::BUSD,
            [
                a_broken_program_leaves_the_old_bus_serving,
                a_broken_configuration_does_too,
                others_may_not_ask
            ]
        );
        add!(suite, Target::DAEMON, [a_program_that_is_too_old_for_the_state_says_so]);
        add!(
            suite,
            Target::INLINE,
            [the_helper_executes_nothing_that_others_could_have_installed, it_takes_a_helper]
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
    const FROM_THE_FUTURE: &str = r#"
        #include <stdio.h>
        #include <unistd.h>
        int main(int count, char **arguments) {
            char version;
            pread(0, &version, 1, 8);
            version += 1;
            pwrite(0, &version, 1, 8);
            return execv(BUSD, arguments);
        }"#;
    let bus = start_installed(Setup::new(target));
    let [source, program] = ["old.c", "old"].map(|name| bus.dir().join(name));
    fs::write(&source, FROM_THE_FUTURE).unwrap();
    run(Command::new(tool("cc"))
        .arg(format!("-DBUSD={:?}", binary("busd")))
        .arg(source)
        .arg("-o")
        .arg(&program))
    .success();
    install(bus.dir(), &program);
    assert_refused(&bus, "and this busd reads only up to");
}

fn others_may_not_ask(target: Target) {
    let bus = Setup::new(target).with(&default_policy(r#"<allow user="*"/>"#)).start();
    let mut stranger = User::named("daemon").act(|| bus.client());
    assert_eq!(stranger.call(request()).error_name(), "AccessDenied");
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
