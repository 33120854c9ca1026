//! The router's side of the taps: which want a message, and its record in each.
//!
//! A message is recorded before it is redirected, so that nothing which it causes comes before it in a ring.

use crate::maps;
use crate::write::Write;
use aya_ebpf::helpers::generated::bpf_ktime_get_ns;
use busway_shared::frame::field;
use busway_shared::lane::maps::Control;
use busway_shared::lane::{Atomic, Fanout, LaneId, NAME_WORDS, Recipients};
use busway_shared::rule::Matcher;
use busway_shared::source::{Source, wrap};
use busway_shared::tap::{CAPACITY, Extent, HEAD_WORDS, Reserved, Ring, TAPS, Tapping, WOKEN};
use busway_shared::validate::Summary;

/// More than the words of the longest list of recipients.
const LIST_BOUND: usize = 4 * Recipients::CAPACITY;

/// Finds the taps that want a message. Their rules are part of the tables, so this comes before the departure.
#[inline(always)]
pub fn select(
    (write, summary): (Write, &Summary),
    (sender, recipients): (&LaneId, &Recipients),
    control: &Control,
    matcher: &mut Matcher,
    tapping: &mut Tapping,
) {
    *tapping = Tapping { slot: 0, position: 0, wanted: control.taps.load() };
    if tapping.wanted == 0 {
        return;
    }
    write.repeat(&mut (tapping, matcher), move |(tapping, matcher)| {
        let addressee = recipients.get(0).filter(|_| summary.has(field::DESTINATION));
        let ends = (*sender, addressee.unwrap_or(LaneId::NONE));
        match ring(tapping).and_then(|ring| ring.selects(tapping.position, (write, summary), ends, matcher)) {
            Some(false) => {
                tapping.position += 1;
                return true;
            }
            Some(true) => {}
            None => tapping.wanted &= !(1 << (tapping.slot % TAPS)),
        }
        advance(tapping)
    });
}

#[inline(always)]
pub fn record(message: (Write, &Summary), delivery: (&Recipients, &Fanout), tapping: &mut Tapping) {
    if tapping.wanted == 0 {
        return;
    }
    tapping.slot = 0;
    message.0.repeat(tapping, move |tapping| {
        if let Some(ring) = ring(tapping) {
            let extent = Extent {
                kept: ring.kept_of(message.1.body_start, message.1.len),
                recipients: delivery.0.len(),
                is_inline: true,
            };
            match ring.reserve(extent) {
                Reserved::Again => return true,
                Reserved::Lost => {}
                Reserved::At(start) => fill((ring, start, extent), message, delivery, tapping),
            }
        }
        advance(tapping)
    });
}

#[inline(always)]
fn ring(tapping: &Tapping) -> Option<&'static Ring> {
    if tapping.wanted >> (tapping.slot % TAPS) & 1 != 0 { maps::tap(tapping.slot) } else { None }
}

/// Goes to the next slot, and returns whether a tap from there on wants the message.
#[inline(always)]
fn advance(tapping: &mut Tapping) -> bool {
    (tapping.slot, tapping.position) = (tapping.slot + 1, 0);
    tapping.slot < TAPS && tapping.wanted >> tapping.slot != 0
}

#[inline(always)]
fn fill(
    (ring, start, extent): (&Ring, usize, Extent),
    (write, summary): (Write, &Summary),
    (recipients, fanout): (&Recipients, &Fanout),
    tapping: &mut Tapping,
) {
    let word = move |number: usize| &ring.words[wrap::<CAPACITY>(start) + wrap::<LIST_BOUND>(number)];
    word(1).put(summary.len as u64);
    // SAFETY: the helper has no preconditions.
    word(2).put(unsafe { bpf_ktime_get_ns() });
    tapping.position = 0;
    write.repeat(tapping, move |Tapping { position, .. }| {
        let Some(cell) = recipients.get(*position).and_then(maps::cell) else { return false };
        let at = HEAD_WORDS + NAME_WORDS * *position;
        word(at).put(cell.name[0].load());
        word(at + 1).put(cell.name[1].load());
        word(at + 2).put(cell.name[2].load() | ((fanout.idle >> (*position % 64) & 1) * WOKEN));
        *position += 1;
        *position < recipients.len()
    });
    // SAFETY: the ring's overhang has room for any write, and what is kept is part of the message.
    unsafe { write.copy_to(word(HEAD_WORDS + NAME_WORDS * extent.recipients), extent.kept) };
    word(0).store(extent.pack());
}
