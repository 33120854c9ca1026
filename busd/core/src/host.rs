//! What the bus needs from the program around it, and what it tells that program.
//!
//! The bus calls its [`Host`] in the order in which things happen. A change is published before any message
//! that reveals it is sent. The host never calls the bus from within such a call: it answers later.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use busway_shared::index::{Bucket, Shape};
use busway_shared::lane::maps::Decision;
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::error::Error;
use crate::policy::Origin;
use crate::{Cause, Descriptor, Inspect, Limits, PeerId, Service, Shortage, Usage};

/// The most calls of one caller that can wait in the kernel's reply slots.
pub(crate) const MAX_INLINE_CALLS: usize = busway_shared::lane::SLOTS;

/// A message that is ready for its recipient's socket. Clones share the bytes and the descriptors.
#[derive(Clone, Debug)]
pub struct Outgoing {
    /// The header and its padding, with the true SENDER and without unknown fields.
    pub header: Bytes,
    pub body: Bytes,
    pub descriptors: Option<Arc<[Descriptor]>>,
}

impl Outgoing {
    /// What it adds to a queue.
    pub fn size(&self) -> Backlog {
        let descriptors = self.descriptors.as_deref().map_or(0, <[_]>::len);
        Backlog { bytes: self.header.len() + self.body.len(), descriptors }
    }
}

/// What has been sent to a peer and is still queued.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Backlog {
    pub bytes: usize,
    pub descriptors: usize,
}

impl Backlog {
    /// The size of a client's message.
    pub(crate) fn of(message: &busway_shared::validate::Summary) -> Self {
        Self { bytes: message.len, descriptors: message.unix_fds as usize }
    }

    /// Whether a message that joins this queue is charged to a quota.
    pub fn charges(self, message: Self) -> bool {
        self.bytes.saturating_add(message.bytes) > crate::FREE_QUEUE || message.descriptors > 0
    }

    /// Checks that the queue takes another message. As in dbus-daemon, that message's own size does not count,
    /// so any message fits in an empty queue.
    pub(crate) fn check_room(self, limits: &Limits) -> Result<(), Error> {
        if self.bytes > limits.max_outgoing_bytes {
            return Err(Error::QueueFull("max_outgoing_bytes", limits.max_outgoing_bytes));
        }
        if self.descriptors > limits.max_outgoing_unix_fds {
            return Err(Error::QueueFull("max_outgoing_unix_fds", limits.max_outgoing_unix_fds));
        }
        Ok(())
    }
}

/// The host's part of the answer to `org.busway.Bus1.GetStatus`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Status {
    /// Why the bus is not accelerated, or `None` if it is.
    pub cause: Option<String>,
    pub kernel_messages: u64,
    pub daemon_messages: u64,
    /// How many messages the router declined, by reason.
    pub declines: Vec<(&'static str, u64)>,
    pub inline_peers: u32,
    /// The framer's totals, if there is one.
    pub framer: Option<Vec<(&'static str, u64)>>,
    /// The feeds' totals.
    pub feeds: Vec<(&'static str, u64)>,
    pub taps: Vec<(&'static str, u64)>,
    pub multicast: Vec<(&'static str, u64)>,
    /// The calls to pools for which the router chose the member.
    pub dispatched: u64,
}

/// Names a timer or a service's start, when the host reports back. The bus never uses one again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Token(pub u64);

/// The source of tokens.
#[derive(Default, Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Tokens(u64);

impl Tokens {
    pub fn next(&mut self) -> Token {
        self.0 += 1;
        Token(self.0)
    }
}

/// A service whose program the host must run.
#[derive(Clone, Copy, Debug)]
pub struct Launch<'a> {
    /// For [`Bus::start_failed`](crate::Bus::start_failed).
    pub token: Token,
    pub name: &'a str,
    pub service: &'a Service,
    /// What UpdateActivationEnvironment has set, to go on top of the bus's own environment.
    pub environment: &'a BTreeMap<String, String>,
}

/// Something that the policy forbade, or allowed by a rule with `log="true"`.
#[derive(Clone, Copy)]
pub struct Denial<'a> {
    /// Who tried it. For a message from the driver, whom it was meant for.
    pub peer: PeerId,
    /// What was tried. It may quote names that a client chose.
    pub what: &'a dyn Display,
    pub ground: Ground<'a>,
}

/// What a [`Denial`] rests on. It displays as a phrase for the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ground<'a> {
    Rule(&'a Origin),
    /// No rule matched.
    Default,
    /// The bus itself forbids it, whatever the policy says.
    BuiltIn,
}

impl Display for Ground<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Rule(origin) => write!(f, "decided by the rule at {origin}"),
            Self::Default => f.write_str("no rule allows it"),
            Self::BuiltIn => f.write_str("no rule can allow it"),
        }
    }
}

/// A change in the state that the router mirrors.
#[derive(Clone, Copy, Debug)]
pub enum Change<'a> {
    /// Hello gave a peer its unique name. An [`Owner`](Self::Owner) change for that name follows.
    Named { peer: PeerId, name: &'a str },
    /// A unique or well-known name has another primary owner, or none.
    Owner { name: &'a str, owner: Option<PeerId> },
    /// A name is a pool with these members, which overrides its owner. With none it is no pool, and has no owner
    /// until the next [`Owner`](Self::Owner) change.
    Pool { name: &'a str, members: &'a [PeerId] },
    /// The bus tracks this many calls to a peer that is, or was, in a pool.
    Owed { callee: PeerId, count: usize },
    /// A position in a bucket now holds this subscriber and these encoded conditions, without the zero word
    /// that ends them. With `None`, the position was the bucket's last and is gone.
    /// A rule keeps its `number` wherever it is filed.
    Rule { bucket: Bucket, position: u32, number: usize, rule: Option<(PeerId, &'a [u8])> },
    /// The rule with this number is gone, and another may get the number.
    RuleGone(usize),
    /// These are now the shapes in use.
    Shapes(&'a [Shape]),
    /// The calls that the bus tracks for `caller` changed. None of them has a serial above `highest_serial`,
    /// which falls only when `count` reaches 0, and then to 0.
    Pending { caller: PeerId, count: usize, highest_serial: u32 },
    /// The texts that send and receive rules mention, each with its header field's code. The first has the id
    /// [`Decision::FIRST_ATOM`]. All earlier permits and classes are void, and every named peer's class follows.
    Atoms(&'a [(u8, &'a str)]),
    /// Peers that no send or receive rule can tell apart share a class. Until the next
    /// [`Atoms`](Self::Atoms), a number keeps its meaning.
    Class { peer: PeerId, class: u32 },
    /// The policy lets every message with this decision through, as it just did one between these peers.
    Permit { from: PeerId, to: PeerId, decision: Decision },
    /// This many peers are monitors, have a rule with `eavesdrop=true`, or a tap that the router cannot serve.
    /// `newcomer` has just become one.
    Watchers { count: usize, newcomer: Option<PeerId> },
    /// The limits on calls. While they are `timed`, the bus must carry every call itself.
    Calls { max_replies: usize, timed: bool },
}

/// The sockets, the kernel's tables, the clock, the disk and the log.
pub trait Host: Inspect {
    /// Queues a message for a connected peer.
    fn send(&mut self, to: PeerId, message: &Outgoing);

    fn backlog(&self, peer: PeerId) -> Backlog;

    /// As [`send`](Self::send). If the queue [`charges`](Backlog::charges) for it, a host that keeps quotas charges
    /// whoever the cause names, until the message has left.
    fn send_charged(&mut self, to: PeerId, message: &Outgoing, _: Cause) {
        self.send(to, message);
    }

    /// Checks that the quotas have room for a message that would be charged.
    ///
    /// # Errors
    ///
    /// They have none.
    fn check_quota(&self, _to: PeerId, _: Cause, _size: Backlog) -> Result<(), Shortage> {
        Ok(())
    }

    fn usage(&self, _: PeerId) -> Usage {
        Usage::default()
    }

    fn usage_by_user(&self) -> BTreeMap<Option<u32>, Usage> {
        BTreeMap::new()
    }

    /// A text that is the same for processes in one cgroup. It is asked for at Hello, if a quota depends on it.
    fn cgroup(&self, _: PeerId) -> Option<String> {
        None
    }

    fn publish(&mut self, change: Change<'_>);

    fn feed(&mut self, order: crate::FeedOrder<'_>);

    fn tap(&mut self, order: crate::TapOrder<'_>);

    fn workload(&self, member: PeerId) -> crate::Workload;

    fn status(&self) -> Status;

    /// How many of the caller's calls wait in the kernel's reply slots: at most 32. The bus asks only when
    /// the answer could take the caller to its limit.
    fn inline_calls(&self, caller: PeerId) -> usize;

    /// Whether this call waits in a reply slot.
    fn has_inline_call(&self, caller: PeerId, callee: PeerId, serial: u32) -> bool;

    /// Frees this call's reply slot, and says whether it had one.
    fn take_inline_call(&mut self, caller: PeerId, callee: PeerId, serial: u32) -> bool;

    /// A limit refused or dropped a message. `to` is `None` for a call to the driver. If the message was the
    /// driver's own, `from` is the peer that it was meant for, and `to` is `None`. `why` names the limit, and
    /// says how to raise it.
    fn refused(&mut self, from: PeerId, to: Option<PeerId>, why: &dyn Display);

    /// Logs a denial.
    fn denied(&mut self, denial: Denial<'_>);

    /// Logs an ordinary event, such as a service's start or its failure, and the peer that caused it. The text
    /// may quote a client.
    fn note(&mut self, peer: Option<PeerId>, what: &dyn Display);

    /// A peer has become a monitor. The host frees its reply slots as if it had left, and calls
    /// [`Bus::fail_call`](crate::Bus::fail_call) for each call to it. The connection stays open.
    fn retire(&mut self, peer: PeerId);

    /// A new pidfd for a peer's process, or with `None` for the bus's own, if the kernel gives one.
    fn process_descriptor(&mut self, peer: Option<PeerId>) -> Option<OwnedFd>;

    /// Asks for one call of [`Bus::timer_expired`](crate::Bus::timer_expired).
    fn set_timer(&mut self, token: Token, after: Duration);

    /// The timer is no longer needed. It does no harm if it expires all the same.
    fn cancel_timer(&mut self, token: Token);

    /// Reads the configuration afresh, and answers with exactly one [`Bus::reload`](crate::Bus::reload) or
    /// [`Bus::reload_failed`](crate::Bus::reload_failed). The bus does not ask again before that.
    fn load_configuration(&mut self);

    /// Has the installed program take this one's place, and calls [`Bus::reexecution_ended`](crate::Bus::reexecution_ended)
    /// in the one that then serves.
    fn reexecute(&mut self);

    /// Runs a service's program. If that fails, or the program ends other than with status 0, the host calls
    /// [`Bus::start_failed`](crate::Bus::start_failed), no matter how late.
    fn start_service(&mut self, launch: Launch<'_>);

    /// A launch is over, one way or another. If it `timed_out`, the host kills the program.
    fn end_launch(&mut self, token: Token, timed_out: bool);

    /// A client wants a service that the bus does not know. Gives all services, if their files have changed.
    fn rescan_services(&mut self) -> Option<BTreeMap<String, Service>>;
}
