//! The router's notes for inspection.

use crate::maps;
use crate::write::Write;
use aya_ebpf::helpers::generated::bpf_ktime_get_coarse_ns;
use busway_shared::frame::field;
use busway_shared::lane::{Journal, Matched};
use busway_shared::source::Source;
use busway_shared::validate::Summary;

/// Notes when a call filled its reply slot, and its member.
#[inline(always)]
pub fn note_call(write: Write, summary: &Summary, journal: &mut Journal) {
    if let Some(member) = summary.field(field::MEMBER) {
        // SAFETY: the helper has no preconditions.
        journal.note_call(summary.serial, unsafe { bpf_ktime_get_coarse_ns() }, write, member);
    }
}

/// Gives a hit to each rule that the signal which has just arrived had matched.
#[inline(always)]
pub fn count_hits(write: Write, matched: &mut Matched) {
    if matched.is_empty() {
        return;
    }
    write.repeat(matched, |matched| {
        if let Some(counter) = matched.pop()
            && let Some(hits) = maps::hits(counter.number())
        {
            hits.add(counter);
        }
        !matched.is_empty()
    });
}
