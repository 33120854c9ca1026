//! Tests on eight bytes at once. A *flag word* has the top bit of each byte set where the test holds.

pub const ONES: u64 = 0x0101_0101_0101_0101;
pub const FLAGS: u64 = 0x8080_8080_8080_8080;

/// Selects the first `count` bytes, for a count below eight.
#[inline(always)]
pub fn first(count: usize) -> u64 {
    (1 << (count % 8 * 8)) - 1
}

/// Flags the bytes from `low` to `high`, which are ASCII.
#[inline(always)]
pub fn between(word: u64, low: u8, high: u8) -> u64 {
    let ascii = word & !FLAGS;
    let from_low = ascii.wrapping_add(ONES.wrapping_mul(0x80 - u64::from(low)));
    let past_high = ascii.wrapping_add(ONES.wrapping_mul(0x7f - u64::from(high)));
    from_low & !past_high & !word & FLAGS
}

/// Flags the bytes that equal an ASCII character.
#[inline(always)]
pub fn equal(word: u64, byte: u8) -> u64 {
    between(word, byte, byte)
}

/// Flags the first byte that is NUL or not ASCII, and perhaps later ones.
#[inline(always)]
pub fn special(word: u64) -> u64 {
    (word | word.wrapping_sub(ONES)) & FLAGS
}

/// The position of the first flagged byte, of which there is one. BPF cannot count trailing zeros.
#[inline(always)]
pub fn position(flags: u64) -> usize {
    let lowest = (flags & flags.wrapping_neg()) >> 7;
    usize::from(lowest.wrapping_mul(0x0001_0203_0405_0607).to_le_bytes()[7])
}

/// Adds a word to a hash.
#[inline(always)]
pub fn fold(hash: u64, word: u64) -> u64 {
    let mixed = (hash ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    mixed ^ mixed >> 29
}

/// Cuts text of fewer than `8 * N` bytes into words, for comparison with a message.
pub const fn spell<const N: usize>(text: &str) -> [u64; N] {
    let mut words = [0; N];
    let mut at = 0;
    while at < text.len() {
        words[at / 8] |= (text.as_bytes()[at] as u64) << (at % 8 * 8);
        at += 1;
    }
    words
}
