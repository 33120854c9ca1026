//! Validation of a whole message, header and body, as a machine of bounded steps.
//!
//! A message that passes is one that the specification allows, so no client library can choke on it. Every
//! signature lies in the message itself, so the machine's state holds only offsets. `at <= end` between steps.

mod fault;
mod header;
mod name;
mod signature;
mod summary;
mod text;
mod value;

pub use fault::Fault;
pub use name::{MAX_NAME, Syntax};
pub use summary::{ARGUMENTS, Span, Summary};

use crate::source::Source;
use crate::word;
use fault::require;
use name::NameScan;
use signature::SignatureScan;
use value::{Container, MAX_DEPTH};

/// What the machine does next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
enum Stage {
    Invalid,
    Valid,
    /// Begin a header field, or the body.
    Field,
    /// Begin the value whose type is at `code_at`.
    Value,
    Name,
    Text,
    Signature,
    VariantSignature,
    /// Pass over the type of an empty array's elements.
    Skip,
    /// A value is complete: see what its container wants.
    Close,
}

/// Validates messages, one after another. All zeros is a valid state.
#[derive(Clone, Debug)]
#[repr(C)]
pub struct Validator {
    stage: Stage,
    fault: Fault,
    in_header: bool,
    /// The code of the header field that the current name belongs to, or 0.
    field: u8,
    at: usize,
    /// The end of the header's fields, or of the body.
    end: usize,
    /// The next type code.
    code_at: usize,
    /// Where the current string or signature begins, and where its NUL belongs.
    text_start: usize,
    text_end: usize,
    /// The brackets that [`Stage::Skip`] has yet to see closed.
    unclosed: usize,
    depth: usize,
    name: NameScan,
    summary: Summary,
    signature: SignatureScan,
    containers: [Container; MAX_DEPTH],
}

impl Validator {
    /// `seed` begins the hashes of the header's names.
    pub const fn new(seed: u64) -> Self {
        Self {
            stage: Stage::Invalid,
            fault: Fault::Budget,
            in_header: false,
            field: 0,
            at: 0,
            end: 0,
            code_at: 0,
            text_start: 0,
            text_end: 0,
            unclosed: 0,
            depth: 0,
            name: NameScan::IDLE,
            summary: Summary { seed, ..Summary::EMPTY },
            signature: SignatureScan::IDLE,
            containers: [Container::NONE; MAX_DEPTH],
        }
    }

    /// Validates exactly one message.
    pub fn check(&mut self, message: &[u8]) -> Result<&Summary, Fault> {
        self.check_in(message, message.len(), self.summary.seed)
    }

    /// Validates the first `len` bytes of `message` as exactly one message.
    #[inline(always)]
    pub fn check_in(&mut self, message: impl Source, len: usize, seed: u64) -> Result<&Summary, Fault> {
        self.summary.seed = seed;
        self.begin(message, len)?;
        self.fault = Fault::Budget;
        message.repeat(self, move |machine| match machine.step(message) {
            Ok(()) => machine.stage != Stage::Valid,
            Err(fault) => {
                (machine.stage, machine.fault) = (Stage::Invalid, fault);
                false
            }
        });
        if self.stage == Stage::Valid { Ok(&self.summary) } else { Err(self.fault) }
    }

    /// Runs as many stages as follow one another without a loop, since each step costs the kernel a call.
    #[inline(always)]
    fn step(&mut self, message: impl Source) -> Result<(), Fault> {
        match self.stage {
            Stage::Field => self.begin_field(message)?,
            Stage::Value => self.begin_value(message)?,
            _ => {}
        }
        match self.stage {
            Stage::Name => self.continue_name(message)?,
            Stage::Text => {
                let ended = text::step(message, &mut self.at, self.text_end)?;
                self.stage = if ended { Stage::Close } else { Stage::Text };
            }
            Stage::Signature | Stage::VariantSignature => self.continue_signature(message)?,
            Stage::Skip => self.skip_type_code(message),
            _ => {}
        }
        if self.stage == Stage::Close {
            self.close_value()?;
        }
        Ok(())
    }

    /// Passes over zero padding up to a multiple of `alignment`.
    #[inline(always)]
    fn align(&mut self, message: impl Source, alignment: usize) -> Result<(), Fault> {
        let padding = self.at.wrapping_neg() & (alignment - 1);
        let bytes = message.word(self.at) & word::first(padding);
        self.advance(padding)?;
        require(bytes == 0, Fault::Padding)
    }

    #[inline(always)]
    fn advance(&mut self, count: usize) -> Result<(), Fault> {
        require(count <= self.end - self.at, Fault::Truncated)?;
        self.at += count;
        Ok(())
    }

    /// Begins `len` bytes of text, which a NUL must follow.
    #[inline(always)]
    fn begin_text(&mut self, stage: Stage, len: usize) -> Result<(), Fault> {
        require(len < self.end - self.at, Fault::Truncated)?;
        (self.stage, self.text_start, self.text_end) = (stage, self.at, self.at + len);
        Ok(())
    }

    #[inline(always)]
    fn begin_name(&mut self, message: impl Source, syntax: Syntax, len: usize) -> Result<(), Fault> {
        self.begin_text(Stage::Name, len)?;
        self.name.begin(syntax, message.byte(self.at), len, self.summary.seed)
    }

    #[inline(always)]
    fn continue_name(&mut self, message: impl Source) -> Result<(), Fault> {
        if self.name.step(message.word(self.at), self.text_end - self.at)? {
            self.summary.hashes[crate::source::wrap::<{ summary::FIELDS }>(self.field.into())] =
                self.name.hash;
            (self.at, self.stage) = (self.text_end + 1, Stage::Close);
        } else {
            self.at += 8;
        }
        Ok(())
    }

    /// Begins a signature at its length byte.
    #[inline(always)]
    fn begin_signature(&mut self, message: impl Source, stage: Stage) -> Result<(), Fault> {
        let len = message.byte(self.at);
        self.advance(1)?;
        self.signature.begin();
        self.begin_text(stage, len.into())
    }

    #[inline(always)]
    fn continue_signature(&mut self, message: impl Source) -> Result<(), Fault> {
        if self.at < self.text_end {
            self.signature.step(message.byte(self.at))?;
            self.at += 1;
        }
        if self.at < self.text_end {
            return Ok(());
        }
        require(message.byte(self.at) == 0, Fault::Terminator)?;
        self.signature.end()?;
        self.at += 1;
        if self.stage == Stage::Signature {
            self.stage = Stage::Close;
            return Ok(());
        }
        require(self.signature.types == 1, Fault::VariantSignature)?;
        self.enter_variant()
    }
}
