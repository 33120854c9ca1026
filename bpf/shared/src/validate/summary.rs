//! What validation learns about a message: all that routing needs, so that nothing is parsed twice.

use crate::frame::field;
use crate::source::wrap;
use core::ops::Range;

/// How many of the body's first arguments a match rule can name.
pub const ARGUMENTS: usize = 64;

/// Room for the known header fields, by code.
pub(super) const FIELDS: usize = 16;

/// Where a value lies in its message. For text, that excludes the length and the NUL.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Span {
    start: u32,
    len: u32,
}

impl Span {
    #[inline(always)]
    #[expect(clippy::cast_possible_truncation, reason = "a message has at most 128 MiB")]
    pub(crate) fn new(start: usize, len: usize) -> Self {
        Self { start: start as u32, len: len as u32 }
    }

    #[inline(always)]
    pub fn start(self) -> usize {
        self.start as usize
    }

    #[inline(always)]
    pub fn size(self) -> usize {
        self.len as usize
    }

    #[inline(always)]
    pub fn range(self) -> Range<usize> {
        self.start()..self.start() + self.size()
    }
}

/// The parts of a valid message.
#[derive(Clone, Debug)]
#[repr(C)]
pub struct Summary {
    pub big_endian: bool,
    /// The message type: one of [`crate::frame::kind`], or an unknown one.
    pub kind: u8,
    pub flags: u8,
    pub has_unknown_fields: bool,
    pub serial: u32,
    /// 0 if the field is absent.
    pub reply_serial: u32,
    /// 0 if the field is absent.
    pub unix_fds: u32,
    /// Where the header's fields end, before their padding.
    pub fields_end: usize,
    pub body_start: usize,
    pub len: usize,
    /// What the hashes began with.
    pub(crate) seed: u64,
    /// One bit for each field code. Entries of absent fields are left over from earlier messages.
    pub(super) present: u64,
    pub(super) fields: [Span; FIELDS],
    pub(super) hashes: [u64; FIELDS],
    pub(super) argument_count: usize,
    pub(super) argument_types: [u8; ARGUMENTS],
    pub(super) arguments: [Span; ARGUMENTS],
}

impl Summary {
    pub(super) const EMPTY: Self = Self {
        big_endian: false,
        kind: 0,
        flags: 0,
        has_unknown_fields: false,
        serial: 0,
        reply_serial: 0,
        unix_fds: 0,
        fields_end: 0,
        body_start: 0,
        len: 0,
        seed: 0,
        present: 0,
        fields: [Span { start: 0, len: 0 }; FIELDS],
        hashes: [0; FIELDS],
        argument_count: 0,
        argument_types: [0; ARGUMENTS],
        arguments: [Span { start: 0, len: 0 }; ARGUMENTS],
    };

    #[inline(always)]
    pub fn has(&self, code: u8) -> bool {
        self.present >> (code % 64) & 1 != 0
    }

    /// The value of a known header field.
    #[inline(always)]
    pub fn field(&self, code: u8) -> Option<Span> {
        if self.has(code) { Some(self.fields[wrap::<FIELDS>(code.into())]) } else { None }
    }

    /// The whole of a known header field, from its code to its last byte. It starts at a multiple of eight.
    pub fn extent(&self, code: u8) -> Option<Range<usize>> {
        let (before, after) = match code {
            field::REPLY_SERIAL | field::UNIX_FDS => (4, 0),
            field::SIGNATURE => (5, 1),
            _ => (8, 1),
        };
        self.field(code).map(Span::range).map(|value| value.start - before..value.end + after)
    }

    /// The [`crate::index::hash`] of a field that holds a name or a path, if the message has it.
    #[inline(always)]
    pub fn hash(&self, code: u8) -> u64 {
        self.hashes[wrap::<FIELDS>(code.into())]
    }

    /// The type code and the text of one of the first arguments, if it is a string or an object path.
    #[inline(always)]
    pub fn text_argument(&self, number: usize) -> Option<(u8, Span)> {
        if number >= self.argument_count {
            return None;
        }
        let code = self.argument_types[wrap::<ARGUMENTS>(number)];
        if code == b's' || code == b'o' {
            Some((code, self.arguments[wrap::<ARGUMENTS>(number)]))
        } else {
            None
        }
    }

    /// A 32-bit number from the low half of a word, in the message's byte order.
    #[inline(always)]
    #[expect(clippy::cast_possible_truncation, reason = "the low half is meant")]
    pub(super) fn number(&self, word: u64) -> u32 {
        if self.big_endian { (word as u32).swap_bytes() } else { word as u32 }
    }
}
