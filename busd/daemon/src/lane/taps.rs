//! The daemon's side of the taps: their rings, and the records of the messages that it carries.
//!
//! Those records are written before any of their messages is, so that nothing which one causes comes before it.

use super::Lanes;
use busway_core::{Outgoing, PeerId, TapRule};
use busway_loader::MappedRing;
use busway_shared::lane::{Atomic, LaneId, NAME_WORDS};
use busway_shared::source::Words;
use busway_shared::tap::{Extent, TAPS, VERSION, WOKEN, Wish};
use rustix::time::ClockId;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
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
    /// Of those rings, for a later program.
    descriptors: [Option<OwnedFd>; TAPS],
    latest: Option<Sighting>,
    /// By the taps that have been closed.
    pub(super) lost_before: u64,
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
                kept: ring.kept_of(message.header.len(), len),
                recipients: recipients.len() / NAME_WORDS,
                is_inline: false,
            };
            let head = [len as u64, time.as_nanos().try_into().unwrap_or(u64::MAX)];
            // A header is a whole number of words.
            let bytes = message.header.chunks(8).chain(message.body.chunks(8)).map(|chunk| chunk.word(0));
            ring.append(extent, head.into_iter().chain(recipients.iter().copied()).chain(bytes));
        }
    }

    pub(super) fn descriptors(&self) -> impl Iterator<Item = Option<&OwnedFd>> {
        self.descriptors.iter().map(Option::as_ref)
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
    pub fn open_tap(&mut self, slot: usize, ring: OwnedFd, kept: usize) -> io::Result<()> {
        let mapped = MappedRing::new(ring.as_fd())?;
        mapped.open(kept);
        self.keep_tap(slot, mapped, ring);
        Ok(())
    }

    /// Takes a ring that an earlier program has filled.
    pub(super) fn adopt_tap(&mut self, slot: usize, ring: OwnedFd) -> io::Result<()> {
        let mapped = MappedRing::new(ring.as_fd())?;
        if slot >= TAPS || mapped.version.load() != VERSION {
            return Err(io::Error::other("its ring has another layout"));
        }
        self.kernel.adopt_tap(slot.try_into().map_err(io::Error::other)?, ring.as_fd())?;
        self.keep_tap(slot, mapped, ring);
        Ok(())
    }

    fn keep_tap(&mut self, slot: usize, mapped: MappedRing, ring: OwnedFd) {
        (self.taps.rings[slot], self.taps.descriptors[slot]) = (Some(mapped), Some(ring));
        self.publish_taps();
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
        self.taps.descriptors[slot] = None;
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
