//! A broadcast's search for its recipients. The router runs it, and so does the daemon when it is asked what the
//! router would do.

use super::maps::{Control, MAX_CANDIDATES, MAX_SHAPES, Progress, Rule, RuleKey, Search};
use super::{Atomic, Counter, Decline, LaneId, Matched, Recipients};
use crate::index::{Probe, Probes};
use crate::rule::Matcher;
use crate::source::Source;
use crate::validate::Summary;
use core::borrow::Borrow;

impl Default for Search {
    fn default() -> Self {
        Self {
            probes: Probes::default(),
            next: RuleKey::default(),
            candidates: 0,
            recipients: Recipients::default(),
            progress: Progress::Probing,
            matched: Matched::default(),
        }
    }
}

impl Search {
    /// Fills `recipients` with the lanes that have a rule for this signal from the peer numbered `sender`. `rules`
    /// looks into the map.
    #[inline(always)]
    pub fn find_subscribers<R: Borrow<Rule>>(
        &mut self,
        message: impl Source,
        summary: &Summary,
        sender: &u64,
        control: &Control,
        matcher: &mut Matcher,
        rules: impl Fn(&RuleKey) -> Option<R>,
    ) -> Result<(), Decline> {
        Decline::Tables.unless(control.shape_count.load() <= MAX_SHAPES as u64)?;
        // BTF gives a captured function the size of a pointer though it has none, and the kernel refuses that.
        let rules = &rules;
        self.probes.begin();
        (self.progress, self.recipients, self.candidates) = (Progress::Probing, Recipients::default(), 0);
        message.repeat(&mut (&mut *self, matcher), move |(search, matcher)| {
            if search.progress == Progress::Probing {
                match search.probes.step(message, summary, *sender, |number| control.shape(number)) {
                    Probe::Look(bucket) => search.next = RuleKey { bucket, position: 0 },
                    Probe::Working => return true,
                    Probe::Done => {
                        search.progress = Progress::Finished;
                        return false;
                    }
                }
            }
            search.progress = match rules(&search.next) {
                Some(rule) => search.try_rule(rule.borrow(), message, summary, matcher),
                None => Progress::Probing,
            };
            matches!(search.progress, Progress::Probing | Progress::InBucket)
        });
        match self.progress {
            Progress::Finished => Ok(()),
            Progress::TooManyRecipients => Err(Decline::Recipients),
            Progress::NoLane => Err(Decline::Destination),
            Progress::RuleTooLong => Err(Decline::Tables),
            Progress::Probing | Progress::InBucket | Progress::TooManyRules => Err(Decline::Budget),
        }
    }

    #[inline(always)]
    fn try_rule(
        &mut self,
        rule: &Rule,
        message: impl Source,
        summary: &Summary,
        matcher: &mut Matcher,
    ) -> Progress {
        self.next.position += 1;
        self.candidates += 1;
        if self.candidates > MAX_CANDIDATES as u64 {
            return Progress::TooManyRules;
        }
        if rule.counter == Counter::STAND_IN {
            return Progress::RuleTooLong;
        }
        if matcher.matches(&rule.conditions, message, summary) {
            if rule.subscriber == LaneId::NONE {
                return Progress::NoLane;
            }
            if !self.recipients.insert(rule.subscriber) {
                return Progress::TooManyRecipients;
            }
            if !self.matched.push(rule.counter) {
                return Progress::TooManyRules;
            }
        }
        Progress::InBucket
    }
}
