//! The index of match rules: which rules a broadcast need be compared with.
//!
//! A rule's [`Shape`] says which of its keys select it, and their values give its [`Bucket`]. A signal looks
//! into one bucket for each shape in use (for a namespace, one for each of its own prefixes), so its cost does
//! not depend on the rules that wait for other signals. Hashes only select: [`crate::rule::Matcher`] decides.

use crate::frame::field;
use crate::rule::Condition;
use crate::source::{Source, Words};
use crate::validate::{Span, Summary};
use crate::word::{self, fold};

/// The specification's limit on a match rule, and so on any value in it.
pub const MAX_RULE: usize = 1024;

/// The hash of a name or a value: its whole words, then the rest of it, zero-padded.
pub fn hash(seed: u64, text: &[u8]) -> u64 {
    (0..=text.len()).step_by(8).fold(seed, |hash, at| fold(hash, text.word(at)))
}

/// Where a rule is filed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[repr(C)]
pub struct Bucket {
    pub hash: u64,
    /// The number of the peer that the rule's `sender` stands for, or 0 if it has none.
    pub sender: u64,
}

/// The keys that select a rule: its sender, interface, member and path, its first `argN`, and one namespace.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[repr(transparent)]
pub struct Shape(u64);

impl Shape {
    const SENDER: u64 = 1;
    const INTERFACE: u64 = 1 << 1;
    const MEMBER: u64 = 1 << 2;
    const PATH: u64 = 1 << 3;
    const PATH_NAMESPACE: u64 = 1 << 4;
    const NAMESPACE: u64 = 1 << 5;
    /// The argument's number is in the second byte.
    const ARGUMENT: u64 = 1 << 6;

    /// A rule's shape, and the hash of its bucket.
    pub fn of<'a>(
        seed: u64,
        has_sender: bool,
        conditions: impl IntoIterator<Item = Condition<'a>>,
    ) -> (Self, u64) {
        let (mut interface, mut member, mut path, mut argument, mut namespace) =
            (None, None, None, None, None);
        for condition in conditions {
            match condition {
                Condition::Interface(text) => interface = Some((Self::INTERFACE, text)),
                Condition::Member(text) => member = Some((Self::MEMBER, text)),
                Condition::Path(text) => path = Some((Self::PATH, text)),
                Condition::PathNamespace("/") | Condition::ArgumentPath(..) => {}
                Condition::PathNamespace(text) => namespace = Some((Self::PATH_NAMESPACE, text)),
                Condition::Namespace(text) => namespace = namespace.or(Some((Self::NAMESPACE, text))),
                Condition::Argument(number, text) => {
                    argument = argument.or(Some((Self::ARGUMENT | u64::from(number) << 8, text)));
                }
            }
        }
        let keys = || [interface, member, path, argument, namespace].into_iter().flatten();
        let shape = keys().fold(if has_sender { Self::SENDER } else { 0 }, |shape, (bits, _)| shape | bits);
        (Self(shape), keys().fold(fold(seed, shape), |all, (_, text)| fold(all, hash(seed, text.as_bytes()))))
    }

    #[inline(always)]
    pub fn to_bits(self) -> u64 {
        self.0
    }

    #[inline(always)]
    pub fn from_bits(bits: u64) -> Self {
        Self(bits)
    }

    #[inline(always)]
    fn has(self, key: u64) -> bool {
        self.0 & key != 0
    }
}

/// The outcome of one step of [`Probes`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Probe {
    Look(Bucket),
    Working,
    Done,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(u8)]
enum Stage {
    #[default]
    NextShape,
    Argument,
    /// The keys before the namespace are hashed.
    Ready,
    Prefixes,
}

/// Finds the buckets that may hold rules for one signal. All zeros is a valid state.
#[derive(Clone, Debug, Default)]
#[repr(C)]
pub struct Probes {
    stage: Stage,
    separator: u8,
    next_shape: usize,
    shape: Shape,
    /// The hash of the shape and of its keys so far.
    keys: u64,
    /// The text being hashed: its next word, its end, and the hash of the words before.
    at: usize,
    end: usize,
    text: u64,
    /// The separators of the current word whose prefixes have been given.
    given: u64,
}

impl Probes {
    /// Calls `look` with each bucket for a signal from the peer numbered `sender`.
    pub fn each(
        message: &[u8],
        summary: &Summary,
        sender: u64,
        shapes: &[Shape],
        mut look: impl FnMut(Bucket),
    ) {
        let mut probes = Self::default();
        loop {
            match probes.step(message, summary, sender, |number| shapes.get(number).copied()) {
                Probe::Look(bucket) => look(bucket),
                Probe::Working => {}
                Probe::Done => return,
            }
        }
    }

    #[inline(always)]
    pub fn begin(&mut self) {
        (self.stage, self.next_shape) = (Stage::NextShape, 0);
    }

    /// Takes one bounded step. `shapes` lists the shapes in use.
    #[inline(always)]
    pub fn step(
        &mut self,
        message: impl Source,
        summary: &Summary,
        sender: u64,
        shapes: impl FnOnce(usize) -> Option<Shape>,
    ) -> Probe {
        if self.stage == Stage::NextShape {
            let Some(shape) = shapes(self.next_shape) else { return Probe::Done };
            self.next_shape += 1;
            self.begin_shape(shape, summary);
        }
        let hash = match self.stage {
            Stage::NextShape => None,
            Stage::Argument => {
                self.hash_argument(message);
                None
            }
            Stage::Ready => self.begin_namespace(summary),
            Stage::Prefixes => self.next_prefix(message),
        };
        let sender = if self.shape.has(Shape::SENDER) { sender } else { 0 };
        hash.map_or(Probe::Working, |hash| Probe::Look(Bucket { hash, sender }))
    }

    /// Every signal has a path, an interface and a member.
    #[inline(always)]
    fn begin_shape(&mut self, shape: Shape, summary: &Summary) {
        let add = |keys, key, code| if shape.has(key) { fold(keys, summary.hash(code)) } else { keys };
        let keys = add(fold(summary.seed, shape.0), Shape::INTERFACE, field::INTERFACE);
        self.keys = add(add(keys, Shape::MEMBER, field::MEMBER), Shape::PATH, field::PATH);
        self.shape = shape;
        if !shape.has(Shape::ARGUMENT) {
            self.stage = Stage::Ready;
        } else if let Some((b's', text)) = summary.text_argument(shape.0.to_le_bytes()[1].into())
            && text.size() <= MAX_RULE
        {
            self.begin_text(Stage::Argument, text, summary);
        }
    }

    #[inline(always)]
    fn begin_text(&mut self, stage: Stage, text: Span, summary: &Summary) {
        // The prefixes of a longer text that a rule can name all end within this much of it.
        let len = text.size().min(MAX_RULE + 1);
        (self.stage, self.at, self.end) = (stage, text.start(), text.start() + len);
        (self.text, self.given) = (summary.seed, 0);
    }

    /// Adds a word to the text's hash, and returns whether it was the last.
    #[inline(always)]
    fn hash_word(&mut self, word: u64) -> bool {
        let left = self.end - self.at;
        self.text = fold(self.text, if left < 8 { word & word::first(left) } else { word });
        self.at += 8;
        left < 8
    }

    #[inline(always)]
    fn hash_argument(&mut self, message: impl Source) {
        if self.hash_word(message.word(self.at)) {
            (self.stage, self.keys) = (Stage::Ready, fold(self.keys, self.text));
        }
    }

    /// Returns the bucket's hash if the shape has no namespace.
    #[inline(always)]
    fn begin_namespace(&mut self, summary: &Summary) -> Option<u64> {
        self.stage = Stage::NextShape;
        if self.shape.has(Shape::PATH_NAMESPACE) {
            self.separator = b'/';
            self.begin_text(Stage::Prefixes, summary.field(field::PATH)?, summary);
        } else if !self.shape.has(Shape::NAMESPACE) {
            return Some(self.keys);
        } else if let Some((b's', text)) = summary.text_argument(0) {
            self.separator = b'.';
            self.begin_text(Stage::Prefixes, text, summary);
        }
        None
    }

    /// Gives the text up to each separator in turn, and then all of it.
    #[inline(always)]
    fn next_prefix(&mut self, message: impl Source) -> Option<u64> {
        let word = message.word(self.at);
        let separators = word::equal(word, self.separator) & !self.given;
        let position = word::position(separators);
        if separators != 0 && self.at + position < self.end {
            self.given |= separators & separators.wrapping_neg();
            return Some(fold(self.keys, fold(self.text, word & word::first(position))));
        }
        self.given = 0;
        if !self.hash_word(word) {
            return None;
        }
        self.stage = Stage::NextShape;
        Some(fold(self.keys, self.text))
    }
}
