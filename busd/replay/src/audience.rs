//! Match rules for the peers whose own rules are older than the capture.
//!
//! The tap records who got each broadcast. Such a peer is first given a broad rule, for the signal's interface and
//! member. Once it should miss a signal that this selects, it gets narrow ones, with sender, path and first argument.

use std::collections::BTreeSet;

use anyhow::Result;
use busway_capture::Header;
use lru::LruCache;

use crate::TABLE;
use crate::stage::{Id, Stage};

/// A longer path or argument is left out, so that the rule stays within the 1,024 bytes that a bus takes.
const LONGEST: usize = 120;

#[derive(Default)]
struct Topic {
    holders: BTreeSet<Id>,
    /// Those for whom this rule has proved too broad.
    choosy: BTreeSet<Id>,
}

/// By rule.
pub struct Audience(LruCache<String, Topic>);

impl Audience {
    pub fn new() -> Self {
        Self(LruCache::sparse(TABLE))
    }

    /// Changes the rules so that they select `signal` for just these stand-ins. `sender` and `argument` are as the
    /// replay's bus will see them.
    pub fn gather(
        &mut self,
        stage: &mut Stage,
        signal: &Header,
        (sender, argument): (Option<&str>, Option<&str>),
        recipients: &BTreeSet<Id>,
    ) -> Result<()> {
        let short = |text: &&str| text.len() <= LONGEST;
        let keys = [
            ("interface", signal.interface),
            ("member", signal.member),
            ("sender", sender),
            ("path", signal.path.filter(short)),
            ("arg0", argument.filter(short)),
        ];
        let rule = |count| {
            busway_core::join_rule(keys.iter().take(count).filter_map(|&(key, value)| Some((key, value?))))
        };
        let broad_rule = rule(2);
        let mut broad = self.0.pop(&broad_rule).unwrap_or_default();
        let spurned = subscribe(stage, &broad_rule, &mut broad.holders, &(recipients - &broad.choosy))?;
        if !spurned.is_empty() {
            broad.choosy.extend(spurned);
            broad.choosy.retain(|&id| stage.name(id).is_some());
        }
        if !broad.choosy.is_empty() {
            let narrow_rule = rule(keys.len());
            let mut narrow = self.0.pop(&narrow_rule).unwrap_or_default();
            subscribe(stage, &narrow_rule, &mut narrow.holders, &(recipients & &broad.choosy))?;
            self.keep(stage, narrow_rule, narrow)?;
        }
        self.keep(stage, broad_rule, broad)
    }

    fn keep(&mut self, stage: &mut Stage, rule: String, topic: Topic) -> Result<()> {
        if !(topic.holders.is_empty() && topic.choosy.is_empty())
            && let Some((oldest, mut topic)) = self.0.push(rule, topic)
        {
            subscribe(stage, &oldest, &mut topic.holders, &BTreeSet::new())?;
        }
        Ok(())
    }
}

/// Makes `wanted` the holders of a rule. Returns those that have lost it.
fn subscribe(
    stage: &mut Stage,
    rule: &str,
    holders: &mut BTreeSet<Id>,
    wanted: &BTreeSet<Id>,
) -> Result<Vec<Id>> {
    let lost: Vec<_> = holders.extract_if(.., |id| !wanted.contains(id)).collect();
    for &id in &lost {
        stage.arrange(id, "RemoveMatch", rule, None)?;
    }
    for &id in wanted {
        if holders.insert(id) {
            stage.arrange(id, "AddMatch", rule, None)?;
        }
    }
    Ok(lost)
}
