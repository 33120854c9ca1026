//! Turns a message into what the router wants: the same bytes, with SENDER as the last header field.
//! One that names its true sender already, as zbus's do, needs only the trailer.
//!
//! The stamped message is valid only if the original is, so a client is disconnected for the same faults on
//! both lanes. The original is neither copied nor changed.

use busway_shared::frame::{FIXED_LEN, Frame, field};
use busway_shared::wire::{self, MAX_WRITE, TRAILER_LEN};

use super::gather::{Gather, List};

/// The longest unique name that a client can stamp with.
pub const MAX_NAME: usize = 39;

const DRIVER: &[u8; 20] = b"org.freedesktop.DBus";

/// A unique name, laid out as the end of a header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sender {
    /// The name, then its NUL and the header's padding.
    padded: [u8; MAX_NAME + 1],
    len: u8,
}

impl Sender {
    pub fn new(name: &[u8]) -> Option<Self> {
        let mut padded = [0; _];
        padded.iter_mut().zip(name).for_each(|(place, byte)| *place = *byte);
        (name.len() <= MAX_NAME).then_some(Self { padded, len: name.len().try_into().ok()? })
    }

    pub fn name(&self) -> &[u8] {
        self.padded.get(..self.len.into()).unwrap_or_default()
    }
}

/// The parts that a stamped message does not share with its original.
pub struct Stamp {
    frame: Frame,
    fixed: [u8; FIXED_LEN],
    /// SENDER with its padding, of which `field_len` bytes count.
    field: [u8; 8 + MAX_NAME + 1],
    field_len: usize,
    trailer: [u8; TRAILER_LEN],
}

impl Stamp {
    /// Stamps the message that `bytes` begin with, unless the router is sure to decline it.
    #[inline(always)]
    pub fn new(bytes: &Gather, sender: &Sender, turn: u64) -> Option<Self> {
        let mut fixed = bytes.read(0)?;
        let frame = Frame::parse(&fixed).ok()?;
        if frame.len + TRAILER_LEN > MAX_WRITE {
            return None;
        }
        let trailer = wire::trailer(turn);
        if check_fields(bytes, &frame, sender)? {
            return Some(Self { frame, fixed, field: [0; _], field_len: 0, trailer });
        }
        let unpadded = 8 + usize::from(sender.len) + 1;
        let field_len = (unpadded + 7) & !7;
        if frame.len + field_len + TRAILER_LEN > MAX_WRITE {
            return None;
        }

        let encode = |number: u32| if frame.big_endian { number.to_be_bytes() } else { number.to_le_bytes() };
        *fixed.last_chunk_mut()? = encode((frame.body_start - FIXED_LEN + unpadded).try_into().ok()?);
        let [a, b, c, d] = encode(sender.len.into());
        let mut field = [0; _];
        *field.first_chunk_mut()? = [field::SENDER, 1, b's', 0, a, b, c, d];
        *field.last_chunk_mut()? = sender.padded;
        Some(Self { frame, fixed, field, field_len, trailer })
    }

    pub fn original_len(&self) -> usize {
        self.frame.len
    }

    pub fn stamped_len(&self) -> usize {
        self.frame.len + self.field_len
    }

    /// Lists the stamped message and its trailer. Fails if `bytes` end early, or are in too many pieces.
    #[inline(always)]
    pub fn list<'a>(&'a self, bytes: Gather<'a>, list: &mut List<'a>) -> Option<()> {
        let Frame { body_start, len, .. } = self.frame;
        list.push(&self.fixed)?;
        // The header's padding now aligns SENDER, and is validated as before.
        list.extend(bytes.skip(FIXED_LEN), body_start - FIXED_LEN)?;
        list.push(self.field.get(..self.field_len)?)?;
        list.extend(bytes.skip(body_start), len - body_start)?;
        list.push(&self.trailer)
    }
}

/// Says whether the message has a SENDER. Fails for one to the driver, with descriptors or with another's SENDER,
/// and for fields that do not end where the fixed header says: another field behind those could hide the fault.
fn check_fields(bytes: &Gather, frame: &Frame, sender: &Sender) -> Option<bool> {
    let (mut end, mut has_sender) = (FIXED_LEN, false);
    while end < frame.fields_end {
        let start = (end + 7) & !7;
        let [code, 1, signature, 0, value @ ..] = bytes.read::<8>(start)? else { return None };
        let number =
            if frame.big_endian { u32::from_be_bytes(value) } else { u32::from_le_bytes(value) } as usize;
        let len = match (code, signature) {
            (field::SENDER, b's') if bytes.skip(start + 8).slices(number).flatten().eq(sender.name()) => {
                has_sender = true;
                8 + sender.name().len() + 1
            }
            (field::SENDER | field::UNIX_FDS, _) => return None,
            (field::DESTINATION, _) if number == DRIVER.len() && bytes.read(start + 8)? == *DRIVER => {
                return None;
            }
            (_, b's' | b'o') if number < MAX_WRITE => 8 + number + 1,
            (_, b'g') => 5 + usize::from(value[0]) + 1,
            (_, b'u') => 8,
            _ => return None,
        };
        end = start + len;
    }
    (end == frame.fields_end).then_some(has_sender)
}

#[cfg(test)]
mod tests {
    use super::super::samples::{self, Sample, Value};
    use super::super::sys::Piece;
    use super::*;

    /// What would be written to the lane socket.
    fn offer(parts: &[&[u8]], name: &str) -> Option<Vec<u8>> {
        let pieces: Vec<_> = parts.iter().map(|part| Piece::new(part)).collect();
        let bytes = Gather::new(&pieces);
        let stamp = Stamp::new(&bytes, &Sender::new(name.as_bytes())?, 7)?;
        let mut list = List::new();
        stamp.list(bytes, &mut list)?;
        let written: Vec<u8> = list.pieces().iter().flat_map(|piece| piece.bytes()).copied().collect();
        assert_eq!(written.len(), stamp.stamped_len() + TRAILER_LEN);
        Some(written)
    }

    fn with_sender(sample: &Sample, name: &str) -> Vec<u8> {
        [sample.clone().with(field::SENDER, Value::Text(name.into())).bytes(), wire::trailer(7).into()]
            .concat()
    }

    #[test]
    fn a_stamped_message_is_the_one_built_with_a_sender_however_it_is_cut() {
        for seed in 0..100 {
            let mut random = fastrand::Rng::with_seed(seed);
            let sample = Sample::random(&mut random);
            let name = format!(":1.{}", "7".repeat(random.usize(1..=MAX_NAME - 3)));
            let (bytes, expected) = (sample.bytes(), Some(with_sender(&sample, &name)));
            for cut in 0..=bytes.len() {
                let parts = [&[], &bytes[..cut], &[], &bytes[cut..], b"the next message"];
                assert_eq!(offer(&parts, &name), expected, "seed {seed}, cut at byte {cut}");
            }
        }
    }

    #[test]
    fn a_message_with_its_true_sender_is_offered_as_it_is_however_it_is_cut() {
        let sample = Sample::call("a.b");
        let expected = with_sender(&sample, ":1.12");
        let bytes = &expected[..expected.len() - TRAILER_LEN];
        for cut in 0..=bytes.len() {
            assert_eq!(
                offer(&[&bytes[..cut], &bytes[cut..]], ":1.12").as_ref(),
                Some(&expected),
                "cut at {cut}"
            );
        }
        assert_eq!([":1.1", ":1.123"].map(|name| offer(&[bytes], name)), [None, None]);
    }

    #[test]
    fn part_of_a_message_is_not_offered() {
        let bytes = Sample { body: vec![1; 9], ..Sample::call("a.b") }.bytes();
        for len in 0..bytes.len() {
            assert_eq!(offer(&[&bytes[..len]], ":1.1"), None, "{len} bytes");
        }
    }

    #[test]
    fn what_the_router_would_decline_is_not_offered() {
        for sample in [
            Sample::call("org.freedesktop.DBus"),
            Sample::call("a.b").with(field::UNIX_FDS, Value::Number(1)),
            Sample::call("a.b").with(field::SENDER, Value::Text(":1.9".into())),
        ] {
            assert_eq!(offer(&[&sample.bytes()], ":1.1"), None);
        }
        assert!(offer(&[&Sample::call("org.freedesktop.DBuz").bytes()], ":1.1").is_some());
    }

    #[test]
    fn the_longest_offer_fills_one_write() {
        let room = MAX_WRITE - with_sender(&Sample::call("a.b"), ":1.1").len();
        let sized = |len| Sample { body: vec![0; len], ..Sample::call("a.b") }.bytes();
        assert_eq!(offer(&[&sized(room)], ":1.1").map(|written| written.len()), Some(MAX_WRITE));
        assert_eq!(offer(&[&sized(room + 1)], ":1.1"), None);
    }

    #[test]
    fn a_stamp_does_not_mend_a_wrong_length_of_the_fields() {
        // The last field ends four bytes before the body, so only the length is wrong.
        for change in [-1, 1, 4] {
            let mut bytes = Sample::call("a.b").bytes();
            bytes[12] = bytes[12].wrapping_add_signed(change);
            assert_eq!(offer(&[&bytes], ":1.1"), None, "off by {change}");
        }
    }

    #[test]
    fn a_damaged_message_keeps_its_bytes_if_it_is_offered_at_all() {
        let mut random = fastrand::Rng::with_seed(2);
        for _ in 0..5000 {
            let mut bytes = Sample::random(&mut random).bytes();
            let index = random.usize(..bytes.len());
            bytes[index] = random.u8(..);
            let Some(written) = offer(&samples::cut(&bytes, &mut random), ":1.1") else { continue };
            let frame = Frame::parse(bytes.first_chunk().unwrap()).unwrap();
            assert_eq!(written[16..frame.body_start], bytes[16..frame.body_start]);
            assert_eq!(written[frame.body_start + 16..frame.len + 16], bytes[frame.body_start..frame.len]);
        }
    }
}
