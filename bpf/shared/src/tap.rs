//! A tap: a ring of records that the router and the daemon fill, and one reader drains.
//!
//! A writer reserves its record by moving `head`, fills it, and stores its first word last. The reader zeroes what
//! it has read before it moves `tail`, so a first word that is not zero begins a whole record. A writer that finds no
//! room counts a loss. The reader can write to all of this memory, so no writer relies on any of it.
//!
//! A record is three words, the unique name of each recipient, and the beginning of the message:
//!
//! | Word | Low half | High half |
//! |---|---|---|
//! | 0 | The bytes kept of the message | The number of recipients, and [`INLINE`] |
//! | 1 | The message's length | |
//! | 2 | Nanoseconds on `CLOCK_MONOTONIC` | |

use crate::lane::{Atomic, LaneId, NAME_WORDS, Recipients, Word};
use crate::rule::Matcher;
use crate::source::{Source, Words, wrap};
use crate::validate::Summary;
use crate::wire::MAX_WRITE;

/// The version of this layout, which a reader must check.
pub const VERSION: u64 = 1;

/// How many taps a bus can have at once.
pub const TAPS: usize = 4;

/// A ring's words: 4 MiB.
pub const CAPACITY: usize = 1 << 19;

/// The bounds on what a tap keeps of each message.
pub const KEPT: core::ops::RangeInclusive<usize> = 16..=1 << 20;

/// The most rules that the kernel filters a tap by.
pub const MAX_RULES: usize = 32;

pub const HEAD_WORDS: usize = 3;

/// In a record's first word: the router carried the message. Such a record never wraps, but runs on past the ring's end.
pub const INLINE: u64 = 1 << 63;

/// In the last word of a recipient's name, where its NUL is at the latest: nothing else was waiting for it.
pub const WOKEN: u64 = 1 << 63;

/// Room for the router's longest record.
const OVERHANG: usize = HEAD_WORDS + 2 * NAME_WORDS * Recipients::CAPACITY + MAX_WRITE / 8;

const CONDITION_WORDS: usize = 52;

/// What a tap's rule asks of a message, with its names resolved.
#[derive(Clone, Copy, Debug)]
pub struct Wish<'a> {
    pub kind: Option<u8>,
    pub sender: Option<LaneId>,
    pub destination: Option<LaneId>,
    pub conditions: &'a [u8],
}

impl Wish<'_> {
    /// Whether a ring has room for these conditions.
    pub fn fits(conditions: &[u8]) -> bool {
        conditions.len() <= CONDITION_WORDS * 8
    }
}

/// A [`Wish`] in the ring. Each key is one more than the value wanted, or 0 for any.
#[derive(Debug)]
#[repr(C)]
struct Rule {
    keys: [Word; 3],
    conditions: [Word; CONDITION_WORDS],
}

impl Words for &Rule {
    #[inline(always)]
    fn word(self, offset: usize) -> u64 {
        self.conditions.get(wrap::<64>(offset / 8)).map_or(0, Word::load)
    }
}

/// The lengths in a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Extent {
    pub kept: usize,
    pub recipients: usize,
    pub is_inline: bool,
}

impl Extent {
    #[inline(always)]
    pub fn words(self) -> usize {
        HEAD_WORDS + NAME_WORDS * self.recipients + self.kept.div_ceil(8)
    }

    /// The record's first word.
    #[inline(always)]
    pub fn pack(self) -> u64 {
        self.kept as u64 | (self.recipients as u64) << 32 | if self.is_inline { INLINE } else { 0 }
    }

    /// The masks keep [`Self::words`] within 32 bits.
    #[expect(clippy::cast_possible_truncation, reason = "masked")]
    fn unpack(word: u64) -> Self {
        let [kept, recipients] = [word, word >> 32].map(|half| half as usize & 0xff_ffff);
        Self { kept, recipients, is_inline: word & INLINE != 0 }
    }
}

#[derive(Debug)]
#[repr(C)]
pub struct Ring {
    pub version: Word,
    /// Messages that found no room.
    pub lost: Word,
    /// How many words have ever been reserved, and read.
    head: Word,
    tail: Word,
    kept: Word,
    rule_count: Word,
    rules: [Rule; MAX_RULES],
    pub words: [Word; CAPACITY + OVERHANG],
}

/// The outcome of one attempt to reserve a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reserved {
    /// At this index of [`Ring::words`].
    At(usize),
    Lost,
    /// Another writer was quicker.
    Again,
}

/// What the writers do.
impl Ring {
    pub fn open(&self, kept: usize) {
        self.kept.store(kept as u64);
        self.version.store(VERSION);
    }

    /// Replaces the router's rules, while the generation is odd. They must [fit](Wish::fits), and be few enough.
    pub fn set_rules<'a>(&self, wishes: impl Iterator<Item = Wish<'a>>) {
        let mut count = 0;
        for (rule, Wish { kind, sender, destination, conditions }) in self.rules.iter().zip(wishes) {
            let keys = [kind.map(u32::from), sender.map(|it| it.0), destination.map(|it| it.0)];
            for (word, key) in rule.keys.iter().zip(keys) {
                word.store(key.map_or(0, |key| u64::from(key) + 1));
            }
            for (number, word) in rule.conditions.iter().enumerate() {
                word.store(conditions.word(number * 8));
            }
            count += 1;
        }
        self.rule_count.store(count);
    }

    /// Whether the rule with this number matches, if there is one. A broadcast's `destination` is [`LaneId::NONE`].
    #[inline(always)]
    pub fn selects(
        &self,
        number: usize,
        (message, summary): (impl Source, &Summary),
        (sender, destination): (LaneId, LaneId),
        matcher: &mut Matcher,
    ) -> Option<bool> {
        if number >= MAX_RULES || number as u64 >= self.rule_count.load() {
            return None;
        }
        let rule = &self.rules[wrap::<MAX_RULES>(number)];
        let allows = |key: usize, value: u32| {
            let wanted = rule.keys[key].load();
            wanted == 0 || wanted == u64::from(value) + 1
        };
        let is_addressed = allows(0, summary.kind.into()) && allows(1, sender.0) && allows(2, destination.0);
        Some(is_addressed && matcher.matches(rule, message, summary))
    }

    /// How much to keep of a message. A long path must not hide the fields behind it.
    #[inline(always)]
    #[expect(clippy::cast_possible_truncation, reason = "no more than a usize")]
    pub fn kept_of(&self, header: usize, len: usize) -> usize {
        self.kept.load().max(header as u64).min(*KEPT.end() as u64).min(len as u64) as usize
    }

    #[inline(always)]
    #[expect(clippy::cast_possible_truncation, reason = "it wraps anyway")]
    pub fn reserve(&self, extent: Extent) -> Reserved {
        // In this order, the tail is never ahead of the head.
        let (tail, head) = (self.tail.load(), self.head.load());
        let end = head.wrapping_add(extent.words() as u64);
        if end.wrapping_sub(tail) <= CAPACITY as u64 {
            if self.head.replace(head, end) {
                Reserved::At(head as usize % CAPACITY)
            } else {
                Reserved::Again
            }
        } else if self.tail.load() == tail {
            self.lost.add(1);
            Reserved::Lost
        } else {
            Reserved::Again
        }
    }

    /// Writes one of the daemon's records. `rest` is all of it but the first word.
    pub fn append(&self, extent: Extent, rest: impl Iterator<Item = u64>) {
        const ATTEMPTS: usize = 1024;
        let attempts = core::iter::repeat_with(|| self.reserve(extent)).take(ATTEMPTS);
        match attempts.into_iter().find(|&outcome| outcome != Reserved::Again) {
            Some(Reserved::At(start)) => {
                (1..extent.words()).zip(rest).for_each(|(at, word)| self.word(start, at, extent).put(word));
                self.word(start, 0, extent).store(extent.pack());
            }
            Some(_) => {}
            None => _ = self.lost.add(1),
        }
    }

    fn word(&self, start: usize, number: usize, extent: Extent) -> &Word {
        let end = if extent.is_inline { self.words.len() } else { CAPACITY };
        &self.words[(start + number) % end]
    }
}

/// What the one reader does.
impl Ring {
    /// How many words wait to be read, or are being written.
    pub fn unread(&self) -> u64 {
        self.head.load().wrapping_sub(self.tail.load())
    }

    /// Removes the oldest record if it is whole, and appends all of it but the first word to `rest`.
    #[expect(clippy::cast_possible_truncation, reason = "it wraps anyway")]
    pub fn take(&self, rest: &mut impl Extend<[u8; 8]>) -> Option<Extent> {
        let start = self.tail.load() as usize % CAPACITY;
        let extent = Some(self.words[start].load()).filter(|&first| first != 0).map(Extent::unpack)?;
        self.words[start].put(0);
        rest.extend((1..extent.words()).map(|at| {
            let word = self.word(start, at, extent);
            let bytes = word.load().to_le_bytes();
            word.put(0);
            bytes
        }));
        self.tail.add(extent.words() as u64);
        Some(extent)
    }
}

/// The router's progress with the taps. All zeros is a valid state.
#[derive(Clone, Debug)]
#[repr(C)]
pub struct Tapping {
    pub slot: usize,
    pub position: usize,
    /// A bit for each tap that wants the message.
    pub wanted: u64,
}
