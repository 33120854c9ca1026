//! Children, of every kind, and the end of the program.

use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};

use busway_tests::{Client, Message, Process, scaled};

use crate::host::Host;
use crate::peer::{Peer, note, text};
use crate::sys::*;
use crate::{Scenario, scenarios};

pub const ALL: &[Scenario] = scenarios![
    a_child_that_closes_everything_leaves_its_parent_connected,
    a_child_of_vfork_does_not_touch_its_parents_table,
    a_daemonising_child_keeps_the_lane,
    parent_and_child_can_take_turns,
    parent_and_child_can_take_turns_in_reading_messages_that_wait_together,
    a_child_that_comes_unannounced_and_forks_takes_none_of_its_parents_messages,
    a_child_gets_a_lane_of_its_own,
    a_fork_during_another_threads_writes_leaves_no_lock_held,
    the_next_program_inherits_neither_socket,
    what_was_written_arrives_after_an_immediate_exit,
];

/// `fork`, and the system call alone, which runs no handlers.
const FORKS: [fn() -> Outcome; 2] =
    [|| c!(fork()), || c!(syscall(SYS_clone, SIGCHLD, 0usize, 0usize, 0usize, 0usize))];

fn a_child_that_closes_everything_leaves_its_parent_connected(host: &Host) {
    let (peer, mut client) = (host.peer(), host.client());
    for fork in FORKS {
        reap(in_child(fork(), || {
            closefrom(3);
            assert_eq!(open_descriptors(), [0, 1, 2]);
            assert!(works_as_a_pipe(peer.fd));
        }));
        host.expect_inline(&peer, &mut client);
    }
}

fn a_child_of_vfork_does_not_touch_its_parents_table(host: &Host) {
    let (peer, mut client) = (host.peer(), host.client());
    let children: [&dyn Fn() -> bool; 3] = [
        &|| c!(close(peer.fd)).is_ok() && works_as_a_pipe(peer.fd),
        &|| c!(dup2(peer.fd, 30)).is_ok() && c!(dup2(0, peer.fd)).is_ok(),
        &|| c!(close_range(3, !0, 0)).is_ok() && !is_open(48) && works_as_a_pipe(peer.fd),
    ];
    for child in children {
        reap(in_vfork_child(child));
        host.expect_inline(&peer, &mut client);
        assert!(works_as_a_pipe(30));
    }
    c!(close(peer.fd)).unwrap();
    host.await_gone(&peer);
}

fn a_daemonising_child_keeps_the_lane(host: &Host) {
    let mut client = host.client();
    c!(prctl(PR_SET_CHILD_SUBREAPER, 1usize)).unwrap();
    let name = client.name();
    reap(in_child(c!(fork()), || {
        let (peer, parent) = (host.peer(), c!(getpid()));
        in_child(c!(fork()), || {
            busway_tests::eventually("the parent has gone", || c!(getppid()) != parent);
            host.expect_inline(&peer, &mut host.client());
            peer.send(&note(&name, "still here").encode());
            c!(close(peer.fd)).unwrap();
            host.await_gone(&peer);
        })
        .unwrap();
    }));
    let mut status = -1;
    c!(wait(&raw mut status)).unwrap();
    assert_eq!((status, client.recv().args.remove(0)), (0, "still here".into()));
}

fn parent_and_child_can_take_turns(host: &Host) {
    let (peer, mut client) = (host.peer(), host.client());
    for fork in FORKS {
        reap(in_child(fork(), || {
            peer.send(&note(&peer.name, "by the unix socket").encode());
            assert_eq!(text(&peer.receive()), "by the unix socket");
        }));
        host.expect_inline(&peer, &mut client);
    }
}

const WORDS: [&str; 5] = ["first", "second", "third", "fourth", "fifth"];

/// A peer for which [`WORDS`] wait, by another number than its first.
fn peer_with_waiting_messages(host: &Host, client: &mut Client) -> Peer {
    let peer = host.peer();
    let moved = peer.at(number(c!(dup(peer.fd))));
    c!(close(peer.fd)).unwrap();
    WORDS.iter().for_each(|&word| _ = client.send(note(&peer.name, word)));
    client.sync();
    moved
}

fn assert_next_are(peer: &Peer, words: &[&str]) {
    words.iter().for_each(|&word| assert_eq!(text(&peer.receive()), word));
}

fn parent_and_child_can_take_turns_in_reading_messages_that_wait_together(host: &Host) {
    let mut client = host.client();
    for fork in FORKS {
        let peer = peer_with_waiting_messages(host, &mut client);
        for (own, childs) in WORDS.chunks(2).map(|turn| turn.split_at(1)) {
            assert_next_are(&peer, own);
            reap(in_child(fork(), || assert_next_are(&peer, childs)));
        }
        host.expect_inline(&peer, &mut client);
    }
}

fn a_child_that_comes_unannounced_and_forks_takes_none_of_its_parents_messages(host: &Host) {
    let mut client = host.client();
    let peer = peer_with_waiting_messages(host, &mut client);
    assert_next_are(&peer, &WORDS[..1]);
    reap(in_child(c!(_Fork()), || reap(in_child(c!(fork()), || {}))));
    assert_next_are(&peer, &WORDS[1..]);
    host.expect_inline(&peer, &mut client);
}

fn a_child_gets_a_lane_of_its_own(host: &Host) {
    host.peer();
    for fork in FORKS {
        reap(in_child(fork(), || Host::new().expect_inline(&host.peer(), &mut host.client())));
    }
}

fn a_fork_during_another_threads_writes_leaves_no_lock_held(host: &Host) {
    let (peer, done) = (host.peer(), AtomicBool::new(false));
    let unheard = Message::signal("Unheard").serial(7).encode();
    host.expect_carried(1, || peer.send(&unheard));
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !done.load(Ordering::Relaxed) {
                peer.send(&unheard);
            }
        });
        for fork in FORKS.repeat(scaled(20, 4)) {
            reap(in_child(fork(), || assert!(c!(close(peer.fd)).is_ok() && !is_open(48))));
        }
        done.store(true, Ordering::Relaxed);
    });
    host.expect_inline(&peer, &mut host.client());
}

fn the_next_program_inherits_neither_socket(host: &Host) {
    let (peer, mut client) = (host.peer(), host.client());
    let mut next = Process::spawn(Command::new("/bin/sh").args(["-c", "echo started; exec sleep 1000"]));
    assert_eq!(next.line(), "started");
    host.expect_inline(&peer, &mut client);
    c!(close(peer.fd)).unwrap();
    host.await_gone(&peer);
    assert!(next.is_running());
}

fn what_was_written_arrives_after_an_immediate_exit(host: &Host) {
    let mut client = host.client();
    let notes = ["inline", "cut in two", "behind it"].map(|word| note(&client.name(), word).encode());
    reap(in_child(c!(fork()), || {
        let peer = host.peer();
        [&notes[0], &notes[1][..9], &notes[1][9..], &notes[2]].into_iter().for_each(|bytes| peer.send(bytes));
    }));
    assert_eq!(
        [(); 3].map(|()| client.recv().args.remove(0)),
        ["inline", "cut in two", "behind it"].map(Into::into)
    );
}
