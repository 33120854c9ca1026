//! What the router would do with a message: its steps in its order, on the maps as they are.
//!
//! The validator, the search for a subscriber and their budget are the router's own code.

use super::Lanes;
use busway_core::{PeerId, Prospect, Reason};
use busway_shared::frame::{field, kind};
use busway_shared::lane::maps::{Decision, MAX_STEPS, Name, Search};
use busway_shared::lane::{Atomic, Decline, Duty, FLOOD, LaneId, Recipients};
use busway_shared::rule::Matcher;
use busway_shared::source::{Source, Words};
use busway_shared::validate::{Summary, Validator};
use busway_shared::wire::{MAX_WRITE, TRAILER_LEN};

/// The caller finds out who has none, and why.
const NO_LANE: &str = "A recipient has no lane";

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
        let code = Decline::ALL.iter().find(|(one, _)| *one == reason).map(|(_, code)| *code);
        let code = code.filter(|&code| self.0.iter().all(|(earlier, _)| *earlier != code));
        self.0.extend(code.map(|code| (code, why.into())));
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

        match self.recipients(sender, prospect, summary) {
            Ok(recipients) => {
                for recipient in recipients.iter() {
                    self.check_passage((sender, recipient), prospect, duty.ok(), &mut found);
                }
                let behind = recipients.iter().filter(|&lane| self.window(lane).0 >= FLOOD).count();
                let is_flood = recipients.len() > 1 && 2 * behind > recipients.len();
                found.unless(
                    !is_flood,
                    Decline::Flood,
                    "Most of its recipients are behind with their reading",
                );
            }
            Err((Decline::Destination, NO_LANE)) => {
                match prospect.passages.iter().find_map(|passage| absence(passage.to)) {
                    Some(why) => found.add(Decline::Destination, format!("The recipient has no lane. {why}")),
                    None => {
                        found.add(Decline::Destination, "A feed wants it, and only the daemon serves feeds")
                    }
                }
            }
            Err((reason, why)) => found.add(reason, why),
        }
        found.0
    }

    /// None means that the router drops it, as nobody wants it.
    fn recipients(
        &self,
        sender: LaneId,
        prospect: Prospect<'_>,
        summary: &Summary,
    ) -> Result<Recipients, (Decline, &'static str)> {
        let (control, mut search) = (self.kernel.control(), Search::default());
        if summary.has(field::DESTINATION) {
            search.recipients.insert(self.addressee(sender, prospect, summary)?);
            return Ok(search.recipients);
        }
        if summary.kind != kind::SIGNAL || summary.hash(field::INTERFACE) == control.peer_interface.load() {
            return Err((Decline::Unusual, "It is a broadcast on org.freedesktop.DBus.Peer"));
        }
        let (message, from) = (Budgeted(prospect.message), prospect.from.0.get());
        let rules = |key: &_| self.kernel.rule(*key);
        let found = search.find_subscribers(message, summary, &from, control, &mut Matcher::default(), rules);
        found.map(|()| search.recipients).map_err(|reason| match reason {
            Decline::Destination => (reason, NO_LANE),
            Decline::Recipients => (reason, "It has more recipients than the router serves"),
            Decline::Budget => (reason, "It is a candidate for too many rules"),
            _ => (reason, "The kernel does not hold every rule that could match it"),
        })
    }

    fn addressee(
        &self,
        sender: LaneId,
        Prospect { message, passages, .. }: Prospect<'_>,
        summary: &Summary,
    ) -> Result<LaneId, (Decline, &'static str)> {
        let text = summary.field(field::DESTINATION).and_then(|span| message.get(span.range()));
        let text = text.and_then(|text| str::from_utf8(text).ok()).unwrap_or_default();
        let name = self.kernel.name(summary.hash(field::DESTINATION));
        let to = passages.first().map(|passage| passage.to);
        let chosen = self.tenants().find(|(_, tenant)| Some(tenant.peer) == to).map(|(lane, _)| lane);
        let lane = match name.filter(|name| *name == Name::new(name.value, text)).map(|name| name.value) {
            Some(LaneId::SEVERAL) if summary.kind != kind::CALL => {
                return Err((Decline::Unusual, "It is addressed to a pool, and is no call"));
            }
            Some(LaneId::SEVERAL) => chosen.ok_or((Decline::Destination, NO_LANE))?,
            Some(lane) => lane,
            None if to.is_none() => return Err((Decline::Destination, "Its destination has no owner")),
            None if chosen.is_some() => {
                let why =
                    "The kernel had no room for its destination's name, or a member of that pool has no lane";
                return Err((Decline::Destination, why));
            }
            None => return Err((Decline::Destination, NO_LANE)),
        };
        if lane == sender { Err((Decline::ToSelf, "It is addressed to its own sender")) } else { Ok(lane) }
    }

    fn check_passage(
        &self,
        lanes: (LaneId, LaneId),
        prospect: Prospect<'_>,
        duty: Option<(Duty, u32)>,
        found: &mut Obstacles,
    ) {
        let (sender, recipient) = (self.cell(lanes.0), self.cell(lanes.1));
        let peer = self.tenant(lanes.1).map(|tenant| tenant.peer);
        let passage = prospect.passages.iter().find(|passage| Some(passage.to) == peer);
        let why = match passage.and_then(|passage| passage.decision) {
            _ if [sender.class(), recipient.class()] == [Decision::UNRESTRICTED; 2] => None,
            Some(decision) if self.kernel.has_decision(decision) => None,
            _ if passage.is_some_and(|passage| !passage.allowed) => Some("The policy denies it"),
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
