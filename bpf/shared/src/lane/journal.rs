//! What the router notes for inspection. No decision depends on any of it.
//!
//! A sender's notes are in its socket's storage: they take memory only while it has a lane, need no atomic
//! operation, and begin at zero for the lane's next tenant.

use super::atomic::{Atomic, Word};
use super::decline::Decline;
use super::maps::MAX_RULES;
use super::slot::SLOTS;
use crate::source::{Words, wrap};
use crate::validate::Span;

/// The most rules that a signal may match and still be the router's.
pub const MAX_MATCHES: usize = 64;

/// How much of a call's member is noted, with its NUL if it is shorter.
pub const MEMBER_LEN: usize = 32;

/// The low bits of a call's time, a millisecond's worth, give way to those bits of its serial that its slot does not
/// tell. They show whether the note is yet that of the call in the slot.
const SERIAL_BITS: u64 = (1 << 20) - 1;

#[derive(Clone, Copy, Debug)]
#[repr(C)]
struct Call {
    stamp: u64,
    member: [u64; MEMBER_LEN / 8],
}

#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Journal {
    declines: [u64; Decline::COUNTERS],
    /// By reply slot.
    calls: [Call; SLOTS],
}

#[inline(always)]
fn serial_bits(serial: u32) -> u64 {
    (u64::from(serial) / SLOTS as u64) & SERIAL_BITS
}

impl Journal {
    pub const EMPTY: Self = Self { declines: [0; _], calls: [Call { stamp: 0, member: [0; _] }; _] };

    #[inline(always)]
    pub fn count_decline(&mut self, reason: Decline) {
        self.declines[wrap::<{ Decline::COUNTERS }>(reason as usize)] += 1;
    }

    pub fn declines(&self, reason: Decline) -> u64 {
        self.declines[wrap::<{ Decline::COUNTERS }>(reason as usize)]
    }

    /// Notes a call that has filled its slot. `now` is in nanoseconds.
    #[inline(always)]
    pub fn note_call(&mut self, serial: u32, now: u64, message: impl Words, member: Span) {
        let call = &mut self.calls[wrap::<SLOTS>(serial as usize)];
        let word = |number: usize| message.word(member.start() + number * 8);
        call.member = [word(0), word(1), word(2), word(3)];
        call.stamp = now & !SERIAL_BITS | serial_bits(serial);
    }

    /// When a call in a slot was made, and the bytes at its member, which may go on past its NUL. A call that is
    /// being made just now has no note yet.
    pub fn call(&self, serial: u32) -> Option<(u64, [u8; MEMBER_LEN])> {
        let Call { stamp, member } = self.calls[wrap::<SLOTS>(serial as usize)];
        let bytes = core::array::from_fn(|at| member[at / 8].to_le_bytes()[at % 8]);
        (stamp != 0 && stamp & SERIAL_BITS == serial_bits(serial)).then_some((stamp & !SERIAL_BITS, bytes))
    }
}

/// The rules that the signal in flight has matched. They count only once it is known to have arrived.
#[derive(Clone, Debug)]
#[repr(C)]
pub struct Matched {
    len: usize,
    counters: [Counter; MAX_MATCHES],
}

impl Default for Matched {
    fn default() -> Self {
        Self { len: 0, counters: [Counter::default(); _] }
    }
}

impl Matched {
    #[inline(always)]
    pub fn clear(&mut self) {
        self.len = 0;
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Returns whether there was room.
    #[inline(always)]
    pub fn push(&mut self, counter: Counter) -> bool {
        self.counters[wrap::<MAX_MATCHES>(self.len)] = counter;
        self.len += 1;
        self.len <= MAX_MATCHES
    }

    #[inline(always)]
    pub fn pop(&mut self) -> Option<Counter> {
        self.len = self.len.checked_sub(1)?;
        Some(self.counters[wrap::<MAX_MATCHES>(self.len)])
    }
}

const NUMBER_BITS: u32 = MAX_RULES.ilog2();
const TENANCY: u32 = 50;

/// Names a rule's [`Hits`]: the rule's number, which it keeps wherever it is filed, and above that a count of the
/// rules that had the number before.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(transparent)]
pub struct Counter(u32);

impl Counter {
    /// That of a rule which the router cannot judge.
    pub const STAND_IN: Self = Self(u32::MAX);

    #[inline(always)]
    pub fn number(self) -> u32 {
        self.0 & ((1 << NUMBER_BITS) - 1)
    }
}

/// How many signals the router has delivered by one rule, below the count of its number's earlier rules.
#[derive(Debug, Default)]
#[repr(transparent)]
pub struct Hits(Word);

impl Hits {
    /// `number` is where this word is in its map.
    #[expect(clippy::cast_possible_truncation, reason = "17 bits and 14")]
    pub fn counter(&self, number: usize) -> Counter {
        Counter((self.0.load() >> TENANCY << NUMBER_BITS) as u32 | number as u32)
    }

    /// Counts nothing if the rule was removed while its signal was in flight.
    #[inline(always)]
    pub fn add(&self, counter: Counter) {
        if self.0.load() >> TENANCY == u64::from(counter.0 >> NUMBER_BITS) {
            self.0.add(1);
        }
    }

    pub fn count(&self) -> u64 {
        self.0.load() & ((1 << TENANCY) - 1)
    }

    /// Makes it ready for the number's next rule.
    pub fn reset(&self) {
        self.0.store(((self.0.load() >> TENANCY) + 1) << TENANCY);
    }
}
