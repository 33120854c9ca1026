//! Reading the maps back.

use super::Kernel;
use crate::Inventory;
use crate::sys::Plain;
use busway_shared::lane::maps::{Decision, Name, Rule, RuleKey, SINKS};
use busway_shared::lane::{Atomic, Hits, Journal};
use std::os::fd::BorrowedFd;

impl Kernel {
    pub fn name(&self, hash: u64) -> Option<Name> {
        self.names.get(&hash).map(|name| name.0)
    }

    pub fn rule(&self, key: RuleKey) -> Option<Rule> {
        self.rules.get(&Plain(key)).map(|rule| rule.0)
    }

    pub fn has_decision(&self, decision: Decision) -> bool {
        self.decisions.get(&Plain(decision)).is_some()
    }

    /// The hits of the rule with this number, if the kernel can count so many rules.
    pub fn hits(&self, rule: usize) -> Option<&Hits> {
        self.hits.get(rule).or_else(|| self.annex.as_ref()?.hits.get(rule - self.hits.len()))
    }

    /// A copy of what the router has noted about the writes to a lane socket.
    pub fn journal(&self, socket: BorrowedFd<'_>) -> Option<Journal> {
        self.storage.get(&socket, 0).ok().map(|storage| storage.0.journal())
    }

    /// The programs and maps as they are now, given how many lanes are taken.
    pub fn inventory(&self, lanes: usize) -> Inventory {
        let mut inventory = self.inventory.clone();
        let mut rules = self.rules.usage();
        let mut counted = rules.0;
        if let Some(annex) = &self.annex {
            let (entries, descriptor) = std::mem::replace(&mut rules, annex.small.usage());
            counted = entries.min(self.hits.len());
            inventory.maps.extend(annex.rows.clone());
            inventory.update("ANNEX_RULES", entries, Some(descriptor));
            inventory.update("ANNEX_HITS", entries - counted, None);
        }
        let tables = [
            ("NAMES", self.names.usage()),
            ("POOLS", self.pools.usage()),
            ("RULES", rules),
            ("ATOMS", self.atoms.usage()),
            ("DECISIONS", self.decisions.usage()),
        ];
        for (name, (entries, descriptor)) in tables {
            inventory.update(name, entries, Some(descriptor));
        }
        for (name, entries) in [
            ("CELLS", lanes),
            ("CONTROL", 1),
            ("HITS", counted),
            ("INJECTOR", 1),
            ("SOCKETS", lanes + SINKS),
            ("STORAGE", lanes),
            ("TAPS", self.control().taps.load().count_ones() as usize),
        ] {
            inventory.update(name, entries, None);
        }
        inventory
    }
}
