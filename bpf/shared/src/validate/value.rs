//! The validator's stages for values and their containers. They run only on signatures that have been checked.

use super::fault::{Fault, require};
use super::header::FIELD_DEPTH;
use super::signature::{alignment, is_basic, is_plain};
use super::summary::{ARGUMENTS, Span};
use super::{Stage, Syntax, Validator};
use crate::frame::MAX_ARRAY;
use crate::source::{Source, wrap};

/// The specification's limit on nested containers, variants included.
pub(super) const MAX_DEPTH: usize = 64;

/// Stands in an open container for the end of an array, which is never so small.
const STRUCT: u32 = 0;
const VARIANT: u32 = 1;

/// An open array, struct, dictionary entry or variant.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub(super) struct Container {
    /// Where an array ends, or [`STRUCT`] or [`VARIANT`].
    end: u32,
    /// The type code of an array's elements, or the one after a variant.
    code_at: u32,
}

impl Container {
    pub const NONE: Self = Self { end: STRUCT, code_at: 0 };
}

impl Validator {
    #[inline(always)]
    pub(super) fn begin_value(&mut self, message: impl Source) -> Result<(), Fault> {
        let [code, next_code, ..] = message.word(self.code_at).to_le_bytes();
        self.code_at += 1;
        self.stage = Stage::Close;
        if code == 0 {
            return self.end_body();
        }
        if code == b')' || code == b'}' {
            self.depth -= 1;
            return Ok(());
        }

        let size = alignment(code);
        self.align(message, size)?;
        let word = message.word(self.at);
        let number = self.summary.number(word) as usize;
        if self.depth == 0 {
            self.note_argument(code, Span::new(self.at + 4, number));
        }
        match code {
            b'(' | b'{' => self.enter(STRUCT),
            b'g' => self.begin_signature(message, Stage::Signature),
            b'v' => self.begin_variant(message, word),
            _ => {
                self.advance(size)?;
                match code {
                    b's' => self.begin_text(Stage::Text, number),
                    b'o' => self.begin_name(message, Syntax::Path, number),
                    b'a' => self.begin_array(message, next_code, number),
                    b'b' => require(number <= 1, Fault::Boolean),
                    _ => Ok(()),
                }
            }
        }
    }

    #[inline(always)]
    fn note_argument(&mut self, code: u8, text: Span) {
        let summary = &mut self.summary;
        if summary.argument_count < ARGUMENTS {
            let number = wrap::<ARGUMENTS>(summary.argument_count);
            (summary.argument_types[number], summary.arguments[number]) = (code, text);
            summary.argument_count += 1;
        }
    }

    #[inline(always)]
    fn begin_variant(&mut self, message: impl Source, word: u64) -> Result<(), Fault> {
        // Most variants hold one basic type, whose signature needs no steps of its own.
        if word & 0xff_00ff == 1 && is_basic(word.to_le_bytes()[1]) {
            self.text_start = self.at + 1;
            self.advance(3)?;
            return self.enter_variant();
        }
        self.begin_signature(message, Stage::VariantSignature)
    }

    /// Goes on with the signature that was just read.
    #[inline(always)]
    pub(super) fn enter_variant(&mut self) -> Result<(), Fault> {
        self.enter(VARIANT)?;
        self.code_at = self.text_start;
        Ok(())
    }

    #[inline(always)]
    #[expect(clippy::cast_possible_truncation, reason = "a message has at most 128 MiB")]
    fn begin_array(&mut self, message: impl Source, element: u8, len: usize) -> Result<(), Fault> {
        require(len as u64 <= MAX_ARRAY, Fault::ArrayTooLong)?;
        // An array counts also if its elements need no steps, so that it is never entered.
        require(self.depth < MAX_DEPTH, Fault::Depth)?;
        let size = alignment(element);
        self.align(message, size)?;
        require(len <= self.end - self.at, Fault::Truncated)?;
        if is_plain(element) {
            self.at += len;
            self.code_at += 1;
            require(len & (size - 1) == 0, Fault::ArrayLength)
        } else if len == 0 {
            (self.stage, self.unclosed) = (Stage::Skip, 0);
            Ok(())
        } else {
            self.enter((self.at + len) as u32)
        }
    }

    #[inline(always)]
    #[expect(clippy::cast_possible_truncation, reason = "a message has at most 128 MiB")]
    fn enter(&mut self, end: u32) -> Result<(), Fault> {
        require(self.depth < MAX_DEPTH, Fault::Depth)?;
        self.containers[wrap::<MAX_DEPTH>(self.depth)] = Container { end, code_at: self.code_at as u32 };
        self.depth += 1;
        self.stage = Stage::Value;
        Ok(())
    }

    #[inline(always)]
    pub(super) fn skip_type_code(&mut self, message: impl Source) {
        let code = message.byte(self.code_at);
        self.code_at += 1;
        match code {
            b'(' | b'{' => self.unclosed += 1,
            b')' | b'}' => self.unclosed -= 1,
            _ => {}
        }
        if self.unclosed == 0 && code != b'a' {
            self.stage = Stage::Close;
        }
    }

    #[inline(always)]
    pub(super) fn close_value(&mut self) -> Result<(), Fault> {
        if self.in_header && self.depth == FIELD_DEPTH {
            self.stage = Stage::Field;
            return Ok(());
        }
        if self.depth == 0 {
            self.stage = Stage::Value;
            return Ok(());
        }
        let container = self.containers[wrap::<MAX_DEPTH>(self.depth - 1)];
        match container.end {
            STRUCT => self.stage = Stage::Value,
            VARIANT => (self.depth, self.code_at) = (self.depth - 1, container.code_at as usize),
            end if self.at < end as usize => {
                (self.stage, self.code_at) = (Stage::Value, container.code_at as usize)
            }
            end => {
                require(self.at == end as usize, Fault::ArrayLength)?;
                self.depth -= 1;
            }
        }
        Ok(())
    }
}
