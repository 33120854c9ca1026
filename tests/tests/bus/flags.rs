//! dbus-daemon's command line, as the programs that start a bus use it.

use std::fs;
use std::process::Command;

use busway_tests::*;
use rustix::process::{Pid, PidfdFlags, Signal, getsid, pidfd_open, pidfd_send_signal};

use crate::activation::{await_exit, await_file};
use crate::startup::{assert_serves, refusal};

pub fn register(suite: &mut Suite) {
    add!(suite, Target::BUSES, [fork_leaves_a_bus_in_the_background]);
    add!(
        suite,
        Target::PLAIN,
        [
            a_value_may_stand_apart_from_its_flag,
            the_address_and_the_pid_go_to_the_descriptors_given,
            nofork_and_nopidfile_override_the_configuration,
            the_pid_file_of_a_running_bus_stops_a_second,
            two_configurations_are_an_error,
            version_and_introspect_print_and_exit,
            dbus_run_session_runs_a_program_on_the_bus,
        ]
    );
}

fn a_value_may_stand_apart_from_its_flag(target: Target) {
    let setup = Setup::new(target);
    let address = format!("unix:path={}/apart", setup.dir().display());
    let mut command = target.command();
    command.arg("--config-file").arg(setup.file());
    command.args(["--address", &address, "--print-address", "1", "--nofork", "--nosyslog"]);
    let bus = Bus::spawn(setup, &mut command);
    assert!(bus.address().starts_with(&address));
    assert_serves(&bus);
}

fn the_address_and_the_pid_go_to_the_descriptors_given(target: Target) {
    for flags in [&["--print-address=7", "--print-pid=8"][..], &["--print-address", "7", "--print-pid", "8"]]
    {
        let (setup, bus) = (Setup::new(target), target.command());
        let mut command = Command::new("sh");
        command.current_dir(setup.dir()).args(["-c", r#"exec "$@" 7>&1 8>pid >stdout"#, "sh"]);
        command.arg(bus.get_program()).args(bus.get_args()).args(&setup.arguments()[..2]).args(flags);
        let mut process = Process::spawn(&mut command);
        Client::connect(&process.line(), Via::Unix).sync();
        assert_eq!(await_file(setup.dir().join("pid")), format!("{}\n", process.id()));
        assert_eq!(fs::read_to_string(setup.dir().join("stdout")).unwrap(), "");
    }
}

/// Ends a bus that is no child of the test.
struct Background(std::os::fd::OwnedFd);

impl Drop for Background {
    fn drop(&mut self) {
        let _ = pidfd_send_signal(&self.0, Signal::TERM);
    }
}

fn with_pid_file(target: Target) -> Setup {
    let setup = Setup::new(target);
    let element = format!("<pidfile>{}/pid</pidfile>", setup.dir().display());
    setup.with(&element)
}

fn fork_leaves_a_bus_in_the_background(target: Target) {
    for (element, flags) in [("<fork/>", &[][..]), ("", &["--fork"])] {
        let setup = with_pid_file(target).with(element);
        let mut command = target.command();
        command.arg(&setup.arguments()[0]).args(["--print-address=1", "--print-pid=1"]).args(flags);
        // This also waits for the end of the output, as a shell's `$(...)` does.
        let printed = run(&mut command).success();
        let (address, number) = printed.split_once('\n').unwrap();
        let pid = Pid::from_raw(number.trim().parse().unwrap()).unwrap();
        let bus = Background(pidfd_open(pid, PidfdFlags::empty()).unwrap());

        let via = if target.is_accelerated() { Via::Lane } else { Via::Unix };
        let mut client = Client::connect(address, via);
        client.round_trip(&mut Client::connect(address, via));
        let own = client.call(Message::driver("GetConnectionUnixProcessID").arg(DRIVER)).value().number();
        assert_eq!([format!("{own}\n"), await_file(setup.dir().join("pid"))], [number; 2]);
        assert_eq!(getsid(Some(pid)).unwrap(), pid, "the bus leads a session of its own");
        drop(bus);
        await_exit(own.try_into().unwrap());
        assert!(!setup.dir().join("pid").exists() && !setup.dir().join("bus").exists());
    }
}

fn nofork_and_nopidfile_override_the_configuration(target: Target) {
    let setup = with_pid_file(target).with("<fork/>");
    let mut command = setup.command();
    let bus = Bus::spawn(setup, command.arg("--nopidfile"));
    assert_eq!(bus.ask(Message::driver("GetConnectionUnixProcessID").arg(DRIVER)).value(), bus.pid().into());
    assert!(!bus.dir().join("pid").exists());
}

fn the_pid_file_of_a_running_bus_stops_a_second(target: Target) {
    let bus = with_pid_file(target).start();
    let file = bus.dir().join("pid");
    let second = Setup::new(target).with(&format!("<pidfile>{}</pidfile>", file.display()));
    assert!(refusal(&mut second.command()).contains(file.to_str().unwrap()));
    assert_eq!(await_file(file), format!("{}\n", bus.pid()));
}

fn two_configurations_are_an_error(target: Target) {
    let setup = Setup::new(target);
    refusal(setup.command().arg(&setup.arguments()[0]));
    refusal(target.command().arg("--nofork"));
}

fn version_and_introspect_print_and_exit(target: Target) {
    assert!(run(target.command().arg("--version")).success().contains(|c: char| c.is_ascii_digit()));
    let xml = run(target.command().arg("--introspect")).success();
    assert!(xml.contains(r#"<method name="RequestName">"#) && xml.trim_end().ends_with("</node>"), "{xml}");
}

fn dbus_run_session_runs_a_program_on_the_bus(target: Target) {
    let setup = Setup::new(target);
    let mut command = Command::new(tool("dbus-run-session"));
    command.arg(format!("--dbus-daemon={}", target.command().get_program().display()));
    command.arg(&setup.arguments()[0]).arg("--").arg(tool("dbus-send"));
    command.args(["--session", "--print-reply=literal", "--dest=org.freedesktop.DBus", "/"]);
    command.args(["org.freedesktop.DBus.GetConnectionUnixProcessID", "string:org.freedesktop.DBus"]);
    let printed = run(command.env_remove("DBUS_SESSION_BUS_ADDRESS")).success();
    await_exit(printed.split_whitespace().last().unwrap().parse().unwrap());
    assert!(!setup.dir().join("bus").exists());
}
