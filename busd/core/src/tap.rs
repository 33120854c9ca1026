//! Taps: whose they are, and their rules. The host has their rings.
//!
//! A tap sees what a monitor would, but for the errors that go to nobody. The router gets its rules with their names
//! resolved, afresh whenever such a name changes hands. A tap whose rules do not fit there counts as a watcher, so that
//! the daemon sees every message for it.

use std::os::fd::OwnedFd;

use busway_shared::tap::{MAX_RULES, TAPS, Wish};
use serde::{Deserialize, Serialize};

use crate::error::Error;
use crate::marshal::{Value, Writer};
use crate::message::Asker;
use crate::route::Letter;
use crate::rule::Rule;
use crate::saved::Damaged;
use crate::{Bus, Host, Outgoing, PeerId};

/// Names a tap to the host. A slot is below [`TAPS`], and is used again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TapId {
    pub peer: PeerId,
    pub slot: usize,
}

/// A rule for the router.
#[derive(Clone, Copy, Debug)]
pub struct TapRule<'a> {
    pub kind: Option<u8>,
    pub sender: Option<PeerId>,
    pub destination: Option<PeerId>,
    pub conditions: &'a [u8],
}

/// What the bus asks of the host's taps.
pub enum TapOrder<'a> {
    /// Make a ring that keeps this much of each message. If the bus then still [awaits](Bus::awaits_tap) it, answer
    /// with [`Bus::tap_opened`].
    Open {
        id: TapId,
        kept: usize,
    },
    Filter {
        slot: usize,
        rules: &'a [TapRule<'a>],
    },
    /// Record a message in these slots, a bit each. Its recipients are those to whom it is sent next.
    Record {
        slots: u8,
        message: Outgoing,
    },
    Close {
        slot: usize,
    },
}

struct Tap {
    peer: PeerId,
    rules: Vec<Rule>,
    kept: usize,
    /// The call of Open, until the host has a ring.
    asker: Option<Asker>,
    /// The router cannot filter for it.
    is_watcher: bool,
}

/// A tap's part of a [`Saved`](crate::saved::Saved).
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct SavedTap {
    slot: usize,
    peer: PeerId,
    rules: Vec<String>,
    kept: usize,
    asker: Option<Asker>,
}

#[derive(Default)]
pub(crate) struct Taps([Option<Tap>; TAPS]);

impl Taps {
    pub fn is_empty(&self) -> bool {
        self.0.iter().all(Option::is_none)
    }

    pub fn watchers(&self) -> usize {
        self.open().filter(|(_, tap)| tap.is_watcher).count()
    }

    pub fn save(&self) -> Vec<SavedTap> {
        let save = |(slot, tap): (usize, &Option<Tap>)| {
            let &Tap { peer, ref rules, kept, asker, .. } = tap.as_ref()?;
            Some(SavedTap { slot, peer, rules: rules.iter().map(ToString::to_string).collect(), kept, asker })
        };
        self.0.iter().enumerate().filter_map(save).collect()
    }

    fn open(&self) -> impl Iterator<Item = (usize, &Tap)> {
        let taps = self.0.iter().enumerate().filter_map(|(slot, tap)| Some((slot, tap.as_ref()?)));
        taps.filter(|(_, tap)| tap.asker.is_none())
    }

    fn slot_of(&self, peer: PeerId) -> Option<usize> {
        self.0.iter().position(|tap| tap.as_ref().is_some_and(|tap| tap.peer == peer))
    }
}

impl Bus {
    /// Whether a tap still waits for its ring. Its peer may have left meanwhile.
    pub fn awaits_tap(&self, id: TapId) -> bool {
        self.taps.slot_of(id.peer) == Some(id.slot)
    }

    /// Answers the call that asked for a tap, with its ring or the reason that there is none.
    pub fn tap_opened(&mut self, id: TapId, ring: Result<OwnedFd, String>, host: &mut impl Host) {
        let tap = self.taps.0.get_mut(id.slot).and_then(Option::as_mut).filter(|tap| tap.peer == id.peer);
        let Some(asker) = tap.and_then(|tap| tap.asker.take()) else { return };
        match ring {
            Ok(ring) => {
                self.filter_tap(id.slot, host);
                host.note(Some(id.peer), &"It opened a tap");
                self.send_return(asker, "h", Writer::of(Value::U32(0)), Some(ring), host);
            }
            Err(why) => {
                self.close_tap(id.peer, host);
                self.send_error(asker, &Error::NoTap(why), host);
            }
        }
    }

    pub(crate) fn open_tap(
        &mut self,
        asker: Asker,
        (rules, kept): (Vec<Rule>, usize),
        host: &mut dyn Host,
    ) -> Result<(), Error> {
        let peer = asker.peer;
        if !host.is_accelerated() {
            return Err(Error::NoTap("it is not accelerated".into()));
        }
        if !self.peers.get(peer).is_some_and(|peer| peer.accepts_descriptors) {
            return Err(Error::NoTap("it cannot receive a descriptor".into()));
        }
        if self.taps.slot_of(peer).is_some() {
            return Err(Error::TooManyTaps("connection", 1));
        }
        let free = self.taps.0.iter_mut().enumerate().find(|(_, place)| place.is_none());
        let (slot, place) = free.ok_or(Error::TooManyTaps("bus", TAPS))?;
        *place = Some(Tap { peer, rules, kept, asker: Some(asker), is_watcher: false });
        host.tap(TapOrder::Open { id: TapId { peer, slot }, kept });
        Ok(())
    }

    pub(crate) fn restore_taps(&mut self, saved: Vec<SavedTap>, host: &mut dyn Host) -> Result<(), Damaged> {
        for SavedTap { slot, peer, rules, kept, asker } in saved {
            let rules = rules.iter().map(|text| self.restore_rule(text)).collect::<Result<_, _>>()?;
            *self.taps.0.get_mut(slot).ok_or(Damaged("a tap"))? =
                Some(Tap { peer, rules, kept, asker, is_watcher: false });
            match asker {
                Some(_) => host.tap(TapOrder::Open { id: TapId { peer, slot }, kept }),
                None => self.filter_tap(slot, host),
            }
        }
        Ok(())
    }

    /// Ends the tap of a peer that is leaving, or becomes a monitor. The caller counts the watchers.
    pub(crate) fn close_tap(&mut self, peer: PeerId, host: &mut dyn Host) {
        if let Some(slot) = self.taps.slot_of(peer) {
            self.taps.0[slot] = None;
            host.tap(TapOrder::Close { slot });
        }
    }

    /// Shows a message to the taps. `to` is the peer that its DESTINATION stands for.
    pub(crate) fn tap(&self, letter: &Letter<'_>, to: Option<PeerId>, host: &mut dyn Host) {
        let wants = |tap: &Tap| tap.rules.iter().any(|rule| self.selects(rule, letter, to));
        let slots =
            self.taps.open().filter(|(_, tap)| wants(tap)).fold(0, |slots, (slot, _)| slots | 1 << slot);
        if slots != 0
            && let Ok(message) = letter.message.stamp(letter.sender, None)
        {
            host.tap(TapOrder::Record { slots, message });
        }
    }

    /// A name has other owners, and the rules that mention it follow.
    pub(crate) fn refilter_taps(&mut self, name: &str, host: &mut dyn Host) {
        let mentions =
            |rule: &Rule| [&rule.sender, &rule.destination].iter().any(|it| it.as_deref() == Some(name));
        let concerned = self.taps.open().filter(|(_, tap)| tap.rules.iter().any(mentions));
        for slot in concerned.map(|(slot, _)| slot).collect::<Vec<_>>() {
            self.filter_tap(slot, host);
        }
    }

    fn filter_tap(&mut self, slot: usize, host: &mut dyn Host) {
        let Some(tap) = self.taps.0.get_mut(slot).and_then(Option::as_mut) else { return };
        let peers = |name: Option<&str>| -> Vec<_> {
            name.map_or_else(|| vec![None], |name| self.names.owners(name).map(Some).collect())
        };
        let resolved = tap.rules.iter().flat_map(|Rule { kind, sender, destination, conditions, .. }| {
            peers(sender.as_deref()).into_iter().flat_map(move |sender| {
                let destinations = peers(destination.as_deref()).into_iter();
                destinations.map(move |destination| TapRule { kind: *kind, sender, destination, conditions })
            })
        });
        let rules: Vec<_> = resolved.take(MAX_RULES + 1).collect();
        let fits = rules.len() <= MAX_RULES && rules.iter().all(|rule| Wish::fits(rule.conditions));
        host.tap(TapOrder::Filter { slot, rules: if fits { &rules } else { &[] } });
        tap.is_watcher = !fits;
        self.count_watchers(None, host);
    }
}
