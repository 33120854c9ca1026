//! The system calls that the library adds, as strace counts them.

use std::env;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::process::Command;

use busway_tests::{Bus, binary, run, tool};

use crate::host::Host;
use crate::peer::{note, text};
use crate::sys::*;
use crate::{Scenario, prepare, scenarios};

pub const TRACED: &[Scenario] =
    scenarios![use_other_descriptors, exchange_messages, read_a_burst, connect_once];

/// The system call that marks both ends of what is counted.
const MARK: &str = "sched_get_priority_max";

fn counted(work: impl FnOnce()) {
    c!(sched_get_priority_max(0)).unwrap();
    work();
    c!(sched_get_priority_max(0)).unwrap();
}

/// The lines that strace writes for a scenario's last counted part.
fn trace(bus: &Bus, scenario: &str) -> Vec<String> {
    let mut command = Command::new(tool("strace"));
    command.arg("-E").arg(format!("LD_PRELOAD={}", binary("libbusway.so").display()));
    let output = run(prepare(&mut command, bus, &format!("{}::{scenario}", module_path!()))
        .arg(env::current_exe().unwrap()));
    assert!(output.status.success(), "{}", output.stderr);
    let lines: Vec<_> = output.stderr.lines().map(String::from).collect();
    lines.rsplit(|line| line.starts_with(MARK)).nth(1).expect("two marks").into()
}

fn names(lines: &[String]) -> Vec<&str> {
    lines.iter().map(|line| line.split('(').next().unwrap()).collect()
}

fn use_other_descriptors(host: &Host) {
    host.expect_inline(&host.peer(), &mut host.client());
    let (one, other) = UnixStream::pair().unwrap();
    let (fd, other, mut byte) = (one.as_raw_fd(), other.as_raw_fd(), 0u8);
    counted(|| {
        c!(write(fd, c"xy".as_ptr().cast(), 2)).unwrap();
        c!(read(other, (&raw mut byte).cast(), 1)).unwrap();
        c!(recvmsg(other, &mut header(&mut [room(&mut [0])]), 0)).unwrap();
        c!(ioctl(fd, FIONBIO, &1)).unwrap();
        option::<c_int>(fd, SO_TYPE);
        c!(dup3(fd, 30, 0)).unwrap();
        c!(fcntl(fd, F_DUPFD, 31)).unwrap();
        c!(close_range(30, 31, 0)).unwrap();
        c!(close(unix_socket(SOCK_CLOEXEC))).unwrap();
    });
}

pub fn other_descriptors_cost_no_system_call(bus: &Bus) {
    let expected = [
        "write",
        "read",
        "recvmsg",
        "ioctl",
        "getsockopt",
        "dup3",
        "fcntl",
        "close_range",
        "socket",
        "close",
    ];
    assert_eq!(names(&trace(bus, "use_other_descriptors")), expected);
}

/// One write, and then sd-bus's reads: the first 24 bytes, the rest, and one that finds nothing.
fn exchange_messages(host: &Host) {
    let (peer, mut client) = (host.peer(), host.client());
    let bytes = note(&client.name(), "there").encode();
    host.expect_carried(2, || {
        client.send(note(&peer.name, "back"));
        await_input(peer.fd);
        counted(|| {
            peer.send(&bytes);
            peer.finish(receive_with(peer.fd, 24, 16, MSG_DONTWAIT).0);
            assert_eq!(receive_bytes(peer.fd, 24, MSG_DONTWAIT), Err(EAGAIN));
        });
        client.recv();
    });
}

pub fn a_message_costs_only_the_programs_own_calls(bus: &Bus) {
    assert_eq!(names(&trace(bus, "exchange_messages")), ["sendmsg", "recvfrom", "recvfrom", "recvfrom"]);
}

fn read_a_burst(host: &Host) {
    let (peer, mut client) = (host.peer(), host.client());
    let words = ["one", "two", "three", "four", "five"];
    host.expect_carried(words.len() as u64, || {
        words.iter().for_each(|&word| _ = client.send(note(&peer.name, word)));
        counted(|| words.iter().for_each(|&word| assert_eq!(text(&peer.receive()), word)));
    });
}

pub fn messages_that_wait_together_cost_two_calls_in_all(bus: &Bus) {
    assert_eq!(names(&trace(bus, "read_a_burst")), ["recvfrom", "recvfrom"]);
}

fn connect_once(host: &Host) {
    counted(|| assert_eq!(connect_to(unix_socket(SOCK_CLOEXEC), &host.path), Ok(0)));
}

pub fn another_bus_costs_one_failed_call(bus: &Bus) {
    let lines = trace(bus, "connect_once");
    assert!(
        matches!(names(&lines)[..], ["socket", _, "connect"]) && lines[1].contains("ENOENT"),
        "{lines:#?}"
    );
}
