//! UTF-8 without NUL, checked a run of ASCII or one character at a time.

use super::fault::{Fault, require};
use crate::source::Words;
use crate::word;

/// Checks some of the string that continues at `*at` and has its NUL at `end`. Returns whether it passed the NUL.
#[inline(always)]
pub(super) fn step(message: impl Words, at: &mut usize, end: usize) -> Result<bool, Fault> {
    let mut here = *at;
    let mut special = word::special(message.word(here));
    if special == 0 && here + 32 <= end {
        let further = word::special(message.word(here + 8))
            | word::special(message.word(here + 16))
            | word::special(message.word(here + 24));
        *at = here + if further == 0 { 32 } else { 8 };
        return Ok(false);
    }
    if special == 0 && here + 8 <= end {
        here += 8;
        special = word::special(message.word(here));
    }
    here += if special == 0 { 8 } else { word::position(special) };
    require(here <= end, Fault::Terminator)?;
    *at = here;
    if special == 0 {
        return Ok(false);
    }

    let word = message.word(here);
    if here == end {
        *at = end + 1;
        return require(word & 0xff == 0, Fault::Terminator).map(|()| true);
    }
    *at = here + character(word)?;
    require(*at <= end, Fault::Text).map(|()| false)
}

/// The length of the multi-byte character that `word` begins with. Overlong forms, surrogates and anything
/// above U+10FFFF are refused.
#[inline(always)]
fn character(word: u64) -> Result<usize, Fault> {
    let two = (word & 0x1f) << 6 | word >> 8 & 0x3f;
    if word & 0xc0e0 == 0x80c0 {
        return require(two >= 0x80, Fault::Text).map(|()| 2);
    }
    let three = two << 6 | word >> 16 & 0x3f;
    if word & 0xc0_c0f0 == 0x80_80e0 {
        return require(three >= 0x800 && three & 0xf800 != 0xd800, Fault::Text).map(|()| 3);
    }
    let four = (three << 6 | word >> 24 & 0x3f) & 0x1f_ffff;
    require(word & 0xc0c0_c0f8 == 0x8080_80f0 && (0x1_0000..=0x10_ffff).contains(&four), Fault::Text)
        .map(|()| 4)
}
