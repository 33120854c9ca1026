//! Captures made up for a test: pcapng, with Busway's notes where a test names recipients.

use std::io::Write;
use std::path::Path;

use busway_tests::*;
use tempfile::NamedTempFile;

const LINKTYPE_DBUS: u32 = 231;

pub struct Script {
    file: NamedTempFile,
    serial: u32,
    /// The time of the next records, in microseconds.
    pub time: u32,
}

fn words(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

fn aligned(bytes: &[u8]) -> Vec<u8> {
    [bytes, &[0; 3][..bytes.len().next_multiple_of(4) - bytes.len()]].concat()
}

fn length(bytes: &[u8]) -> u32 {
    bytes.len().try_into().unwrap()
}

impl Script {
    pub fn new() -> Self {
        let mut script = Self { file: NamedTempFile::new().unwrap(), serial: 1000, time: 0 };
        script.block(0x0a0d_0d0a, &words(&[0x1a2b_3c4d, 1, !0, !0]));
        script.block(1, &words(&[LINKTYPE_DBUS, 0]));
        script
    }

    pub fn path(&self) -> &Path {
        self.file.path()
    }

    fn block(&mut self, kind: u32, body: &[u8]) {
        let len = length(body) + 12;
        self.file.write_all(&[&words(&[kind, len]), body, &words(&[len])].concat()).unwrap();
    }

    /// Records the first `kept` bytes.
    pub fn packet(&mut self, bytes: &[u8], kept: usize, note: &str) {
        let kept = &bytes[..kept.min(bytes.len())];
        let mut body = [words(&[0, 0, self.time, length(kept), length(bytes)]), aligned(kept)].concat();
        if !note.is_empty() {
            let note = note.as_bytes();
            body.extend([words(&[1 | length(note) << 16]), aligned(note), words(&[0])].concat());
        }
        self.block(6, &body);
    }

    /// The message as a monitor would see it.
    pub fn stamp(&mut self, sender: &str, message: Message) -> Message {
        self.serial += 1;
        message.with(field::SENDER, sender).serial(self.serial)
    }

    pub fn say(&mut self, sender: &str, message: Message) -> Message {
        let message = self.stamp(sender, message);
        self.packet(&message.encode(), usize::MAX, "");
        message
    }

    /// `recipients` are the numbers of their unique names, with commas between.
    pub fn deliver(&mut self, sender: &str, message: Message, recipients: &str) -> Message {
        let message = self.stamp(sender, message);
        self.packet(&message.encode(), usize::MAX, &format!("busway/1 lane=daemon to={recipients}"));
        message
    }

    /// A call, and its echo.
    pub fn exchange(&mut self, caller: &str, call: Message, callee: &str) {
        let call = self.say(caller, call);
        self.say(callee, call.reply().args(call.args.clone()));
    }

    pub fn change_owner(&mut self, name: &str, old: &str, new: &str) {
        let signal = Message::signal("NameOwnerChanged").path(DRIVER_PATH).interface(DRIVER);
        self.say(DRIVER, signal.arg(name).arg(old).arg(new));
    }

    pub fn join(&mut self, peer: &str) {
        let hello = self.say(peer, Message::driver("Hello"));
        self.say(DRIVER, hello.reply().arg(peer));
        self.change_owner(peer, "", peer);
    }

    pub fn leave(&mut self, peer: &str) {
        self.change_owner(peer, peer, "");
    }
}
