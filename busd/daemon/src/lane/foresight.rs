//! What the router would do with a message: its steps in its order, on the maps as they are.
//!
//! The validator, the search for a subscriber and their budget are the router's own code.

use super::Lanes;
use busway_core::{PeerId, Prospect, Reason};
use busway_shared::frame::{field, kind};
use busway_shared::lane::maps::{Decision, MAX_STEPS, Name, Search};
use busway_shared::lane::{Atomic, Decline, Duty, LaneId};
use busway_shared::rule::Matcher;
use busway_shared::source::{Source, Words};
use busway_shared::validate::{Summary, Validator};
use busway_shared::wire::{MAX_WRITE, TRAILER_LEN};

/// A message over which no loop runs longer than in the kernel.
#[derive(Clone, Copy)]
struct Budgeted<'a>(&'a [u8]);

impl Words for Budgeted<'_> {
    fn word(self, offset: usize) -> u64 {
        self.0.word(offset)
    }
}

impl Source for Budgeted<'_> {
    fn repeat<T>(self, state: &mut T, step: impl Fn(&mut T) -> bool) {
        (0..MAX_STEPS).all(|_| step(state));
    }
}

#[derive(Default)]
struct Obstacles(Vec<Reason>);

impl Obstacles {
    fn add(&mut self, reason: Decline, why: impl Into<String>) {
        self.0
            .extend(Decline::ALL.iter().find(|(one, _)| *one == reason).map(|(_, code)| (*code, why.into())));
    }

    fn unless(&mut self, holds: bool, reason: Decline, why: &str) {
        if !holds {
            self.add(reason, why);
        }
    }
}

impl Lanes {
    /// Every reason to decline a message from a lane. `absence` says why a peer has none.
    pub fn obstacles(
        &self,
        sender: LaneId,
        prospect: Prospect<'_>,
        absence: impl Fn(PeerId) -> Option<String>,
    ) -> Vec<Reason> {
        let (control, mut found) = (self.kernel.control(), Obstacles::default());
        let longest = control.max_message.load().min((MAX_WRITE - TRAILER_LEN) as u64);
        let fits = prospect.len as u64 <= longest;
        found.unless(
            fits,
            Decline::Frame,
            &format!("It is longer than the {longest} bytes that the lane takes"),
        );
        found.unless(control.watchers.load() == 0, Decline::Monitor, "A monitor or an eavesdropper exists");

        let (message, seed) = (prospect.message, control.seed.load());
        let mut validator = Box::new(Validator::new(seed));
        let is_quick = !fits || validator.check_in(Budgeted(message), message.len(), seed).is_ok();
        found.unless(is_quick, Decline::Budget, "Validating it takes too many steps");
        let Ok(summary) = validator.check(message) else { return found.0 };
        found.unless(summary.unix_fds == 0, Decline::Descriptors, "It carries descriptors");
        let duty = Duty::of(summary);
        found.unless(duty.is_ok(), Decline::Unusual, "It has a REPLY_SERIAL, but is no reply");

        match self.recipient(sender, prospect, summary) {
            Ok(Some(LaneId::NONE)) => match prospect.to.and_then(absence) {
                Some(why) => found.add(Decline::Destination, format!("The recipient has no lane. {why}")),
                None => found.add(Decline::Destination, "A feed wants it, and only the daemon serves feeds"),
            },
            Ok(Some(recipient)) => self.check_passage((sender, recipient), prospect, duty.ok(), &mut found),
            Ok(None) => {}
            Err((reason, why)) => found.add(reason, why),
        }
        found.0
    }

    /// `None` means that the router drops it, as nobody wants it.
    fn recipient(
        &self,
        sender: LaneId,
        Prospect { from, message, to, .. }: Prospect<'_>,
        summary: &Summary,
    ) -> Result<Option<LaneId>, (Decline, &'static str)> {
        let control = self.kernel.control();
        if let Some(wanted) = summary.field(field::DESTINATION) {
            let text = message.get(wanted.range()).and_then(|text| str::from_utf8(text).ok());
            let name = self.kernel.name(summary.hash(field::DESTINATION));
            return match name.filter(|name| *name == Name::new(name.value, text.unwrap_or_default())) {
                Some(name) if name.value == sender => {
                    Err((Decline::ToSelf, "It is addressed to its own sender"))
                }
                Some(name) => Ok(Some(name.value)),
                None if to.is_none() => Err((Decline::Destination, "Its destination has no owner")),
                None if self.tenants().any(|(_, tenant)| Some(tenant.peer) == to) => {
                    Err((Decline::Destination, "The kernel had no room for its destination's name"))
                }
                None => Ok(Some(LaneId::NONE)),
            };
        }
        if summary.kind != kind::SIGNAL || summary.hash(field::INTERFACE) == control.peer_interface.load() {
            return Err((Decline::Unusual, "It is a broadcast on org.freedesktop.DBus.Peer"));
        }
        let (mut search, mut matcher, rules) =
            (Search::default(), Matcher::default(), |key: &_| self.kernel.rule(*key));
        let found =
            search.subscriber(Budgeted(message), summary, &from.0.get(), control, &mut matcher, rules);
        found.map_err(|reason| match reason {
            Decline::Recipients => (reason, "It has several recipients"),
            Decline::Budget => (reason, "It is a candidate for too many rules"),
            _ => (reason, "The kernel does not hold every rule that could match it"),
        })
    }

    fn check_passage(
        &self,
        lanes: (LaneId, LaneId),
        prospect: Prospect<'_>,
        duty: Option<(Duty, u32)>,
        found: &mut Obstacles,
    ) {
        let (sender, recipient) = (self.cell(lanes.0), self.cell(lanes.1));
        let why = match prospect.decision {
            _ if [sender.class(), recipient.class()] == [Decision::UNRESTRICTED; 2] => None,
            Some(decision) if self.kernel.has_decision(decision) => None,
            _ if !prospect.allowed => Some("The policy denies it"),
            Some(_) if self.permits.is_blind() => Some("The policy does not fit in the kernel"),
            Some(_) => Some(
                "It is the first of its kind: the daemon carries it, and then lets the router carry the next",
            ),
            None => Some("Only the daemon can judge it, or a rule asks for it to be logged"),
        };
        found.unless(why.is_none(), Decline::Policy, why.unwrap_or_default());
        found.unless(
            !recipient.is_held(),
            Decline::Held,
            "The daemon has something queued for the recipient",
        );
        let (unread, window) = self.window(lanes.1);
        found.unless(unread < window, Decline::Window, "The recipient has too much to read");
        match duty {
            Some((Duty::Call, _)) => {
                let why = "The caller's reply slots are taken, it is near its limit on calls, or reply_timeout is set";
                found.unless(sender.takes_calls(), Decline::ReplySlot, why);
            }
            Some((Duty::Reply, serial)) => {
                let is_awaited = prospect.assumes_call || recipient.awaits(serial, lanes.0);
                found.unless(is_awaited, Decline::ReplySlot, "It answers no call that the router carried");
            }
            _ => {}
        }
    }
}
