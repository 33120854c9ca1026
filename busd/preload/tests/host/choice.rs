//! Which connections get a lane. The others work as they would without the library.

use std::io::Read;
use std::os::fd::RawFd;
use std::os::unix::net::UnixListener;

use crate::host::Host;
use crate::peer::{Peer, note, text};
use crate::sys::*;
use crate::{Scenario, scenarios};

pub const ON_THE_LANE: &[Scenario] = scenarios![
    the_variable_turns_the_lane_off,
    an_unknown_caller_gets_no_lane_unless_forced,
    a_socket_that_survives_exec_gets_no_lane,
    a_socket_that_is_known_elsewhere_gets_no_lane,
    a_socket_that_a_child_connects_works_in_its_parent,
    a_process_without_room_for_two_more_descriptors_still_connects,
];

pub const ELSEWHERE: &[Scenario] =
    scenarios![a_bus_without_a_lane_is_left_alone, a_refusal_leaves_the_programs_socket_as_it_was];

/// Shows that a connected socket is still a unix one, and works.
#[track_caller]
fn expect_ordinary(fd: RawFd) {
    assert!(!is_lane(fd));
    let peer = Peer::greet(fd);
    peer.send(&note(&peer.name, "ordinary").encode());
    assert_eq!(text(&peer.receive()), "ordinary");
}

#[track_caller]
fn connect_ordinary(host: &Host, fd: RawFd) {
    assert_eq!(connect_to(fd, &host.path), Ok(0));
    expect_ordinary(fd);
}

fn the_variable_turns_the_lane_off(host: &Host) {
    set_variable("BUSWAY_INLINE", "off");
    connect_ordinary(host, unix_socket(SOCK_CLOEXEC));
}

fn an_unknown_caller_gets_no_lane_unless_forced(host: &Host) {
    set_variable("BUSWAY_INLINE", "");
    connect_ordinary(host, unix_socket(SOCK_CLOEXEC));
}

fn a_socket_that_survives_exec_gets_no_lane(host: &Host) {
    connect_ordinary(host, unix_socket(0));
}

fn a_socket_that_is_known_elsewhere_gets_no_lane(host: &Host) {
    let fd = unix_socket(SOCK_CLOEXEC);
    let copy = number(c!(dup(fd)));
    assert_eq!(connect_to(fd, &host.path), Ok(0));
    expect_ordinary(copy);

    let (fd, epoll) = (unix_socket(SOCK_CLOEXEC), number(c!(epoll_create1(0))));
    c!(epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &mut epoll_event { events: 0, u64: 0 })).unwrap();
    connect_ordinary(host, fd);
}

/// As `busctl --machine` does.
fn a_socket_that_a_child_connects_works_in_its_parent(host: &Host) {
    let children: [&dyn Fn(RawFd) -> Outcome; 3] = [
        &|fd| in_child(c!(fork()), || assert_eq!(connect_to(fd, &host.path), Ok(0))),
        &|fd| {
            let child = c!(syscall(SYS_clone, SIGCHLD, 0usize, 0usize, 0usize, 0usize));
            in_child(child, || assert_eq!(connect_to(fd, &host.path), Ok(0)))
        },
        &|fd| in_vfork_child(&|| connect_to(fd, &host.path).is_ok()),
    ];
    for child in children {
        let fd = unix_socket(SOCK_CLOEXEC);
        reap(child(fd));
        expect_ordinary(fd);
    }
}

fn a_process_without_room_for_two_more_descriptors_still_connects(host: &Host) {
    for spare in [1, 0] {
        reap(in_child(c!(fork()), || {
            let fd = unix_socket(SOCK_CLOEXEC);
            let count = u64::try_from(fd + 1 + spare).unwrap();
            c!(setrlimit(RLIMIT_NOFILE, &rlimit { rlim_cur: count, rlim_max: count })).unwrap();
            connect_ordinary(host, fd);
        }));
    }
}

fn a_bus_without_a_lane_is_left_alone(host: &Host) {
    let mut expected = open_descriptors();
    let fd = unix_socket(SOCK_CLOEXEC);
    set_errno(EDOM);
    connect_ordinary(host, fd);
    assert_eq!(errno(), EDOM);
    expected.push(fd);
    assert_eq!(open_descriptors(), expected);
    assert_eq!(connect_to(unix_socket(SOCK_CLOEXEC), &host.path.with_extension("absent")), Err(ENOENT));
}

fn a_refusal_leaves_the_programs_socket_as_it_was(host: &Host) {
    let path = host.path.with_extension("inline");
    let listener = UnixListener::bind(&path).unwrap();
    let refuser = std::thread::spawn(move || listener.accept().unwrap().0.read_exact(&mut [0; 8]).unwrap());
    let fd = unix_socket(SOCK_CLOEXEC);
    let identity: u64 = option(fd, SO_COOKIE);
    connect_ordinary(host, fd);
    assert_eq!(option::<u64>(fd, SO_COOKIE), identity);
    refuser.join().unwrap();
    std::fs::remove_file(path).unwrap();
}
