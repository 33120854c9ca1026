//! The syntax of names and object paths, checked and hashed a word at a time.

use super::fault::{Fault, require};
use crate::source::Words;
use crate::word::{self, FLAGS};

/// The specification's limit on a bus, interface, member or error name.
pub const MAX_NAME: usize = 255;

/// The kinds of name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Syntax {
    Path,
    Interface,
    Member,
    ErrorName,
    BusName,
    /// A bus name, or its first element alone: the value of `arg0namespace`.
    BusNamespace,
}

impl Syntax {
    /// Whether `text` is a name of this kind.
    pub fn accepts(self, text: &[u8]) -> bool {
        let mut scan = NameScan::IDLE;
        let mut at = 0;
        let mut progress = scan.begin(self, text.byte(0), text.len(), 0).map(|()| false);
        while progress == Ok(false) {
            progress = scan.step(text.word(at), text.len() - at);
            at += 8;
        }
        progress.is_ok()
    }

    #[inline(always)]
    fn fault(self) -> Fault {
        match self {
            Self::Path => Fault::Path,
            Self::Interface => Fault::Interface,
            Self::Member => Fault::Member,
            Self::ErrorName => Fault::ErrorName,
            Self::BusName | Self::BusNamespace => Fault::BusName,
        }
    }
}

/// The flag of a word's first byte.
const FIRST: u64 = 0x80;

/// One name's check, under way. The flag words make each step free of branches.
#[derive(Clone, Debug)]
#[repr(C)]
pub(super) struct NameScan {
    pub hash: u64,
    /// [`FIRST`] while the first byte is a `:` or a lone `/`, to which the rules of elements do not apply.
    exempt: u64,
    /// [`FIRST`] if the next word begins an element.
    carry: u64,
    /// Each is all flags or none.
    allow_separator: u64,
    allow_hyphen: u64,
    allow_leading_digit: u64,
    /// Not zero once the name has all the separators that it needs.
    separated: u64,
    separator: u8,
    fault: Fault,
}

impl NameScan {
    pub const IDLE: Self = Self {
        hash: 0,
        exempt: 0,
        carry: 0,
        allow_separator: 0,
        allow_hyphen: 0,
        allow_leading_digit: 0,
        separated: 0,
        separator: 0,
        fault: Fault::Path,
    };

    #[inline(always)]
    pub fn begin(&mut self, syntax: Syntax, first: u8, len: usize, seed: u64) -> Result<(), Fault> {
        *self = Self {
            hash: seed,
            carry: FIRST,
            allow_separator: FLAGS,
            separator: b'.',
            fault: syntax.fault(),
            ..Self::IDLE
        };
        match syntax {
            Syntax::Path => {
                (self.separator, self.carry, self.allow_leading_digit) = (b'/', 0, FLAGS);
                self.exempt = if len == 1 { FIRST } else { 0 };
                return require(len > 0 && first == b'/', Fault::Path);
            }
            Syntax::Interface | Syntax::ErrorName => {}
            Syntax::Member => (self.allow_separator, self.separated) = (0, 1),
            Syntax::BusName | Syntax::BusNamespace => {
                self.allow_hyphen = FLAGS;
                self.separated = u64::from(syntax == Syntax::BusNamespace);
                // Like dbus-daemon, take a unique name of any number of elements: nobody will have it.
                if len > 0 && first == b':' {
                    (self.exempt, self.carry, self.allow_leading_digit, self.separated) =
                        (FIRST, 0, FLAGS, 1);
                }
            }
        }
        require(len <= MAX_NAME, self.fault)
    }

    /// Takes the next word, with `left` bytes to go before the NUL. Returns whether that was the last.
    #[inline(always)]
    pub fn step(&mut self, word: u64, left: usize) -> Result<bool, Fault> {
        let last = left < 8;
        let (inside, end) = if last { (word::first(left), FIRST << (left % 8 * 8)) } else { (u64::MAX, 0) };
        let text = word & inside;
        let checked = inside & FLAGS & !self.exempt;

        let letters = word::between(text | (word::ONES * 0x20), b'a', b'z') | word::equal(text, b'_');
        let digits = word::between(text, b'0', b'9');
        let hyphens = word::equal(text, b'-') & self.allow_hyphen;
        let separators = word::equal(text, self.separator) & self.allow_separator & checked;
        let leading = separators << 8 | self.carry;
        let foreign = checked & !(letters | digits | hyphens | separators);
        let misplaced = leading & (separators | end | digits & !self.allow_leading_digit);

        self.hash = word::fold(self.hash, text);
        self.separated |= separators | self.exempt;
        self.carry = separators >> 56;
        self.exempt = 0;
        require(foreign | misplaced == 0, self.fault)?;
        if last {
            require(word >> (left % 8 * 8) & 0xff == 0, Fault::Terminator)?;
            require(self.separated != 0, self.fault)?;
        }
        Ok(last)
    }
}
