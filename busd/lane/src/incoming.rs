//! Follows what arrives on the lane socket: it finds the tokens that stand for descriptors, and learns the
//! client's unique name from the reply to Hello.
//!
//! A token counts only where a message could begin. The same byte anywhere else is data.

use busway_shared::frame::{Frame, kind};
use busway_shared::wire::DESCRIPTORS;

use super::framer::Framer;
use super::stamp::{MAX_NAME, Sender};

/// No valid message is shorter: each type needs a header field.
const MIN_MESSAGE: usize = 24;

#[derive(Clone, Copy)]
pub struct Incoming {
    place: Place,
    name: Name,
}

#[derive(Clone, Copy)]
enum Place {
    LineStart,
    InLine,
    Messages(Framer),
}

#[derive(Clone, Copy)]
enum Name {
    /// Holds what has passed of a reply's body: a length, a string and a NUL, if it answers Hello.
    Awaited([u8; 4 + MAX_NAME + 1]),
    Known(Sender),
}

impl Incoming {
    pub const START: Self = Self { place: Place::LineStart, name: Name::Awaited([0; _]) };

    /// The client's unique name, once the reply to Hello has passed.
    pub fn name(&self) -> Option<&[u8]> {
        self.sender().map(Sender::name)
    }

    pub(crate) fn sender(&self) -> Option<&Sender> {
        match &self.name {
            Name::Known(sender) => Some(sender),
            Name::Awaited(_) => None,
        }
    }

    pub fn at_boundary(&self) -> bool {
        matches!(&self.place, Place::Messages(framer) if framer.at_boundary())
    }

    /// How many bytes can be read with no token among them, other than the first at a boundary.
    pub fn clear_ahead(&self) -> usize {
        match self.place {
            Place::LineStart | Place::InLine => 0,
            Place::Messages(Framer::Fixed { seen, .. }) => MIN_MESSAGE - seen,
            Place::Messages(Framer::Rest { frame, seen, .. }) => frame.len - seen,
            Place::Messages(Framer::Lost) => usize::MAX,
        }
    }

    /// Follows `bytes` up to the first token, and returns how many came before it.
    pub fn follow(&mut self, bytes: &[u8]) -> usize {
        let mut left = bytes;
        while let Some((&byte, rest)) = left.split_first() {
            match &mut self.place {
                // No reply of the authentication begins as a message does.
                Place::LineStart if matches!(byte, b'l' | b'B' | DESCRIPTORS) => {
                    self.place = Place::Messages(Framer::BOUNDARY);
                }
                Place::LineStart | Place::InLine => {
                    self.place = if byte == b'\n' { Place::LineStart } else { Place::InLine };
                    left = rest;
                }
                Place::Messages(framer) if byte == DESCRIPTORS && framer.at_boundary() => break,
                Place::Messages(framer) => {
                    if let Framer::Rest { frame, kind: kind::RETURN, seen } = *framer {
                        self.name.watch(&frame, seen, left);
                    }
                    left = framer.follow(left);
                }
            }
        }
        bytes.len() - left.len()
    }
}

impl Name {
    /// Looks at `bytes`, which begin `seen` bytes into a reply. A client that has no name yet can get a unique
    /// name from no other call than Hello.
    fn watch(&mut self, frame: &Frame, seen: usize, bytes: &[u8]) {
        let Self::Awaited(room) = self else { return };
        let Some(body) = room.get_mut(..frame.len - frame.body_start) else { return };
        let places = body.iter_mut().skip(seen.saturating_sub(frame.body_start));
        places
            .zip(bytes.iter().skip(frame.body_start.saturating_sub(seen)))
            .for_each(|(place, byte)| *place = *byte);
        if seen + bytes.len() < frame.len {
            return;
        }
        let Some((&len, [name @ .., 0])) = body.split_first_chunk() else { return };
        let len = if frame.big_endian { u32::from_be_bytes(len) } else { u32::from_le_bytes(len) };
        if len as usize == name.len()
            && name.starts_with(b":")
            && let Some(sender) = Sender::new(name)
        {
            *self = Self::Known(sender);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::samples::{self, Sample};
    use super::*;

    const HANDSHAKE: &[u8] = b"REJECTED EXTERNAL\r\nDATA\r\nOK 0123lB\r\nAGREE_UNIX_FD\r\n";

    /// What the bus sends, and the offsets of the tokens in it.
    fn conversation(random: &mut fastrand::Rng) -> (Vec<u8>, Vec<usize>) {
        let (mut stream, mut tokens) = (HANDSHAKE.to_vec(), Vec::new());
        stream.extend(Sample { kind: kind::ERROR, ..Sample::reply(":1.1", false) }.bytes());
        stream.extend(Sample::reply("no name", false).bytes());
        stream.extend(Sample::reply(":1.42", random.bool()).bytes());
        stream.extend(Sample::reply(":1.7", false).bytes());
        for index in 0..5 {
            if index == 1 || random.bool() {
                tokens.push(stream.len());
                stream.push(DESCRIPTORS);
            }
            stream.extend(Sample::random(random).bytes());
        }
        (stream, tokens)
    }

    /// Follows the parts, checks the promise of `clear_ahead` on the way, and returns the tokens' offsets.
    fn tokens_in(parts: &[&[u8]]) -> Vec<usize> {
        let (mut incoming, mut offset, mut tokens) = (Incoming::START, 0, Vec::new());
        let mut promised = 0..0;
        for mut part in parts.iter().copied() {
            while !part.is_empty() {
                let start = offset + usize::from(incoming.at_boundary());
                promised = if promised.contains(&offset) { promised.start } else { start }
                    ..promised.end.max(offset + incoming.clear_ahead());
                let mut count = incoming.follow(part);
                if count < part.len() {
                    assert!(!promised.contains(&(offset + count)));
                    tokens.push(offset + count);
                    count += 1;
                }
                (offset, part) = (offset + count, &part[count..]);
            }
        }
        assert!(incoming.at_boundary());
        assert_eq!(incoming.sender(), Sender::new(b":1.42").as_ref());
        tokens
    }

    #[test]
    fn a_stream_cut_at_any_byte_has_the_same_tokens_and_name() {
        let (stream, tokens) = conversation(&mut fastrand::Rng::with_seed(1));
        for cut in 0..=stream.len() {
            assert_eq!(tokens_in(&[&stream[..cut], &stream[cut..]]), tokens, "cut at byte {cut}");
        }
    }

    #[test]
    fn reads_of_random_lengths_find_the_same_tokens_and_name() {
        for seed in 0..300 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (stream, tokens) = conversation(&mut random);
            assert_eq!(tokens_in(&samples::cut(&stream, &mut random)), tokens, "seed {seed}");
        }
    }

    #[test]
    fn a_name_too_long_to_keep_is_not_learnt() {
        let mut incoming = Incoming::START;
        incoming.follow(&Sample::reply(&format!(":1.{}", "9".repeat(MAX_NAME)), false).bytes());
        assert!(incoming.at_boundary());
        assert_eq!(incoming.sender(), None);
    }
}
