//! However a network peer's stream is cut, and however late the daemon looks, it gets all but the dropped signals.
//!
//! An input's first three bytes choose the size of the segments, the daemon's delay, and how often the rest is sent.

use busway_shared::frame::{FIXED_LEN, Frame};
use busway_shared::lane::{Atomic, Word};
use busway_shared::mailbox::{Aside, CAPACITY, Mailbox, PIECE};
use busway_shared::source::Words;
use fastrand::Rng;

use crate::Target;
use crate::samples::generate;

pub const TARGET: Target = Target { name: "stream", check, seeds };

const MAX_MESSAGE: u64 = 1 << 20;
const SIGNAL: u8 = 4;

#[derive(Clone, Copy)]
struct Bytes<'a>(&'a [Word]);

impl Bytes<'_> {
    fn write(self, to: usize, bytes: &[u8]) {
        for (at, &byte) in (to..).zip(bytes) {
            let mut word = self.0[at / 8].load().to_ne_bytes();
            word[at % 8] = byte;
            self.0[at / 8].store(u64::from_ne_bytes(word));
        }
    }
}

impl Words for Bytes<'_> {
    fn word(self, offset: usize) -> u64 {
        let byte = |at: usize| self.0[at / 8].load().to_ne_bytes()[at % 8];
        u64::from_le_bytes(std::array::from_fn(|index| byte(offset + index)))
    }
}

fn length(stream: &[u8]) -> Option<usize> {
    let frame = Frame::parse(stream.first_chunk::<FIXED_LEN>()?).ok()?;
    Some(frame.len).filter(|&len| len as u64 <= MAX_MESSAGE)
}

fn check(input: &[u8]) -> bool {
    let Some((&[segment, delay, times], input)) = input.split_first_chunk() else { return false };
    let stream = input.repeat(usize::from(times % 64) + 1);
    let (mailbox, mut buffer) = (Box::<Mailbox>::default(), vec![0; CAPACITY + PIECE]);
    let bytes = Bytes(&mailbox.bytes);
    let (mut expected, mut received) = (Vec::<u8>::new(), Vec::<u8>::new());
    // Where the current message begins, how much has left the socket, and how many messages wait for the daemon.
    let (mut start, mut taken, mut waiting) = (0, 0, 0);
    while taken < stream.len() {
        let rest = &stream[taken..];
        let segment = &rest[..rest.len().min(usize::from(segment).pow(2) + 1)];
        let copy = |to, count| {
            bytes.write(to, &segment[..count]);
            true
        };
        let Some(piece) = mailbox.parse(bytes, segment.len(), MAX_MESSAGE, copy) else { break };
        assert!((1..=PIECE).contains(&piece));
        taken += piece;
        let (message, mut is_dropped) = (&stream[start..taken], false);
        let is_passed = mailbox.judge(|len| {
            assert_eq!((len, waiting), (message.len(), 0));
            is_dropped = bytes.byte(1) == SIGNAL;
            assert_eq!(is_dropped, message[1] == SIGNAL);
            is_dropped
        });
        assert_eq!(is_passed || is_dropped, length(message) == Some(message.len()));
        if is_passed || is_dropped {
            start = taken;
        }
        if is_passed {
            expected.extend(message);
            waiting += 1;
        }
        if waiting > usize::from(delay).pow(2) {
            let messages = mailbox.messages(&mut buffer);
            received.extend_from_slice(messages);
            mailbox.dealt_with(messages.len());
            waiting = 0;
        }
    }
    expected.extend(&stream[start..taken]);
    received.extend_from_slice(mailbox.everything(&mut buffer).unwrap());
    assert!(received == expected);
    let is_refused = mailbox.aside() == Some(Aside::Refused);
    assert!(!is_refused || length(&stream[start..]).is_none());
    !is_refused
}

fn seeds() -> Vec<Vec<u8>> {
    let seed = |number| {
        let mut rng = Rng::with_seed(number);
        let choices = [rng.u8(..), rng.u8(..), rng.u8(..)];
        choices.into_iter().chain((0..5).flat_map(|_| generate::message(&mut rng).bytes())).collect()
    };
    (0..20).map(seed).collect()
}
