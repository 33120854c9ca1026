//! Finding a message's recipient in the tables that the daemon publishes. Hashes select; bytes decide.

use crate::maps;
use crate::write::Write;
use busway_shared::frame::field;
use busway_shared::index::Probe;
use busway_shared::lane::maps::{Control, Identity, MAX_SHAPES, Progress, RuleKey, Search};
use busway_shared::lane::{Atomic, Decline, LaneId};
use busway_shared::rule::Matcher;
use busway_shared::source::Source;
use busway_shared::validate::Summary;

/// The most rules that one signal is compared with. Each comparison is a loop of its own.
const MAX_CANDIDATES: u64 = 256;

/// The owner of the name in DESTINATION.
#[inline(always)]
pub fn destination(write: Write, summary: &Summary, matcher: &mut Matcher) -> Result<LaneId, Decline> {
    let wanted = summary.field(field::DESTINATION).ok_or(Decline::Destination)?;
    let name = maps::name(summary.hash(field::DESTINATION)).ok_or(Decline::Destination)?;
    Decline::Destination.unless(matcher.equals(&name.text, name.len as usize, write, wanted))?;
    Ok(name.value)
}

/// The one peer that has a rule for this signal, if any has.
#[inline(always)]
pub fn subscriber(
    write: Write,
    summary: &Summary,
    sender: &Identity,
    control: &Control,
    search: &mut Search,
    matcher: &mut Matcher,
) -> Result<Option<LaneId>, Decline> {
    Decline::Tables.unless(control.shape_count.load() <= MAX_SHAPES as u64)?;
    search.probes.begin();
    (search.progress, search.found, search.candidates) = (Progress::Probing, false, 0);
    write.repeat(&mut (&mut *search, matcher), move |(search, matcher)| {
        if search.progress == Progress::Probing {
            match search.probes.step(write, summary, sender.peer, |number| control.shape(number)) {
                Probe::Look(bucket) => search.next = RuleKey { bucket, position: 0 },
                Probe::Working => return true,
                Probe::Done => {
                    search.progress = Progress::Finished;
                    return false;
                }
            }
        }
        search.progress = try_next_rule(write, summary, search, matcher);
        matches!(search.progress, Progress::Probing | Progress::InBucket)
    });
    match search.progress {
        Progress::Finished => Ok(search.found.then_some(search.recipient)),
        Progress::Several => Err(Decline::Recipients),
        Progress::RuleTooLong => Err(Decline::Tables),
        Progress::Probing | Progress::InBucket | Progress::TooManyRules => Err(Decline::Budget),
    }
}

#[inline(always)]
fn try_next_rule(write: Write, summary: &Summary, search: &mut Search, matcher: &mut Matcher) -> Progress {
    let Some(rule) = maps::rule(&search.next) else { return Progress::Probing };
    search.next.position += 1;
    search.candidates += 1;
    if search.candidates > MAX_CANDIDATES {
        return Progress::TooManyRules;
    }
    if rule.too_long != 0 {
        return Progress::RuleTooLong;
    }
    if matcher.matches(&rule.conditions, write, summary) {
        if search.found && search.recipient != rule.subscriber {
            return Progress::Several;
        }
        (search.found, search.recipient) = (true, rule.subscriber);
    }
    Progress::InBucket
}
