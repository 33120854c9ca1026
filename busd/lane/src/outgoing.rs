//! Follows what the client writes to its unix socket, to know when the next byte begins a message.
//!
//! It keeps no bytes back. If it loses its way, it reports no boundary again, and the daemon gets everything.

use super::framer::Framer;

const BEGIN: &[u8] = b"BEGIN";

pub enum Outgoing {
    /// Before the NUL byte that opens the conversation.
    Start,
    /// Inside a line of the authentication.
    Line {
        command: Command,
        after_return: bool,
    },
    Messages(Framer),
}

/// What the line so far says about its command.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Command {
    /// The line is this many bytes of `BEGIN`.
    Prefix(usize),
    Begin,
    Other,
}

impl Outgoing {
    const NEW_LINE: Self = Self::Line { command: Command::Prefix(0), after_return: false };

    pub fn at_boundary(&self) -> bool {
        matches!(self, Self::Messages(framer) if framer.at_boundary())
    }

    pub fn follow(&mut self, mut bytes: &[u8]) {
        while let Some((&byte, rest)) = bytes.split_first() {
            *self = match *self {
                Self::Messages(ref mut framer) => {
                    bytes = framer.follow(bytes);
                    continue;
                }
                Self::Line { command: Command::Begin, after_return: true } if byte == b'\n' => {
                    Self::Messages(Framer::BOUNDARY)
                }
                Self::Start => Self::NEW_LINE,
                Self::Line { after_return: true, .. } if byte == b'\n' => Self::NEW_LINE,
                Self::Line { command, .. } => {
                    Self::Line { command: command.then(byte), after_return: byte == b'\r' }
                }
            };
            bytes = rest;
        }
    }
}

impl Command {
    fn then(self, byte: u8) -> Self {
        let Self::Prefix(len) = self else { return self };
        match BEGIN.get(len) {
            Some(&expected) if byte == expected => Self::Prefix(len + 1),
            None if matches!(byte, b'\r' | b' ' | b'\t') => Self::Begin,
            _ => Self::Other,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::samples::{self, Sample};
    use super::*;

    const HANDSHAKE: &[u8] =
        b"\0AUTH BEGIN\r\nBEGINNER\r\nBEG\r\n\r\nDATA\nBEGIN\r\nNEGOTIATE_UNIX_FD\r\nBEGIN\r\n";

    /// A conversation, and the offsets in it at which a message may begin.
    fn conversation(random: &mut fastrand::Rng) -> (Vec<u8>, Vec<usize>) {
        let mut stream = HANDSHAKE.to_vec();
        let mut boundaries = vec![stream.len()];
        for _ in 0..4 {
            stream.extend(Sample::random(random).bytes());
            boundaries.push(stream.len());
        }
        (stream, boundaries)
    }

    #[test]
    fn a_stream_cut_at_any_byte_has_the_same_boundaries() {
        let (stream, boundaries) = conversation(&mut fastrand::Rng::with_seed(1));
        for cut in 0..=stream.len() {
            let mut outgoing = Outgoing::Start;
            outgoing.follow(&stream[..cut]);
            assert_eq!(outgoing.at_boundary(), boundaries.contains(&cut), "at byte {cut}");
            outgoing.follow(&stream[cut..]);
            assert!(outgoing.at_boundary(), "after a cut at byte {cut}");
        }
    }

    #[test]
    fn writes_of_random_lengths_have_the_same_boundaries() {
        for seed in 0..300 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (stream, boundaries) = conversation(&mut random);
            let (mut outgoing, mut offset) = (Outgoing::Start, 0);
            for part in samples::cut(&stream, &mut random) {
                outgoing.follow(part);
                offset += part.len();
                assert_eq!(
                    outgoing.at_boundary(),
                    boundaries.contains(&offset),
                    "seed {seed}, byte {offset}"
                );
            }
        }
    }

    #[test]
    fn the_longest_message_is_followed_to_its_last_byte() {
        let mut outgoing = Outgoing::Messages(Framer::BOUNDARY);
        let body = (128u32 << 20) - 16;
        outgoing.follow(&[*b"l\x01\0\x01", body.to_le_bytes(), [1, 0, 0, 0], [0; 4]].concat());
        let block = vec![b'l'; 1 << 20];
        (0..127).for_each(|_| outgoing.follow(&block));
        outgoing.follow(&block[17..]);
        assert!(!outgoing.at_boundary());
        outgoing.follow(b"l");
        assert!(outgoing.at_boundary());
    }

    #[test]
    fn nothing_after_a_bad_header_is_a_boundary() {
        let mut outgoing = Outgoing::Messages(Framer::BOUNDARY);
        outgoing.follow(&[b'?'; 16]);
        outgoing.follow(&Sample::call("a.b").bytes());
        assert!(!outgoing.at_boundary());
    }
}
