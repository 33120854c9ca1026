//! A log that nobody reads stops nothing, and gets its lines once somebody does.

use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::net::UnixDatagram;

use busway_tests::*;
use rustix::fs::{CWD, Mode, OFlags};
use rustix::process::Signal;
use rustix::thread::CapabilitySet;

use crate::denial::{Bystanders, start_after};
use crate::policy::{default_policy, enforce};

const DENIALS: usize = 20;

pub fn register(suite: &mut Suite) {
    add!(suite, Target::BUSD, [a_full_pipe_stops_neither_the_bus_nor_its_exit]);
    add!(suite, Target::DAEMON, [a_journal_that_takes_nothing_does_not_stop_the_bus]);
}

/// Causes a line in the log for each denial.
fn assert_served_beside_denials(bus: &Bus) {
    enforce(bus, &default_policy(r#"<deny send_path="/secret"/>"#));
    let (mut pair, mut culprit) = (Bystanders::new(bus), bus.client());
    for _ in 0..DENIALS {
        let call = Message::call(&pair.callee.name(), "Tell").path("/secret");
        assert_eq!(culprit.call(call).error_name(), "AccessDenied");
        pair.caller.round_trip(&mut pair.callee);
    }
    pair.assert_served();
}

/// `read` does not wait.
fn await_denials(mark: &str, mut read: impl FnMut(&mut [u8]) -> std::io::Result<usize>) {
    let (mut log, mut buffer) = (String::new(), vec![0; 1 << 16]);
    eventually("the log has every denial", || {
        while let Ok(len) = read(&mut buffer) {
            log += &String::from_utf8_lossy(&buffer[..len]);
        }
        log.matches(mark).count() == DENIALS
    });
}

fn a_full_pipe_stops_neither_the_bus_nor_its_exit(target: Target) {
    let setup = Setup::new(target);
    let path = setup.dir().join("log");
    rustix::fs::mkfifoat(CWD, &path, Mode::RUSR | Mode::WUSR).unwrap();
    let flags = OFlags::RDWR | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let pipe = File::from(rustix::fs::open(&path, flags, Mode::empty()).unwrap());
    let bus = start_after(setup, r#"exec "$@" 2>log"#);
    let fill = || [4096, 1].map(|len| while (&pipe).write(&vec![b'\n'; len]).is_ok() {});

    fill();
    assert_served_beside_denials(&bus);
    await_denials("decided by the rule", |buffer| (&pipe).read(buffer));
    fill();
    assert_served_beside_denials(&bus);
    assert!(bus.stop(Signal::TERM).status.success());
}

fn a_journal_that_takes_nothing_does_not_stop_the_bus(target: Target) {
    require(CapabilitySet::SYS_ADMIN, "giving the bus a journal of its own");
    let (setup, unshare) = (Setup::new(target), tool("unshare"));
    let path = setup.dir().join("journal");
    let journal = UnixDatagram::bind(&path).unwrap();
    journal.set_nonblocking(true).unwrap();
    let inner = r#"mount -t tmpfs none /run && mkdir -p /run/systemd/journal &&
                   ln -s "$PWD/journal" /run/systemd/journal/socket && exec "$@" --syslog-only"#;
    let bus = start_after(setup, &format!(r#"exec {} --mount sh -c '{inner}' sh "$@""#, unshare.display()));

    // One sender's own buffer may be full before the journal's queue is.
    let fills_some = || {
        let sender = UnixDatagram::unbound().unwrap();
        sender.set_nonblocking(true).unwrap();
        std::iter::from_fn(|| sender.send_to(b"\n", &path).ok()).count() > 0
    };
    while fills_some() {}
    assert_served_beside_denials(&bus);
    await_denials("BUSD_RULE", |buffer| journal.recv(buffer));
    while fills_some() {}
    crate::reexec::reexecute(&bus);
    assert_served_beside_denials(&bus);
    await_denials("BUSD_RULE", |buffer| journal.recv(buffer));
}
