//! NSS can call back into the bus, so the bus must serve while a look-up waits.

use std::fs;
use std::process::Command;

use busway_tests::*;
use rustix::thread::CapabilitySet;

pub fn register(suite: &mut Suite) {
    add!(suite, Target::DAEMON, [the_bus_serves_while_a_reload_waits_for_a_group]);
}

/// In the bus's own mount namespace /etc/group is a pipe, so opening it waits for the test.
fn the_bus_serves_while_a_reload_waits_for_a_group(target: Target) {
    require(CapabilitySet::SYS_ADMIN, "a mount namespace");
    if !rustix::process::geteuid().is_root() {
        skip("mount(8) serves only root");
    }
    let setup = Setup::new(target);
    let pipe = setup.dir().join("group");
    run(Command::new(tool("mkfifo")).arg(&pipe)).success();
    let (bus, mut command) = (setup.command(), Command::new(tool("unshare")));
    command.args(["--mount", "sh", "-c", r#"mount --bind "$0" /etc/group && exec "$@""#]).arg(&pipe);
    command.arg(bus.get_program()).args(bus.get_args());
    let bus = Bus::spawn(setup, &mut command);

    let [mut asker, mut caller, mut callee] = bus.clients();
    bus.write_local(r#"<policy group="no-such-group"><deny own="*"/></policy>"#);
    let serial = asker.send(Message::driver("ReloadConfig"));
    eventually("a thread waits for the pipe", || {
        let threads = fs::read_dir(format!("/proc/{}/task", bus.pid())).unwrap();
        let mut places =
            threads.filter_map(|thread| fs::read_to_string(thread.ok()?.path().join("wchan")).ok());
        places.any(|place| place.starts_with("wait_for_partner") || place.starts_with("fifo_open"))
    });
    caller.round_trip(&mut callee);
    assert!(asker.drain().is_empty(), "the reload ended early");

    let _writer = fs::File::options().read(true).write(true).open(&pipe).unwrap();
    asker.answer(serial);
}
