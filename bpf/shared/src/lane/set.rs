//! A few lanes, each once and in the order of their arrival. Four go in a word, so that no search needs a loop.

use super::cell::LaneId;
use crate::source::wrap;

/// One in each quarter of a word.
const ONES: u64 = 0x0001_0001_0001_0001;

/// A lane is stored as its number plus one, so that all zeros is the empty set.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct LaneSet<const WORDS: usize> {
    len: usize,
    words: [u64; WORDS],
}

impl<const WORDS: usize> Default for LaneSet<WORDS> {
    #[inline(always)]
    fn default() -> Self {
        Self { len: 0, words: [0; _] }
    }
}

impl<const WORDS: usize> LaneSet<WORDS> {
    pub const CAPACITY: usize = 4 * WORDS;

    #[inline(always)]
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Returns whether the lane is now in the set.
    #[inline(always)]
    pub fn insert(&mut self, lane: LaneId) -> bool {
        let stored = u64::from(lane.0 & LaneId::MASK) + 1;
        let zeros = |word: u64| word.wrapping_sub(ONES) & !word & ONES << 15;
        if self.words.iter().fold(0, |found, word| found | zeros(word ^ (stored * ONES))) != 0 {
            return true;
        }
        if self.len >= Self::CAPACITY {
            return false;
        }
        self.words[wrap::<WORDS>(self.len / 4)] |= stored << (self.len % 4 * 16);
        self.len += 1;
        true
    }

    #[inline(always)]
    pub fn get(&self, position: usize) -> Option<LaneId> {
        let stored = self.words[wrap::<WORDS>(position / 4)] >> (position % 4 * 16);
        if position < self.len { Some(LaneId::unpack(stored.wrapping_sub(1))) } else { None }
    }

    pub fn iter(&self) -> impl Iterator<Item = LaneId> {
        (0..Self::CAPACITY).map_while(|position| self.get(position))
    }
}
