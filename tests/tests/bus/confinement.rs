//! Where dbus-daemon would mediate, busd gives way to it. Requiring AppArmor brings that about on any kernel.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::process::Command;

use busway_tests::*;

use crate::startup::assert_serves;

pub fn register(suite: &mut Suite) {
    add!(
        suite,
        Target::DAEMON,
        [dbus_daemon_is_executed_with_the_arguments_and_sockets, the_bus_goes_without_only_when_told]
    );
}

fn mediated(target: Target) -> Setup {
    Setup::new(target).with(r#"<apparmor mode="required"/>"#)
}

fn dbus_daemon_is_executed_with_the_arguments_and_sockets(target: Target) {
    let setup = mediated(target);
    let (stand_in, socket) = (setup.dir().join("dbus-daemon"), setup.dir().join("passed"));
    // Another test's fork may still hold a file that this process wrote, which could then not be executed.
    let text = setup.dir().join("text");
    fs::write(&text, "#!/bin/sh\ntest -S /proc/$$/fd/3 && echo \"$LISTEN_PID $LISTEN_FDS $*\"\n").unwrap();
    run(Command::new("cp").arg(&text).arg(&stand_in)).success();
    fs::set_permissions(&stand_in, fs::Permissions::from_mode(0o755)).unwrap();

    let (bus, mut command) = (setup.command(), Command::new(tool("systemd-socket-activate")));
    command.arg(format!("--listen={}", socket.display())).env("PATH", setup.dir());
    let mut process = Process::spawn(command.arg(bus.get_program()).args(bus.get_args()));
    eventually("the socket listens", || UnixStream::connect(&socket).is_ok());
    assert_eq!(process.line(), format!("{} 1 {}", process.id(), setup.arguments().join(" ")));
    assert!(process.log().contains("<apparmor> requires mediation"), "{}", process.log());
}

fn the_bus_goes_without_only_when_told(target: Target) {
    let setup = mediated(target);
    assert_eq!(run(setup.command().arg("--check-config")).status.code(), Some(3));
    let mut command = setup.command();
    let bus = Bus::spawn(setup, command.arg("--without-mediation"));
    assert_serves(&bus);
    assert!(bus.log().contains("going without"), "{}", bus.log());
}
