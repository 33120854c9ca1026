//! Finding a message's recipient in the tables that the daemon publishes. Hashes select; bytes decide.

use crate::maps;
use crate::write::Write;
use busway_shared::frame::{field, kind};
use busway_shared::lane::{Choice, Decline, LaneId};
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

/// The member of the pool in DESTINATION that gets a call. Whatever else is addressed to a pool is the daemon's.
#[inline(always)]
pub fn member(
    write: Write,
    summary: &Summary,
    caller: LaneId,
    choice: &mut Choice,
) -> Result<LaneId, Decline> {
    Decline::Unusual.unless(summary.kind == kind::CALL)?;
    let members = maps::pool(summary.hash(field::DESTINATION)).ok_or(Decline::Destination)?;
    Ok(choice.make(members, (caller, summary.serial), write))
}
