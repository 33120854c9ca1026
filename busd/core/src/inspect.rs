//! What the bus asks of its host in order to answer `org.busway.Inspect1`. No answer changes anything.

use std::time::Duration;

use busway_shared::index::Bucket;
use busway_shared::lane::MEMBER_LEN;
use busway_shared::lane::maps::Decision;
use serde::{Deserialize, Serialize};

use crate::{Backlog, PeerId};

/// A code of `docs/inspection.md`, and a sentence.
pub type Reason = (&'static str, String);

/// Each program's name, id, type and place, and each map's name, id, type, entries, capacity and memory.
pub type Loaded = (Vec<(String, u32, String, String)>, Vec<(String, u32, String, i64, u32, u64)>);

/// The part of a [`Host`](crate::Host) that only looks.
pub trait Inspect {
    /// The time on the clock that the router stamps calls with. It is asked for every call, so it must be cheap.
    fn now(&self) -> Duration;

    /// The call in hand is far more work than a message. Others must be served before its caller's next message.
    fn make_way(&mut self);

    fn is_accelerated(&self) -> bool;

    /// Compares the kernel's copy of a rule, and gives `held` or the code for why it is not.
    fn read_back(&self, rule: Filed<'_>) -> &'static str;

    /// How many signals the router has delivered by the rule with this number.
    fn inline_hits(&self, rule: usize) -> u64;

    /// A caller's calls that wait in the kernel's reply slots, each with its callee and its serial.
    fn inline_waits(&self, caller: PeerId) -> Vec<(PeerId, u32, CallNote)>;

    fn report(&self, peer: PeerId) -> PeerReport;

    /// The most bytes and descriptors that a message may have.
    fn max_message(&self) -> Backlog;

    /// All that would keep a peer's message from the router, or make it decline.
    fn obstacles(&self, prospect: Prospect<'_>) -> Vec<Reason>;

    fn loaded(&self) -> Loaded;
}

/// A rule in its bucket.
#[derive(Clone, Copy, Debug)]
pub struct Filed<'a> {
    pub bucket: Bucket,
    pub position: usize,
    pub number: usize,
    pub peer: PeerId,
    pub conditions: &'a [u8],
}

/// When a call was made, and to which member. It has a fixed size, so that noting a call allocates nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CallNote {
    pub since: Duration,
    /// The member's beginning, up to the first NUL.
    pub member: [u8; MEMBER_LEN],
}

impl CallNote {
    pub fn new(since: Duration, member: &[u8]) -> Self {
        let mut note = Self { since, ..Self::default() };
        let len = member.len().min(MEMBER_LEN);
        note.member[..len].copy_from_slice(&member[..len]);
        note
    }

    pub(crate) fn member(&self) -> String {
        let end = self.member.iter().position(|&byte| byte == 0);
        let text = String::from_utf8_lossy(&self.member[..end.unwrap_or(MEMBER_LEN - 1)]);
        format!("{text}{}", if end.is_some() { "" } else { "..." })
    }
}

/// What only the host knows of a peer.
#[derive(Clone, Debug, Default)]
pub struct PeerReport {
    /// Why it is on the daemon lane, if it is.
    pub not_inline: Option<Reason>,
    pub queue: Backlog,
    pub queued_messages: usize,
    /// The host's own limits: the name, what the peer uses, and the maximum.
    pub limits: Vec<(&'static str, u64, u64)>,
    /// If it has a lane, how many of its messages the router carried.
    pub carried: Option<u64>,
    pub declines: Vec<(&'static str, u64)>,
}

/// A valid message that a peer might send, other than to the driver.
#[derive(Clone, Copy, Debug)]
pub struct Prospect<'a> {
    pub from: PeerId,
    /// With its SENDER. One that is too long for the lane may be cut short of `len`, and is still too long.
    pub message: &'a [u8],
    pub len: usize,
    /// To the peer that its DESTINATION stands for, or to those with a rule for it. Eavesdroppers follow.
    pub passages: &'a [Passage],
    /// Its REPLY_SERIAL is made up, and stands for a call that the router carried.
    pub assumes_call: bool,
}

/// Whether the policy lets a message reach a peer, and with which decision if the router may have one.
#[derive(Clone, Copy, Debug)]
pub struct Passage {
    pub to: PeerId,
    pub allowed: bool,
    pub decision: Option<Decision>,
}
