//! A D-Bus connection that does all its reading and writing through libc. It never closes its descriptor.

use std::os::fd::RawFd;

use busway_shared::frame::{FIXED_LEN, Frame};
use busway_tests::{Client, Link, Message, Value};

use crate::sys::{MSG_NOSIGNAL, MSG_WAITALL, SCM_CREDENTIALS, number, receive_bytes, send_bytes, send_with};

#[derive(Clone)]
pub struct Peer {
    pub fd: RawFd,
    pub name: String,
}

/// A signal with one argument. Signals need no distinct serials.
pub fn note(destination: &str, argument: impl Into<Value>) -> Message {
    Message::signal("Note").to(destination).serial(7).arg(argument)
}

/// The body of a whole message.
pub fn body(message: &[u8]) -> &[u8] {
    let frame = Frame::parse(message.first_chunk().unwrap()).unwrap();
    assert_eq!(frame.len, message.len(), "not one whole message");
    &message[frame.body_start..]
}

/// The string that is a message's only argument.
pub fn text(message: &[u8]) -> &str {
    let body = body(message);
    str::from_utf8(&body[4..body.len() - 1]).unwrap()
}

impl Peer {
    /// Authenticates and says Hello. The first byte comes with credentials, as GDBus's does.
    pub fn greet(fd: RawFd) -> Self {
        let credentials = [c!(getpid()), c!(geteuid()), c!(getegid())].map(number);
        assert_eq!(send_with(fd, b"\0", SCM_CREDENTIALS, &credentials), Ok(1));
        let mut peer = Self { fd, name: String::new() };
        for (line, answer) in [(&Link::auth_line()[1..], "OK "), ("NEGOTIATE_UNIX_FD", "AGREE_UNIX_FD")] {
            peer.send(format!("{line}\r\n").as_bytes());
            assert!(receive_bytes(fd, 100, 0).unwrap().starts_with(answer.as_bytes()));
        }
        peer.send(&[b"BEGIN\r\n", &Message::driver("Hello").serial(1).encode()[..]].concat());
        peer.name = text(&peer.receive()).into();
        assert_eq!(text(&peer.receive()), peer.name, "expected NameAcquired");
        peer
    }

    /// The same connection, by another number.
    pub fn at(&self, fd: RawFd) -> Self {
        Self { fd, ..self.clone() }
    }

    #[track_caller]
    pub fn send(&self, bytes: &[u8]) {
        assert_eq!(send_bytes(self.fd, bytes, MSG_NOSIGNAL), Ok(bytes.len()));
    }

    /// Reads one message, as GDBus does.
    #[track_caller]
    pub fn receive(&self) -> Vec<u8> {
        self.finish(receive_bytes(self.fd, FIXED_LEN, MSG_WAITALL).unwrap())
    }

    /// Reads the rest of a message whose fixed header is among `start`.
    #[track_caller]
    pub fn finish(&self, start: Vec<u8>) -> Vec<u8> {
        let frame = Frame::parse(start.first_chunk().expect("a fixed header")).unwrap();
        let rest = receive_bytes(self.fd, frame.len - start.len(), MSG_WAITALL).unwrap();
        [start, rest].concat()
    }

    /// One message to the client, and one back.
    #[track_caller]
    pub fn exchange(&self, client: &mut Client) {
        self.send(&note(&client.name(), "there").encode());
        self.expect_heard(client, "there");
        client.send(note(&self.name, "back"));
        assert_eq!(text(&self.receive()), "back");
    }

    #[track_caller]
    pub fn expect_heard(&self, client: &mut Client, argument: impl Into<Value>) {
        let message = client.recv();
        assert_eq!(message.sender(), self.name);
        assert!(message.args == [argument.into()], "the argument differs");
    }
}
