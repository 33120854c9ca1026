//! Runs a scenario under loom, on words that loom can see.

use busway_shared::lane::Atomic;
use loom::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Arc, Mutex};

/// How often one execution may take the processor from a thread that could go on. `LOOM_MAX_PREEMPTIONS`
/// overrides it, for a longer search.
const PREEMPTIONS: usize = 3;

/// Loom's plain loads and stores are weaker than sequential consistency, but its read-modify-writes always see
/// the latest value. So every access is one. The model thus takes the barriers for granted.
#[derive(Default)]
pub struct Word(AtomicU64);

impl Atomic for Word {
    fn load(&self) -> u64 {
        self.add(0)
    }

    fn store(&self, value: u64) {
        self.0.swap(value, SeqCst);
    }

    fn add(&self, value: u64) -> u64 {
        self.0.fetch_add(value, SeqCst).wrapping_add(value)
    }

    fn replace(&self, old: u64, new: u64) -> bool {
        self.0.compare_exchange(old, new, SeqCst, SeqCst).is_ok()
    }
}

/// A broken promise.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Violation {
    Interleaved,
    NeverWoken,
    /// The daemon still waits when all senders have finished.
    Stuck,
    /// A mark, a flight or a reply slot outlives its message.
    Leftover,
    CallAfterRelease,
    CallBeforeAcquired,
    Reordered,
    /// A reaction has come before its cause.
    Overtaken,
    /// A broadcast has reached some of its recipients and not others, or one twice.
    NotOnceEach,
    NoAnswer,
    TwoAnswers,
    ReachedNextTenant,
    Overfull,
}

impl Violation {
    pub fn unless(self, holds: bool) -> Result<(), Self> {
        if holds { Ok(()) } else { Err(self) }
    }
}

/// The outcomes of all executions, in order, or the first violation.
pub fn explore<T: Ord + Send + 'static>(
    scenario: impl Fn() -> Result<T, Violation> + Send + Sync + 'static,
) -> Result<Vec<T>, Violation> {
    explore_within(PREEMPTIONS, scenario)
}

/// For a scenario too long for [`PREEMPTIONS`].
pub fn explore_within<T: Ord + Send + 'static>(
    preemptions: usize,
    scenario: impl Fn() -> Result<T, Violation> + Send + Sync + 'static,
) -> Result<Vec<T>, Violation> {
    let outcomes = Arc::new(Mutex::new(BTreeSet::new()));
    let seen = outcomes.clone();
    let mut model = loom::model::Builder::new();
    model.preemption_bound.get_or_insert(preemptions);
    let run = move || match scenario() {
        Ok(outcome) => drop(seen.lock().unwrap().insert(outcome)),
        // Only unwinding ends loom's search early.
        Err(violation) => resume_unwind(Box::new(violation)),
    };
    match catch_unwind(AssertUnwindSafe(|| model.check(run))) {
        Ok(()) => Ok(std::mem::take(&mut *outcomes.lock().unwrap()).into_iter().collect()),
        Err(panic) => Err(*panic.downcast().unwrap_or_else(|other| resume_unwind(other))),
    }
}
