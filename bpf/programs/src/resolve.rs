//! Finding a message's recipient in the tables that the daemon publishes. Hashes select; bytes decide.

use crate::maps;
use crate::write::Write;
use busway_shared::frame::field;
use busway_shared::lane::{Decline, LaneId};
use busway_shared::rule::Matcher;
use busway_shared::validate::Summary;

/// The owner of the name in DESTINATION.
#[inline(always)]
pub fn destination(write: Write, summary: &Summary, matcher: &mut Matcher) -> Result<LaneId, Decline> {
    let wanted = summary.field(field::DESTINATION).ok_or(Decline::Destination)?;
    let name = maps::name(summary.hash(field::DESTINATION)).ok_or(Decline::Destination)?;
    Decline::Destination.unless(matcher.equals(&name.text, name.len as usize, write, wanted))?;
    Ok(name.value)
}
