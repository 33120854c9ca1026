//! The validator and its summary, against the reference, on random messages and on all short texts.

use crate::reference::{self, Parsed};
use crate::samples::message::{Message, Value};
use crate::samples::{generate, mutate};
use busway_shared::frame::field;
use busway_shared::index;
use busway_shared::source::{Source, Words};
use busway_shared::validate::{ARGUMENTS, Fault, Span, Summary, Syntax, Validator};
use fastrand::Rng;
use std::collections::BTreeSet;

const SEED: u64 = 0x5eed;

/// A message with other bytes than zeros behind it, as in the kernel.
#[derive(Clone, Copy)]
struct Followed<'a>(&'a [u8], u8);

impl Words for Followed<'_> {
    fn word(self, offset: usize) -> u64 {
        u64::from_le_bytes(std::array::from_fn(|at| self.0.get(offset + at).copied().unwrap_or(self.1)))
    }
}

impl Source for Followed<'_> {
    fn repeat<T>(self, state: &mut T, step: impl Fn(&mut T) -> bool) {
        while step(state) {}
    }
}

/// Holds one validator to the reference, so that whatever a message leaves in it meets the next.
pub struct Judge(Validator);

impl Judge {
    pub fn new() -> Self {
        Self(Validator::new(SEED))
    }

    pub fn verdict(&mut self, bytes: &[u8]) -> Result<(), Fault> {
        let shown = bytes.escape_ascii();
        let verdict = match (self.0.check(bytes), reference::parse(bytes)) {
            (Ok(summary), Some(parsed)) => Ok((summary, parsed)),
            (Err(fault), None) => Err(fault),
            (Ok(_), None) => panic!("an invalid message passes: {shown}"),
            (Err(fault), Some(_)) => panic!("a valid message is refused, because {fault}: {shown}"),
        };
        let verdict = verdict.map(|(summary, parsed)| compare(summary, &parsed, bytes));
        for filler in [b'a', 0x80] {
            let followed = self.0.check_in(Followed(bytes, filler), bytes.len(), SEED);
            assert_eq!(followed.is_ok(), verdict.is_ok(), "followed by {filler:#x}: {shown}");
        }
        verdict
    }

    pub fn accepts(&mut self, message: &Message) -> bool {
        self.verdict(&message.bytes()).is_ok()
    }
}

fn compare(summary: &Summary, parsed: &Parsed, bytes: &[u8]) {
    let shown = bytes.escape_ascii();
    let find = |code| parsed.fields.iter().find(|field| field.code == code);
    let number = |code| find(code).map_or(0, |field| field.number);
    assert_eq!((summary.big_endian, summary.kind, summary.flags), (bytes[0] == b'B', bytes[1], bytes[2]));
    assert_eq!(
        [summary.serial, summary.reply_serial, summary.unix_fds].map(|number| number as usize),
        [parsed.serial, number(field::REPLY_SERIAL), number(field::UNIX_FDS)],
        "{shown}"
    );
    assert_eq!(
        (summary.fields_end, summary.body_start, summary.len, summary.has_unknown_fields),
        (parsed.fields_end, parsed.body_start, bytes.len(), parsed.fields.iter().any(|field| field.code > 9)),
        "{shown}"
    );
    for code in field::PATH..=field::UNIX_FDS {
        let expected = find(code).map(|field| (field.value.clone(), field.extent.clone()));
        assert_eq!(
            summary.field(code).map(Span::range).zip(summary.extent(code)),
            expected,
            "{code}: {shown}"
        );
        if let Some((text, _)) = expected
            && ![field::REPLY_SERIAL, field::SIGNATURE, field::UNIX_FDS].contains(&code)
        {
            assert_eq!(summary.hash(code), index::hash(SEED, &bytes[text]), "{code}: {shown}");
        }
    }
    for number in 0..ARGUMENTS + 2 {
        let expected = parsed.arguments.get(number).filter(|(code, _)| number < 64 && b"so".contains(code));
        let found = summary.text_argument(number).map(|(code, text)| (code, text.range()));
        assert_eq!(found.as_ref(), expected, "argument {number}: {shown}");
    }
}

/// Every text of up to `longest` of these bytes.
fn all_texts(alphabet: &[u8], longest: u32) -> impl Iterator<Item = Vec<u8>> {
    let base = alphabet.len();
    (0..=longest).flat_map(move |len| {
        (0..base.pow(len))
            .map(move |number| (0..len).map(|at| alphabet[number / base.pow(at) % base]).collect())
    })
}

#[test]
fn generated_messages_are_valid_and_summarised_as_the_reference_reads_them() {
    let (mut rng, mut judge) = (Rng::with_seed(1), Judge::new());
    for _ in 0..10_000 {
        let message = generate::message(&mut rng);
        assert!(judge.accepts(&message), "{message:?}");
    }
}

#[test]
fn mutated_messages_get_the_references_verdict() {
    let (mut rng, mut judge) = (Rng::with_seed(2), Judge::new());
    let mut verdicts = BTreeSet::new();
    for _ in 0..8_000 {
        let message = generate::message(&mut rng);
        for _ in 0..12 {
            verdicts.insert(judge.verdict(&mutate::mutated(&mut rng, &message)).map_err(|fault| fault as u8));
        }
    }
    let reachable =
        (Fault::ByteOrder as u8..=Fault::BusName as u8).filter(|&fault| fault != Fault::Local as u8);
    assert_eq!(verdicts, reachable.map(Err).chain([Ok(())]).collect(), "the mutations miss a kind of fault");
}

#[test]
fn no_beginning_of_a_message_is_a_message() {
    let (mut rng, mut judge) = (Rng::with_seed(3), Judge::new());
    for bytes in (0..100).map(|_| generate::message(&mut rng).bytes()) {
        assert!((0..bytes.len()).all(|len| judge.verdict(&bytes[..len]).is_err()));
    }
}

#[test]
fn names_have_the_references_syntax_at_every_offset_in_a_word() {
    let middles: Vec<_> = all_texts(b"a0./:-", 4).chain((0..=255).map(|byte| vec![byte, b'a'])).collect();
    for start in ["", "/", ":", "a."] {
        for (len, middle) in (0..18).flat_map(|len| middles.iter().map(move |middle| (len, middle))) {
            let name = &[start.as_bytes(), &b"x".repeat(len), middle].concat();
            let expected = [
                (Syntax::Path, reference::is_path(name)),
                (Syntax::Interface, reference::is_interface(name)),
                (Syntax::ErrorName, reference::is_interface(name)),
                (Syntax::Member, reference::is_member(name)),
                (Syntax::BusName, reference::is_bus_name(name, 2)),
                (Syntax::BusNamespace, reference::is_bus_name(name, 1)),
            ];
            for (syntax, valid) in expected {
                assert_eq!(syntax.accepts(name), valid, "{syntax:?}: {}", name.escape_ascii());
            }
        }
    }
}

#[test]
fn strings_are_utf8_without_nul_at_every_offset_in_a_word() {
    let mut judge = Judge::new();
    let mut check = |before: usize, middle: &[u8], after: usize| {
        let text = [&b"x".repeat(before), middle, &b"x".repeat(after)].concat();
        let valid = str::from_utf8(&text).is_ok() && !text.contains(&0);
        assert_eq!(judge.accepts(&Message::signal().with_body(vec![Value::Text(b's', text)])), valid);
    };
    let edges = b"\0\x7f\x80\x8f\x90\x9f\xa0\xbf\xc1\xc2\xdf\xe0\xed\xef\xf0\xf4\xf5\xf8";
    for (number, middle) in all_texts(edges, 4).enumerate() {
        check(number % 11, &middle, number % 7 / 6);
    }
    for middle in ["", "\0", "é", "€", "\u{10ffff}"].map(str::as_bytes) {
        for (before, after) in (0..72).flat_map(|before| (0..40).map(move |after| (before, after))) {
            check(before, middle, after);
            check(before, &middle[..middle.len().saturating_sub(1)], after);
        }
    }
}

#[test]
fn every_short_signature_gets_the_references_verdict() {
    let mut judge = Judge::new();
    let signatures =
        all_texts(b"a(){}sv", 6).chain((0..=255).flat_map(|code| [vec![code], vec![b'a', code]]));
    let message = |signature| Message::signal().with_body(vec![Value::Text(b'g', signature)]);
    let valid = signatures.filter(|signature| judge.accepts(&message(signature.clone()))).count();
    assert!(valid > 1000, "only {valid} were valid");
}
