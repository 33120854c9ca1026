//! The library follows the program's descriptors, and keeps its own out of the way.

use std::os::fd::{AsRawFd, RawFd};

use crate::host::Host;
use crate::peer::Peer;
use crate::sys::*;
use crate::{Scenario, scenarios};

pub const ALL: &[Scenario] = scenarios![
    a_duplicate_keeps_the_lane_after_the_original_is_closed,
    a_duplicate_can_take_a_high_number,
    replacing_the_last_descriptor_disconnects,
    one_connection_can_replace_another,
    a_failed_replacement_changes_nothing,
    the_hidden_socket_cannot_be_closed_written_or_inherited,
    the_hidden_socket_moves_when_its_number_is_wanted,
    closing_a_range_spares_the_hidden_socket_of_a_connection_outside_it,
    closing_a_range_ends_the_connections_in_it,
    connections_leave_no_descriptor_behind,
];

/// A new connection, and the number of its unix socket.
fn peer_and_hidden(host: &Host) -> (Peer, RawFd) {
    let before = open_descriptors();
    let peer = host.peer();
    let new: Vec<_> =
        open_descriptors().into_iter().filter(|fd| !before.contains(fd) && *fd != peer.fd).collect();
    let [hidden] = new[..] else { panic!("the library keeps {new:?}") };
    (peer, hidden)
}

/// Each way to close everything from a number upward.
const RANGE_CLOSERS: [fn(RawFd); 3] = [
    |first| assert_eq!(c!(close_range(first.cast_unsigned(), !0, 0)), Ok(0)),
    |first| assert_eq!(c!(syscall(SYS_close_range, first, !0, 0)), Ok(0)),
    |first| closefrom(first),
];

fn a_duplicate_keeps_the_lane_after_the_original_is_closed(host: &Host) {
    let (mut peer, mut client) = (host.peer(), host.client());
    let ways: [fn(RawFd) -> Outcome; 5] = [
        |fd| c!(dup(fd)),
        |fd| c!(dup2(fd, 30)),
        |fd| c!(dup3(fd, 31, O_CLOEXEC)),
        |fd| c!(fcntl(fd, F_DUPFD, 32)),
        |fd| c!(fcntl64(fd, F_DUPFD_CLOEXEC, 32)),
    ];
    for way in ways {
        let copy = peer.at(number(way(peer.fd)));
        host.expect_inline(&peer, &mut client);
        c!(close(peer.fd)).unwrap();
        assert!(works_as_a_pipe(peer.fd));
        host.expect_inline(&copy, &mut client);
        peer = copy;
    }
    c!(syscall(SYS_close, peer.fd)).unwrap();
    host.await_gone(&peer);
    assert!(works_as_a_pipe(peer.fd));
}

fn a_duplicate_can_take_a_high_number(host: &Host) {
    let mut limit = rlimit { rlim_cur: 0, rlim_max: 0 };
    c!(getrlimit(RLIMIT_NOFILE, &raw mut limit)).unwrap();
    limit.rlim_cur = limit.rlim_max.min(70_000);
    c!(setrlimit(RLIMIT_NOFILE, &raw const limit)).unwrap();
    let peer = host.peer();
    let high = number(c!(dup2(peer.fd, (limit.rlim_cur - 1).try_into().unwrap())));
    c!(close(peer.fd)).unwrap();
    host.expect_inline(&peer.at(high), &mut host.client());
}

fn replacing_the_last_descriptor_disconnects(host: &Host) {
    let (peer, hidden) = peer_and_hidden(host);
    let (reader, writer) = std::io::pipe().unwrap();
    c!(dup2(writer.as_raw_fd(), peer.fd)).unwrap();
    assert!(!is_open(hidden));
    host.await_gone(&peer);
    assert_eq!(c!(write(peer.fd, c"x".as_ptr().cast(), 1)), Ok(1));
    await_input(reader.as_raw_fd());
}

fn one_connection_can_replace_another(host: &Host) {
    let (kept, replaced) = (host.peer(), host.peer());
    c!(dup2(kept.fd, replaced.fd)).unwrap();
    c!(dup2(kept.fd, replaced.fd)).unwrap();
    c!(dup2(kept.fd, kept.fd)).unwrap();
    c!(close(kept.fd)).unwrap();
    host.await_gone(&replaced);
    host.expect_inline(&kept.at(replaced.fd), &mut host.client());
    c!(close(replaced.fd)).unwrap();
    host.await_gone(&kept);
}

fn a_failed_replacement_changes_nothing(host: &Host) {
    let (peer, hidden) = peer_and_hidden(host);
    let before = open_descriptors();
    assert_eq!([c!(dup2(99, peer.fd)), c!(dup2(99, hidden)), c!(dup2(peer.fd, -1))], [Err(EBADF); 3]);
    assert_eq!(c!(dup3(peer.fd, 30, -1)), Err(EINVAL));
    assert_eq!(open_descriptors(), before);
    host.expect_inline(&peer, &mut host.client());
    c!(close(peer.fd)).unwrap();
    host.await_gone(&peer);
}

fn the_hidden_socket_cannot_be_closed_written_or_inherited(host: &Host) {
    let (peer, hidden) = peer_and_hidden(host);
    assert_eq!(unix_socket(0), peer.fd + 1, "the hidden socket took the program's next number");
    c!(close(hidden)).unwrap();
    assert_eq!(send_bytes(hidden, b"stray", 0), Err(EBADF));
    c!(fcntl(hidden, F_SETFD, 0)).unwrap();
    assert_eq!(c!(fcntl(hidden, F_GETFD)), Ok(1));
    host.expect_inline(&peer, &mut host.client());
}

fn the_hidden_socket_moves_when_its_number_is_wanted(host: &Host) {
    let (peer, hidden) = peer_and_hidden(host);
    let (reader, writer) = std::io::pipe().unwrap();
    c!(dup2(writer.as_raw_fd(), hidden)).unwrap();
    peer.send(&crate::peer::note(&peer.name, "by the unix socket").encode());
    peer.receive();
    host.expect_inline(&peer, &mut host.client());
    c!(close(peer.fd)).unwrap();
    host.await_gone(&peer);

    assert_eq!(c!(write(hidden, c"x".as_ptr().cast(), 1)), Ok(1));
    let mut buffer = [0u8; 100];
    assert_eq!(c!(read(reader.as_raw_fd(), buffer.as_mut_ptr().cast(), 100)), Ok(1));
}

fn closing_a_range_spares_the_hidden_socket_of_a_connection_outside_it(host: &Host) {
    let mut client = host.client();
    host.kernel_messages();
    let (peer, hidden) = peer_and_hidden(host);
    for close_from in RANGE_CLOSERS {
        let others = [hidden - 1, hidden + 1].map(|fd| number(c!(dup2(0, fd))));
        close_from(peer.fd + 1);
        assert_eq!(others.map(is_open), [false; 2]);
        host.expect_inline(&peer, &mut client);
    }
    c!(close_range(3, !0, CLOSE_RANGE_CLOEXEC.cast_signed())).unwrap();
    host.expect_inline(&peer, &mut client);
}

fn closing_a_range_ends_the_connections_in_it(host: &Host) {
    host.kernel_messages();
    for close_from in RANGE_CLOSERS {
        let (peer, hidden) = peer_and_hidden(host);
        close_from(peer.fd);
        assert_eq!([peer.fd, hidden].map(is_open), [false; 2]);
        host.await_gone(&peer);
        assert!(works_as_a_pipe(peer.fd) && works_as_a_pipe(hidden));
    }
}

fn connections_leave_no_descriptor_behind(host: &Host) {
    let mut client = host.client();
    host.kernel_messages();
    let before = open_descriptors();
    for _ in 0..2 {
        let peers: Vec<_> = (0..busway_tests::scaled(60, 8)).map(|_| host.peer()).collect();
        for peer in peers {
            host.expect_inline(&peer, &mut client);
            c!(close(peer.fd)).unwrap();
        }
        assert_eq!(open_descriptors(), before);
    }
}
