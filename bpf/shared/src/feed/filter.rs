//! One feed's rules, in one form for its socket filter and for the daemon.
//!
//! Encoded, each rule is a word (its length and its topic), a word (its sender) and its conditions with the zero
//! word that ends them. A zero word ends the rules.

use crate::index::Bucket;
use crate::rule::Matcher;
use crate::source::{Source, Words, wrap};
use crate::validate::Summary;
use crate::word::fold;

/// The most bytes of one feed's encoded rules. With the kernel's own header, a [`Filter`] fits in 16 kB.
pub const MAX_FILTER: usize = 16_000;

/// Rules are sorted into this many topics by their buckets. Each is a multicast group, so that a signal whose
/// rules share a topic runs only the filters of the feeds that have that topic.
pub const TOPICS: usize = 15;

/// A set of topics.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(transparent)]
pub struct Topics(pub u64);

impl Topics {
    pub fn add(&mut self, bucket: Bucket) {
        self.0 |= 1 << (fold(bucket.hash, bucket.sender) % TOPICS as u64);
    }

    /// The number of the only topic, if there is just one.
    pub fn only(self) -> Option<usize> {
        self.0.is_power_of_two().then_some(self.0.trailing_zeros() as usize)
    }
}

/// Appends a rule, whose conditions are encoded already.
pub fn encode_rule(bucket: Bucket, conditions: &[u8], rules: &mut impl Extend<u8>) {
    let mut topic = Topics::default();
    topic.add(bucket);
    rules.extend(((conditions.len() as u64 + 24) << 32 | topic.0).to_le_bytes());
    rules.extend(bucket.sender.to_le_bytes());
    rules.extend(conditions.iter().copied().chain([0; 8]));
}

/// What the daemon has found out about a signal, so that no filter parses it again.
#[derive(Clone, Debug)]
#[repr(C)]
pub struct Signal {
    /// As in a [`Bucket`].
    pub sender: u64,
    /// The topics in which some feed's rule matches.
    pub topics: Topics,
    pub summary: Summary,
}

/// A search through one feed's rules. All zeros is a valid state.
#[derive(Clone, Debug, Default)]
#[repr(C)]
pub struct Scan {
    matcher: Matcher,
    next: usize,
    found: bool,
}

impl Scan {
    /// Whether one of the rules matches.
    #[inline(always)]
    pub fn matches(&mut self, rules: impl Words, message: impl Source, signal: &Signal) -> bool {
        (self.next, self.found) = (0, false);
        message.repeat(self, move |scan| {
            let start = scan.next;
            let (head, sender) = (rules.word(start), rules.word(start + 8));
            scan.next += (head >> 32) as usize;
            scan.found = head & signal.topics.0 != 0
                && (sender == 0 || sender == signal.sender)
                && scan.matcher.matches(Tail(rules, start + 16), message, &signal.summary);
            head != 0 && !scan.found
        });
        self.found
    }
}

/// The words from an offset on.
#[derive(Clone, Copy)]
struct Tail<W>(W, usize);

impl<W: Words> Words for Tail<W> {
    #[inline(always)]
    fn word(self, offset: usize) -> u64 {
        self.0.word(self.1 + offset)
    }
}

/// What the kernel knows of a feed. Its key is its socket's cookie, which no later socket has.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Filter {
    pub slot: u64,
    rules: [u64; MAX_FILTER / 8],
}

impl Filter {
    /// Takes at most [`MAX_FILTER`] bytes of rules.
    pub fn new(slot: usize, rules: &[u8]) -> Self {
        Self { slot: slot as u64, rules: core::array::from_fn(|number| rules.word(number * 8)) }
    }
}

/// Reads the rules, only at multiples of eight, and zeros past their end.
impl Words for &Filter {
    #[inline(always)]
    fn word(self, offset: usize) -> u64 {
        const { assert!(MAX_FILTER / 8 < 2048) };
        self.rules.get(wrap::<2048>(offset / 8)).copied().unwrap_or(0)
    }
}
