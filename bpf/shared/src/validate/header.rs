//! The validator's stages for the fixed header and the header's fields.

use super::fault::{Fault, require};
use super::summary::{FIELDS, Span};
use super::{Stage, Syntax, Validator};
use crate::frame::{FIXED_LEN, Frame, field, kind};
use crate::source::{Source, wrap};
use crate::word;

/// The depth of a field's variant: it is in a struct, in an array.
pub(super) const FIELD_DEPTH: usize = 2;

/// Client libraries make up messages with these for their own use, so none may come from the bus. libdbus
/// hangs up on any name that so much as begins with one.
const LOCAL_PATH: &str = "/org/freedesktop/DBus/Local";
const LOCAL_INTERFACE: &str = "org.freedesktop.DBus.Local";

impl Validator {
    #[inline(always)]
    pub(super) fn begin(&mut self, message: impl Source, len: usize) -> Result<(), Fault> {
        require(len >= FIXED_LEN, Fault::Length)?;
        let (first, second) = (message.word(0), message.word(8));
        let [order, kind, flags, version, ..] = first.to_le_bytes();
        let frame = Frame::new(order, (first >> 32) as u32, (second >> 32) as u32)?;
        require(frame.len == len, Fault::Length)?;

        let summary = &mut self.summary;
        (summary.big_endian, summary.kind, summary.flags) = (frame.big_endian, kind, flags);
        (summary.fields_end, summary.body_start, summary.len) = (frame.fields_end, frame.body_start, len);
        (summary.reply_serial, summary.unix_fds, summary.has_unknown_fields) = (0, 0, false);
        (summary.present, summary.argument_count) = (0, 0);
        summary.serial = summary.number(second);
        (self.stage, self.in_header, self.depth) = (Stage::Field, true, FIELD_DEPTH);
        (self.at, self.end) = (FIXED_LEN, frame.fields_end);

        require(kind != 0, Fault::Type)?;
        require(version == 1, Fault::Version)?;
        require(self.summary.serial != 0, Fault::Serial)
    }

    #[inline(always)]
    pub(super) fn begin_field(&mut self, message: impl Source) -> Result<(), Fault> {
        self.field = 0;
        if self.at == self.end {
            return self.begin_body(message);
        }
        self.align(message, 8)?;
        let word = message.word(self.at);
        let [code, .., first_of_value, _, _, _] = word.to_le_bytes();
        self.advance(1)?;
        require(code != 0, Fault::FieldCode)?;
        if code > field::UNIX_FDS {
            self.summary.has_unknown_fields = true;
            return self.begin_signature(message, Stage::VariantSignature);
        }

        // The types of the fields from PATH to SIGNATURE, and of UNIX_FDS.
        let types = const { word::spell::<1>("osssussg")[0] };
        let expected =
            if code == field::UNIX_FDS { b'u'.into() } else { types >> ((code - 1) % 8 * 8) & 0xff };
        require(word >> 8 & 0xff_ffff == expected << 8 | 1, Fault::FieldType)?;
        require(!self.summary.has(code), Fault::FieldTwice)?;
        self.summary.present |= 1 << code;
        self.advance(3)?;

        let number = self.summary.number(word >> 32);
        let value = match code {
            field::SIGNATURE => {
                self.begin_signature(message, Stage::Signature)?;
                Span::new(self.at, first_of_value.into())
            }
            field::REPLY_SERIAL | field::UNIX_FDS => self.read_number(code, number)?,
            _ => self.begin_field_name(message, code, number as usize)?,
        };
        self.summary.fields[wrap::<FIELDS>(code.into())] = value;
        Ok(())
    }

    #[inline(always)]
    fn read_number(&mut self, code: u8, number: u32) -> Result<Span, Fault> {
        self.advance(4)?;
        if code == field::UNIX_FDS {
            self.summary.unix_fds = number;
        } else {
            require(number != 0, Fault::Serial)?;
            self.summary.reply_serial = number;
        }
        Ok(Span::new(self.at - 4, 4))
    }

    #[inline(always)]
    fn begin_field_name(&mut self, message: impl Source, code: u8, len: usize) -> Result<Span, Fault> {
        self.advance(4)?;
        let syntax = match code {
            field::PATH => Syntax::Path,
            field::INTERFACE => Syntax::Interface,
            field::MEMBER => Syntax::Member,
            field::ERROR_NAME => Syntax::ErrorName,
            _ => Syntax::BusName,
        };
        self.field = code;
        self.begin_name(message, syntax, len)?;
        Ok(Span::new(self.at, len))
    }

    #[inline(always)]
    fn begin_body(&mut self, message: impl Source) -> Result<(), Fault> {
        self.end = self.summary.len;
        self.align(message, 8)?;
        let required: u64 = match self.summary.kind {
            kind::CALL => 1 << field::PATH | 1 << field::MEMBER,
            kind::RETURN => 1 << field::REPLY_SERIAL,
            kind::ERROR => 1 << field::REPLY_SERIAL | 1 << field::ERROR_NAME,
            kind::SIGNAL => 1 << field::PATH | 1 << field::INTERFACE | 1 << field::MEMBER,
            _ => 0,
        };
        require(self.summary.present & required == required, Fault::FieldMissing)?;
        let local = self.begins(message, field::PATH, LOCAL_PATH.len(), const { word::spell(LOCAL_PATH) })
            || self.begins(
                message,
                field::INTERFACE,
                LOCAL_INTERFACE.len(),
                const { word::spell(LOCAL_INTERFACE) },
            );
        require(!local, Fault::Local)?;

        (self.in_header, self.depth) = (false, 0);
        match self.summary.field(field::SIGNATURE) {
            Some(signature) => {
                (self.stage, self.code_at) = (Stage::Value, signature.start());
                Ok(())
            }
            None => self.end_body(),
        }
    }

    #[inline(always)]
    pub(super) fn end_body(&mut self) -> Result<(), Fault> {
        self.stage = Stage::Valid;
        require(self.at == self.end, Fault::Surplus)
    }

    /// Whether a field begins with this text of 24 to 31 bytes.
    #[inline(always)]
    fn begins(&self, message: impl Source, code: u8, len: usize, [a, b, c, d]: [u64; 4]) -> bool {
        let Some(value) = self.summary.field(code) else { return false };
        let at = value.start();
        value.size() >= len
            && message.word(at + 24) & word::first(len) == d
            && message.word(at + 16) == c
            && message.word(at + 8) == b
            && message.word(at) == a
    }
}
