//! The hand-over, against listeners that are not a bus.

use std::io::{IoSlice, Read};
use std::mem::MaybeUninit;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::net::{UnixListener, UnixStream};
use std::{fs, thread};

use busway_lane::Stream;
use busway_shared::wire::{ACKNOWLEDGEMENT, GREETING};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
use rustix::process::{Uid, geteuid};
use tempfile::TempDir;

/// A directory like /tmp, with the file of a bus's socket in it.
fn directory() -> TempDir {
    let directory = tempfile::tempdir().unwrap();
    fs::set_permissions(&directory, fs::Permissions::from_mode(0o1777)).unwrap();
    UnixListener::bind(directory.path().join("bus")).unwrap();
    directory
}

fn listen(directory: &TempDir) -> UnixListener {
    UnixListener::bind(directory.path().join("bus.inline")).unwrap()
}

fn connect(directory: &TempDir) -> bool {
    Stream::connect(directory.path().join("bus").as_os_str().as_bytes()).unwrap().is_some()
}

/// Answers one greeting. Returns whether the client got a lane, and all that it wrote.
fn serve(directory: &TempDir, listener: &UnixListener, answer: &[u8], with_socket: bool) -> (bool, Vec<u8>) {
    thread::scope(|scope| {
        let client = scope.spawn(|| connect(directory));
        let (mut socket, mut heard) = (listener.accept().unwrap().0, Vec::new());
        if socket.by_ref().take(GREETING.len() as u64).read_to_end(&mut heard).unwrap() > 0 {
            let (lane, mut room) = (UnixStream::pair().unwrap().0, [MaybeUninit::uninit(); 64]);
            let fds = [lane.as_fd()];
            let mut control = SendAncillaryBuffer::new(&mut room);
            if with_socket {
                control.push(SendAncillaryMessage::ScmRights(&fds));
            }
            sendmsg(&socket, &[IoSlice::new(answer)], &mut control, SendFlags::NOSIGNAL).unwrap();
            socket.read_to_end(&mut heard).unwrap();
        }
        (client.join().unwrap(), heard)
    })
}

#[test]
fn a_socket_that_arrives_with_the_greeting_is_acknowledged() {
    let directory = directory();
    let expected = [&GREETING[..], &[ACKNOWLEDGEMENT]].concat();
    assert_eq!(serve(&directory, &listen(&directory), &GREETING, true), (true, expected));
}

#[test]
fn a_stripped_socket_or_another_version_is_not_acknowledged() {
    let directory = directory();
    let listener = listen(&directory);
    assert_eq!(serve(&directory, &listener, &GREETING, false), (false, GREETING.into()));
    assert_eq!(serve(&directory, &listener, b"BUSWAY\0\xff", true), (false, GREETING.into()));
}

#[test]
fn a_missing_dead_or_silent_listener_gives_no_lane() {
    let directory = directory();
    assert!(!connect(&directory));
    let silent = listen(&directory);
    assert!(!connect(&directory));
    drop(silent);
    assert!(!connect(&directory));
}

#[test]
fn a_listener_hears_nothing_unless_its_user_owns_the_buss_socket() {
    const USER: u32 = 4321;
    let directory = directory();
    let bus = directory.path().join("bus");
    if !geteuid().is_root() || chown(&bus, Some(USER + 1), None).is_err() {
        return eprintln!("skipped: only root can listen as another user");
    }
    let listener = thread::scope(|scope| {
        let as_user = scope.spawn(|| {
            rustix::thread::set_thread_uid(Uid::from_raw(USER)).unwrap();
            listen(&directory)
        });
        as_user.join().unwrap()
    });
    assert_eq!(serve(&directory, &listener, &GREETING, true), (false, vec![]));
    chown(&bus, Some(USER), None).unwrap();
    assert!(serve(&directory, &listener, &GREETING, true).0);
}
