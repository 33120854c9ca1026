//! Type codes, and the syntax of signatures, checked one code at a time.

use super::fault::{Fault, require};
use crate::source::wrap;

/// The specification's limit on nested arrays, and on nested structs.
const MAX_NESTING: u8 = 32;

/// A set of lower-case letters. A table would cost the kernel a map, and a `match` a tree of branches.
const fn letters(mut codes: &[u8]) -> u32 {
    let mut set = 0;
    while let [code, rest @ ..] = codes {
        set |= 1 << (*code % 32);
        codes = rest;
    }
    set
}

#[inline(always)]
fn among(set: u32, code: u8) -> bool {
    code & 0xe0 == 0x60 && set >> (code % 32) & 1 != 0
}

#[inline(always)]
pub(super) fn is_basic(code: u8) -> bool {
    among(const { letters(b"ybnqiuxtdhsog") }, code)
}

/// Whether any bytes of the type's size, which is its alignment, are a value of it.
#[inline(always)]
pub(super) fn is_plain(code: u8) -> bool {
    among(const { letters(b"ynqiuxtdh") }, code)
}

/// The alignment of the type that a valid signature has at this code.
#[inline(always)]
pub(super) fn alignment(code: u8) -> usize {
    let bit = |set: u32| (set >> (code % 32) & 1) as usize;
    if code == b'(' {
        return 8;
    }
    1 + bit(const { letters(b"nq") })
        + 3 * bit(const { letters(b"biuhsoa") })
        + 7 * bit(const { letters(b"xtd{") })
}

/// What the innermost open container expects.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
enum Expect {
    /// Outside any container.
    Anything,
    FirstMember,
    MemberOrEnd,
    Key,
    Value,
    EntryEnd,
}

/// An open container's surroundings.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
struct Outer {
    expect: Expect,
    prefix: u8,
}

/// One signature's check, under way.
#[derive(Clone, Debug)]
#[repr(C)]
pub(super) struct SignatureScan {
    /// The complete types seen outside any container.
    pub types: usize,
    depth: usize,
    expect: Expect,
    /// The `a` codes right before the type that begins next.
    prefix: u8,
    arrays: u8,
    structs: u8,
    /// Each dictionary entry is in an array, so 32 of them and 32 structs fill this.
    open: [Outer; 64],
}

impl SignatureScan {
    pub const IDLE: Self = Self {
        types: 0,
        depth: 0,
        expect: Expect::Anything,
        prefix: 0,
        arrays: 0,
        structs: 0,
        open: [Outer { expect: Expect::Anything, prefix: 0 }; 64],
    };

    #[inline(always)]
    pub fn begin(&mut self) {
        (self.types, self.depth, self.expect) = (0, 0, Expect::Anything);
        (self.prefix, self.arrays, self.structs) = (0, 0, 0);
    }

    #[inline(always)]
    pub fn step(&mut self, code: u8) -> Result<(), Fault> {
        let basic = is_basic(code);
        require(basic || self.expect != Expect::Key, Fault::Signature)?;
        require((code == b'}') == (self.expect == Expect::EntryEnd), Fault::Signature)?;
        match code {
            b'a' => {
                self.prefix += 1;
                self.arrays += 1;
                return require(self.arrays <= MAX_NESTING, Fault::Depth);
            }
            b'(' => {
                self.structs += 1;
                self.enter(Expect::FirstMember);
                return require(self.structs <= MAX_NESTING, Fault::Depth);
            }
            b'{' => {
                require(self.prefix > 0, Fault::Signature)?;
                self.enter(Expect::Key);
                return Ok(());
            }
            b')' => {
                require(self.expect == Expect::MemberOrEnd && self.prefix == 0, Fault::Signature)?;
                self.structs -= 1;
                self.leave();
            }
            b'}' => self.leave(),
            _ => require(basic || code == b'v', Fault::Signature)?,
        }
        self.complete_type();
        Ok(())
    }

    /// Checks that the signature may end here.
    #[inline(always)]
    pub fn end(&self) -> Result<(), Fault> {
        require(self.depth == 0 && self.prefix == 0, Fault::Signature)
    }

    #[inline(always)]
    fn enter(&mut self, expect: Expect) {
        self.open[wrap::<64>(self.depth)] = Outer { expect: self.expect, prefix: self.prefix };
        self.depth += 1;
        (self.expect, self.prefix) = (expect, 0);
    }

    #[inline(always)]
    fn leave(&mut self) {
        self.depth -= 1;
        Outer { expect: self.expect, prefix: self.prefix } = self.open[wrap::<64>(self.depth)];
    }

    #[inline(always)]
    fn complete_type(&mut self) {
        self.arrays -= self.prefix;
        self.prefix = 0;
        match self.expect {
            Expect::Anything => self.types += 1,
            Expect::FirstMember | Expect::MemberOrEnd => self.expect = Expect::MemberOrEnd,
            Expect::Key => self.expect = Expect::Value,
            Expect::Value | Expect::EntryEnd => self.expect = Expect::EntryEnd,
        }
    }
}
