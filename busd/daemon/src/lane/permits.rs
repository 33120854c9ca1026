//! The router's copy of the policy: the texts that rules mention, and the decisions taken so far.
//!
//! A decision means something only beside the atoms that it was taken with, so new atoms void them all.

use super::Lanes;
use super::tables::Full;
use busway_shared::index;
use busway_shared::lane::Atomic;
use busway_shared::lane::maps::{Atom, Decision, MAX_DECISIONS};
use std::collections::HashSet;

#[derive(Default)]
pub struct Permits {
    atoms: HashSet<u64>,
    decisions: HashSet<Decision>,
    /// The kernel lacks an atom, and would take its text for one that no rule mentions.
    blind: bool,
    full: Full,
}

impl Permits {
    pub fn is_blind(&self) -> bool {
        self.blind
    }
}

impl Lanes {
    pub(super) fn publish_atoms(&mut self, atoms: &[(u8, &str)]) {
        self.void_decisions();
        for key in self.permits.atoms.drain() {
            self.kernel.remove_atom(key);
        }
        self.permits.blind = false;
        let seed = self.kernel.control().seed.load();
        for (id, &(code, text)) in (Decision::FIRST_ATOM..).zip(atoms) {
            let key = Atom::key(code, index::hash(seed, text.as_bytes()));
            self.permits.atoms.insert(key);
            if let Err(error) = self.kernel.insert_atom(key, Atom::new(id, text)) {
                tracing::warn!(
                    "the policy does not fit in the kernel ({error}), so the daemon carries all that it restricts"
                );
                self.permits.blind = true;
                break;
            }
        }
        self.kernel
            .control()
            .mentioned_fields
            .store(atoms.iter().fold(0, |fields, (code, _)| fields | 1 << code));
    }

    /// Lets the router forward such messages from now on. That contradicts nothing it has read.
    pub(super) fn publish_decision(&mut self, decision: Decision) {
        if self.permits.blind || self.permits.decisions.contains(&decision) {
            return;
        }
        // Those still in use come back at the cost of one message each.
        if self.permits.decisions.len() == MAX_DECISIONS {
            self.void_decisions();
        }
        match self.kernel.insert_decision(decision) {
            Ok(()) => drop(self.permits.decisions.insert(decision)),
            Err(error) => self.permits.full.tell("decisions of the policy", &error, "what they would allow"),
        }
    }

    fn void_decisions(&mut self) {
        self.begin_change();
        for decision in self.permits.decisions.drain() {
            self.kernel.remove_decision(decision);
        }
    }
}
