//! A handshake ends the same however it is cut, and nobody becomes someone whom he has not proved to be.
//!
//! An input's first byte chooses the kind of socket and the size of the pieces.

use busway_daemon::parsers::{Account, AuthError, Cookie, Door, Handshake, Identity, Ids, Progress};
use bytes::BytesMut;

use crate::Target;

pub const TARGET: Target = Target { name: "handshake", check, seeds };

fn check(input: &[u8]) -> bool {
    let Some((&choice, input)) = input.split_first() else { return false };
    let (is_unix, allows_anonymous) = (choice & 1 != 0, choice & 2 != 0);
    let run = |size| converse(is_unix, allows_anonymous, input, size);
    let whole = run(input.len().max(1));
    assert_eq!(run(usize::from(choice >> 2) + 1), whole);
    let (Ok(Progress::Done { accepts_descriptors, identity }), ..) = whole else { return false };
    assert!(is_unix || !accepts_descriptors);
    match identity {
        Identity::Socket => assert!(is_unix),
        Identity::Anonymous => assert!(allows_anonymous),
        Identity::Owner => panic!("a client passed without the cookie"),
    }
    true
}

/// The outcome, the answers, and what is left for messages.
fn converse(
    is_unix: bool,
    allows_anonymous: bool,
    input: &[u8],
    size: usize,
) -> (Result<Progress, AuthError>, Vec<u8>, Vec<u8>) {
    let ids = Ids { uid: 7, gid: 7, groups: vec![] };
    let owner = Account { name: "bus".into(), home: "/nonexistent".into(), ids };
    let door = Door::new("f00d", &[], allows_anonymous, Some(owner));
    let mut handshake = Handshake::new(door, is_unix.then_some(1000));
    let (mut pieces, mut unread, mut answers) = (input.chunks(size), BytesMut::new(), Vec::new());
    loop {
        match handshake.feed(&mut unread, &mut answers) {
            Ok(Progress::NeedCookie) => handshake.supply(Some(Cookie::new(5, "c0ffee".into(), [0xab; 16]))),
            Ok(Progress::NeedMore) if pieces.len() > 0 => unread.extend(pieces.next().unwrap()),
            outcome => return (outcome, answers, unread.iter().chain(pieces.flatten()).copied().collect()),
        }
    }
}

fn seeds() -> Vec<Vec<u8>> {
    crate::texts(&[
        "\x01\0AUTH EXTERNAL 31303030\r\nNEGOTIATE_UNIX_FD\r\nBEGIN\r\nl\x01",
        "\x05\0AUTH\r\nAUTH EXTERNAL\r\nCANCEL\r\nAUTH EXTERNAL\r\nDATA\r\nBEGIN\r\n",
        "\x02\0AUTH DBUS_COOKIE_SHA1 37\r\nDATA 6162203031\r\nERROR\r\nAUTH ANONYMOUS 6869\r\nBEGIN\r\n",
    ])
}
