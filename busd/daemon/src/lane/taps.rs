//! The daemon's side of the taps: their rings, and the records of the messages that it carries.
//!
//! Those records are written before any of their messages is, so that nothing which one causes comes before it.

use super::Lanes;
use busway_core::{Outgoing, PeerId, TapRule};
use busway_loader::MappedRing;
use busway_shared::lane::{Atomic, LaneId, NAME_WORDS};
use busway_shared::source::Words;
use busway_shared::tap::{Extent, TAPS, WOKEN, Wish};
use rustix::time::ClockId;
use std::io;
use std::os::fd::BorrowedFd;
use std::time::Duration;

/// A message whose recipients are still being found.
struct Sighting {
    slots: u8,
    time: Duration,
    message: Outgoing,
    /// The words of their names.
    recipients: Vec<u64>,
}

#[derive(Default)]
pub struct Taps {
    rings: [Option<MappedRing>; TAPS],
    latest: Option<Sighting>,
    /// By the taps that have been closed.
    lost_before: u64,
}

impl Taps {
    pub fn sight(&mut self, slots: u8, message: Outgoing) {
        self.record();
        let time = rustix::time::clock_gettime(ClockId::Monotonic).try_into().unwrap_or_default();
        self.latest = Some(Sighting { slots, time, message, recipients: Vec::new() });
    }

    /// Notes that a message has been queued for a peer. A header has its SENDER and its serial, and so tells which.
    pub fn note_recipient(&mut self, message: &Outgoing, name: Option<&str>, is_woken: bool) {
        if let Some((latest, name)) = self.latest.as_mut().zip(name)
            && latest.message.header == message.header
        {
            let mut words: [u64; NAME_WORDS] = std::array::from_fn(|at| name.as_bytes().word(at * 8));
            words[NAME_WORDS - 1] |= if is_woken { WOKEN } else { 0 };
            latest.recipients.extend(words);
        }
    }

    /// Writes the record of the latest message, which gets no further recipient.
    pub fn record(&mut self) {
        let Some(Sighting { slots, time, message, recipients }) = self.latest.take() else { return };
        let len = message.size().bytes;
        let wanting = self.rings.iter().enumerate().filter(|(slot, _)| slots >> slot & 1 != 0);
        for ring in wanting.filter_map(|(_, ring)| ring.as_deref()) {
            let extent = Extent {
                kept: ring.kept_of(len),
                recipients: recipients.len() / NAME_WORDS,
                is_inline: false,
            };
            let head = [len as u64, time.as_nanos().try_into().unwrap_or(u64::MAX)];
            // A header is a whole number of words.
            let bytes = message.header.chunks(8).chain(message.body.chunks(8)).map(|chunk| chunk.word(0));
            ring.append(extent, head.into_iter().chain(recipients.iter().copied()).chain(bytes));
        }
    }

    /// The totals for `GetStatus`.
    pub fn status(&self) -> Vec<(&'static str, u64)> {
        let open = || self.rings.iter().flatten();
        let lost = open().fold(self.lost_before, |sum, ring| sum.saturating_add(ring.lost.load()));
        vec![("open", open().count() as u64), ("lost", lost)]
    }
}

impl Lanes {
    /// Takes a ring that the helper has put in a slot. The router fills it once it has rules.
    pub fn open_tap(&mut self, slot: usize, ring: BorrowedFd<'_>, kept: usize) -> io::Result<()> {
        self.taps.rings[slot].insert(MappedRing::new(ring)?).open(kept);
        self.publish_taps();
        Ok(())
    }

    pub fn filter_tap(
        &mut self,
        slot: usize,
        rules: &[TapRule<'_>],
        lane_of: impl Fn(PeerId) -> Option<LaneId>,
    ) {
        self.begin_change();
        // The router carries nothing from or to a peer without a lane.
        let lane = |peer: Option<PeerId>| peer.map_or(Some(None), |peer| lane_of(peer).map(Some));
        let wishes = rules.iter().filter_map(|&TapRule { kind, sender, destination, conditions }| {
            Some(Wish { kind, sender: lane(sender)?, destination: lane(destination)?, conditions })
        });
        if let Some(ring) = &self.taps.rings[slot] {
            ring.set_rules(wishes);
        }
    }

    pub fn close_tap(&mut self, slot: usize) {
        if let Some(ring) = self.taps.rings[slot].take() {
            self.taps.lost_before = self.taps.lost_before.saturating_add(ring.lost.load());
            self.publish_taps();
        }
    }

    fn publish_taps(&mut self) {
        self.begin_change();
        let open = self.taps.rings.iter().enumerate().filter(|(_, ring)| ring.is_some());
        self.kernel.control().taps.store(open.map(|(slot, _)| 1 << slot).sum());
    }
}
