//! What a match rule asks of a message's text, in one form for the daemon and the kernel.
//!
//! A rule's type, sender and destination are settled when it is indexed; the rest are [`Condition`]s. Encoded,
//! each is a word (test, subject, length) and its text, zero-padded to whole words. A zero word ends the rule.

use crate::frame::field;
use crate::source::{Source, Words};
use crate::validate::{Span, Summary};
use crate::word;

/// One key of a match rule, with its value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Condition<'a> {
    Interface(&'a str),
    Member(&'a str),
    Path(&'a str),
    PathNamespace(&'a str),
    /// `argN`, for N below 64.
    Argument(u8, &'a str),
    /// `argNpath`, for N below 64.
    ArgumentPath(u8, &'a str),
    /// `arg0namespace`.
    Namespace(&'a str),
}

/// How the message's text must relate to the rule's.
mod test {
    pub const END: u8 = 0;
    pub const FIELD_IS: u8 = 1;
    /// Equal, or longer and continuing with `/`.
    pub const FIELD_UNDER: u8 = 2;
    pub const STRING_IS: u8 = 3;
    /// Equal, or longer and continuing with `.`.
    pub const STRING_UNDER: u8 = 4;
    /// Equal, or shorter and ending in `/`.
    pub const PATH_ABOVE: u8 = 5;
    /// As `PATH_ABOVE`, or longer: the rule's text ends in `/`.
    pub const PATH_AROUND: u8 = 6;
}

impl Condition<'_> {
    /// Appends this condition to an encoded rule.
    pub fn encode(self, rule: &mut impl Extend<u8>) {
        let (test, subject, text) = match self {
            Self::Interface(text) => (test::FIELD_IS, field::INTERFACE, text),
            Self::Member(text) => (test::FIELD_IS, field::MEMBER, text),
            Self::Path(text) => (test::FIELD_IS, field::PATH, text),
            // Every path continues the empty text with a slash.
            Self::PathNamespace("/") => (test::FIELD_UNDER, field::PATH, ""),
            Self::PathNamespace(text) => (test::FIELD_UNDER, field::PATH, text),
            Self::Argument(number, text) => (test::STRING_IS, number, text),
            Self::ArgumentPath(number, text) if text.ends_with('/') => (test::PATH_AROUND, number, text),
            Self::ArgumentPath(number, text) => (test::PATH_ABOVE, number, text),
            Self::Namespace(text) => (test::STRING_UNDER, 0, text),
        };
        rule.extend((u64::from(test) | u64::from(subject) << 8 | (text.len() as u64) << 32).to_le_bytes());
        rule.extend(text.bytes());
        rule.extend(core::iter::repeat_n(0, text.len().wrapping_neg() % 8));
    }
}

impl<'a> Condition<'a> {
    /// The first condition of an encoded rule, and what follows it.
    pub fn decode(rule: &'a [u8]) -> Option<(Self, &'a [u8])> {
        let (&[test, subject, _, _, len @ ..], rest) = rule.split_first_chunk::<8>()?;
        let len = u32::from_le_bytes(len) as usize;
        let text = str::from_utf8(rest.get(..len)?).ok()?;
        let condition = match (test, subject) {
            (test::FIELD_IS, field::INTERFACE) => Self::Interface(text),
            (test::FIELD_IS, field::MEMBER) => Self::Member(text),
            (test::FIELD_IS, _) => Self::Path(text),
            (test::FIELD_UNDER, _) => Self::PathNamespace(if text.is_empty() { "/" } else { text }),
            (test::STRING_IS, _) => Self::Argument(subject, text),
            (test::PATH_ABOVE | test::PATH_AROUND, _) => Self::ArgumentPath(subject, text),
            (test::STRING_UNDER, _) => Self::Namespace(text),
            _ => return None,
        };
        Some((condition, rest.get(len.next_multiple_of(8)..)?))
    }
}

/// Compares a message's text with other text. All zeros is a valid state.
#[derive(Clone, Debug, Default)]
#[repr(C)]
pub struct Matcher {
    /// What is left of the comparison under way.
    message_at: usize,
    text_at: usize,
    left: usize,
    next_condition: usize,
    matched: bool,
}

impl Matcher {
    /// Whether the message meets all the conditions of an encoded rule, which is shorter than any budget.
    #[inline(always)]
    pub fn matches(&mut self, rule: impl Words, message: impl Source, summary: &Summary) -> bool {
        (self.left, self.next_condition, self.matched) = (0, 0, false);
        message.repeat(self, move |matcher| {
            (matcher.left > 0 || matcher.begin_condition(rule, message, summary))
                && matcher.compare(rule, message)
        });
        self.matched
    }

    /// Whether this part of the message is the first `len` bytes of `text`.
    #[inline(always)]
    pub fn equals(&mut self, text: impl Words, len: usize, message: impl Source, part: Span) -> bool {
        if part.size() != len {
            return false;
        }
        (self.message_at, self.text_at, self.left, self.matched) = (part.start(), 0, len, false);
        message.repeat(self, move |matcher| {
            let same = matcher.compare(text, message);
            matcher.matched = same && matcher.left == 0;
            same && matcher.left > 0
        });
        self.matched
    }

    /// Sets up the next condition's comparison. Returns false if the outcome is known.
    #[inline(always)]
    fn begin_condition(&mut self, rule: impl Words, message: impl Source, summary: &Summary) -> bool {
        let head = rule.word(self.next_condition);
        let ([test, subject, ..], len) = (head.to_le_bytes(), (head >> 32) as usize);
        self.text_at = self.next_condition + 8;
        self.next_condition = self.text_at + ((len + 7) & !7);

        let found = match test {
            test::END => {
                self.matched = true;
                None
            }
            test::FIELD_IS | test::FIELD_UNDER => summary.field(subject),
            _ => match summary.text_argument(subject.into()) {
                Some((code, text)) if code == b's' || test >= test::PATH_ABOVE => Some(text),
                _ => None,
            },
        };
        let Some(found) = found else { return false };
        (self.message_at, self.left) = (found.start(), found.size().min(len));
        if found.size() < len {
            return test >= test::PATH_ABOVE
                && found.size() > 0
                && message.byte(found.range().end - 1) == b'/';
        }
        let next = message.byte(found.start() + len);
        found.size() == len
            || test == test::PATH_AROUND
            || (test == test::FIELD_UNDER && next == b'/')
            || (test == test::STRING_UNDER && next == b'.')
    }

    /// Compares up to one word.
    #[inline(always)]
    fn compare(&mut self, text: impl Words, message: impl Source) -> bool {
        let inside = if self.left < 8 { word::first(self.left) } else { u64::MAX };
        let difference = (message.word(self.message_at) ^ text.word(self.text_at)) & inside;
        self.message_at += 8;
        self.text_at += 8;
        self.left -= self.left.min(8);
        difference == 0
    }
}
