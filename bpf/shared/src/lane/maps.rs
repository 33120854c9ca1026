//! The keys and values of the BPF maps. Each is plain data without padding that the kernel would compare.

use super::atomic::{Atomic, Word};
use super::cell::{LANES, LaneId};
use super::decline::Decline;
use super::flight::Generation;
use super::journal::{Counter, Journal, Matched};
use super::multicast::{Fanout, Pace, Recipients, Token};
use super::pool::Choice;
use crate::index::{Bucket, Probes, Shape};
use crate::rule::Matcher;
use crate::source::{Words, wrap};
use crate::tap::Tapping;
use crate::validate::Validator;
use crate::wire::MAX_WRITE;

/// Sockets that are shut down for writing, to which the programs redirect what they discard. A redirect locks
/// its target, so the CPUs share several. They follow the lanes in the socket map.
pub const SINKS: usize = 8;
pub const SOCKETS: usize = LANES + SINKS;

pub const MAX_NAMES: usize = 16 * 1024;
pub const MAX_POOLS: usize = 256;
pub const MAX_ATOMS: usize = 8 * 1024;
pub const MAX_DECISIONS: usize = 16 * 1024;
pub const MAX_RULES: usize = 128 * 1024;
/// The rules that fit without the annex.
pub const FEW_RULES: usize = 8 * 1024;
pub const MAX_SHAPES: usize = 64;

/// The most rules that one signal is compared with. Each comparison is a loop of its own.
pub const MAX_CANDIDATES: usize = 256;

/// The steps that one loop may take, some 30 µs of them. The daemon is quicker at what needs more.
pub const MAX_STEPS: u32 = 4096;

/// Where the programs find what the kernel offers no helper for. The loader reads them from the kernel's BTF.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Offsets {
    /// `sk_msg.sk` and `sk_msg.sk_redir`.
    pub message_socket: u32,
    pub message_target: u32,
    /// `sock.sk_rmem_alloc` and `sock.sk_user_data`.
    pub socket_unread: u32,
    pub socket_psock: u32,
    /// `inet_connection_sock.icsk_ulp_ops`.
    pub socket_ulp: u32,
    /// `sk_psock.refcnt`.
    pub psock_users: u32,
    /// `task_struct.nvcsw` and `task_struct.nivcsw`.
    pub task_sleeps: u32,
    pub task_preemptions: u32,
}

/// The words that concern the whole bus.
#[derive(Debug)]
#[repr(C)]
pub struct Control {
    pub generation: Generation,
    pub seed: Word,
    /// The hash of `org.freedesktop.DBus.Peer`. The bus itself answers what has this interface and no destination.
    pub peer_interface: Word,
    /// The longest message that the bus accepts.
    pub max_message: Word,
    /// How many monitors and eavesdroppers there are.
    pub watchers: Word,
    /// A bit for each tap that is open.
    pub taps: Word,
    /// A bit for the code of each header field that has [`Atom`]s.
    pub mentioned_fields: Word,
    /// 1 once the rules are in the annex.
    pub has_annex: Word,
    /// Above [`MAX_SHAPES`] while the kernel lacks a shape or a rule, and so cannot route broadcasts.
    pub shape_count: Word,
    pub shapes: [Word; MAX_SHAPES],
    /// The lane that the injector's next write is for, an [`Order`], and the injector's [`answer`].
    pub target: Word,
    pub order: Word,
    pub answer: Word,
    declines: [Word; Decline::COUNTERS],
    /// The calls to pools for which the router chose the member.
    pub dispatched: Word,
    pub multicast: Multicast,
}

/// The multicast that is under way.
#[derive(Debug)]
#[repr(C)]
pub struct Multicast {
    pub token: Token,
    /// How many the router has finished, and with how many recipients in all.
    pub broadcasts: Word,
    pub deliveries: Word,
    /// The message. The router copies it from here, and the daemon finds it here if its sender is gone.
    pub len: Word,
    pub words: [Word; MAX_WRITE / 8],
}

impl Control {
    #[inline(always)]
    pub fn count_decline(&self, reason: Decline) {
        self.declines[wrap::<{ Decline::COUNTERS }>(reason as usize)].add(1);
    }

    pub fn forget_declines(&self) {
        self.declines.iter().for_each(|count| count.store(0));
    }

    pub fn set_declines(&self, reason: Decline, count: u64) {
        self.declines[wrap::<{ Decline::COUNTERS }>(reason as usize)].store(count);
    }

    pub fn declines(&self, reason: Decline) -> u64 {
        self.declines[wrap::<{ Decline::COUNTERS }>(reason as usize)].load()
    }

    #[inline(always)]
    pub fn shape(&self, number: usize) -> Option<Shape> {
        let listed = (number as u64) < self.shape_count.load();
        if listed { Some(Shape::from_bits(self.shapes[wrap::<MAX_SHAPES>(number)].load())) } else { None }
    }
}

/// What the injector does with the daemon's write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Order {
    /// Deliver it, or its beginning if memory runs out.
    Stream,
    /// Deliver all of it or none.
    Whole,
    /// Discard it, and describe the target.
    Probe,
}

/// The bits of the injector's answer.
pub mod answer {
    /// The target is in the map, and can be redirected to.
    pub const PRESENT: u64 = 1;
    /// It has nothing to read.
    pub const DRAINED: u64 = 2;
    /// No system call is inside it.
    pub const QUIET: u64 = 4;
    /// It has been closed, or its client has turned it into a listener.
    pub const ABSENT: u64 = 8;
    /// The write is in the target's ledger, whether or not its redirect then succeeded.
    pub const CHARGED: u64 = 16;
}

/// Text in a map's value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub struct Text<const WORDS: usize>([u64; WORDS]);

impl<const WORDS: usize> Text<WORDS> {
    /// Pads `bytes` with zeros, if they fit.
    pub fn new(bytes: &[u8]) -> Option<Self> {
        (bytes.len() <= WORDS * 8).then(|| Self(core::array::from_fn(|number| bytes.word(number * 8))))
    }
}

/// Reads only at multiples of eight, and zeros past its end.
impl<const WORDS: usize> Words for &Text<WORDS> {
    #[inline(always)]
    fn word(self, offset: usize) -> u64 {
        const { assert!(WORDS < 64) };
        self.0.get(wrap::<64>(offset / 8)).copied().unwrap_or(0)
    }
}

/// A name that a peer on the lane owns, with that lane or [`LaneId::SEVERAL`] for a pool.
/// Its key is its [`crate::index::hash`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Name<T = LaneId> {
    pub value: T,
    pub len: u32,
    pub text: Text<32>,
}

/// A text that the policy mentions, with its id in a [`Decision`].
pub type Atom = Name<u32>;

impl Atom {
    /// From a header field's code and the hash of its text.
    #[inline(always)]
    pub fn key(code: u8, hash: u64) -> u64 {
        hash.wrapping_add(code.into())
    }
}

impl<T> Name<T> {
    /// A text that is too long for a name matches none.
    pub fn new(value: T, name: &str) -> Self {
        let fitting = u32::try_from(name.len()).ok().zip(Text::new(name.as_bytes()));
        let (len, text) = fitting.unwrap_or((0, Text([0; _])));
        Self { value, len, text }
    }
}

/// A bucket's rules have the positions from 0 up, without a gap.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[repr(C)]
pub struct RuleKey {
    pub bucket: Bucket,
    pub position: u64,
}

/// A match rule. With its key and the kernel's own header it fills an allocation of 512 bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Rule {
    pub subscriber: LaneId,
    /// With [`Counter::STAND_IN`], a signal that gets this far is the daemon's.
    pub counter: Counter,
    pub conditions: Text<52>,
}

impl Rule {
    pub fn new(subscriber: LaneId, encoded: &[u8]) -> Self {
        Self::counted(subscriber, encoded, Counter::default())
    }

    /// Gives a stand-in if the conditions do not fit.
    pub fn counted(subscriber: LaneId, encoded: &[u8], counter: Counter) -> Self {
        let conditions = Text::new(encoded);
        Self {
            subscriber,
            counter: if conditions.is_some() { counter } else { Counter::STAND_IN },
            conditions: conditions.unwrap_or(Text([0; _])),
        }
    }
}

/// Who writes to a socket. Only the daemon sets it, and a client cannot change it as it can its address.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Identity {
    pub peer: u64,
    pub epoch: u64,
    /// What the router writes into a trailer, to know it again. It never leaves the kernel on the client's side.
    pub nonce: u64,
    pub lane: LaneId,
    pub reserved: u32,
}

/// How far a [`Search`] has come, or why it stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Progress {
    Probing,
    InBucket,
    Finished,
    TooManyRecipients,
    NoLane,
    RuleTooLong,
    TooManyRules,
}

/// A broadcast's search for its recipients.
#[derive(Clone, Debug)]
#[repr(C)]
pub struct Search {
    pub probes: Probes,
    /// The next rule of the bucket being searched.
    pub next: RuleKey,
    pub candidates: u64,
    pub recipients: Recipients,
    pub progress: Progress,
    pub matched: Matched,
}

/// How far a copy of the [`Multicast`]'s message has come.
#[derive(Clone, Debug)]
#[repr(C)]
pub struct Copying {
    pub at: usize,
    /// The message's last eight bytes, which need not be a word of its own.
    pub end: u64,
}

/// A socket's storage. The router can be preempted, so its scratch space is here and not per CPU; the socket's
/// lock keeps two runs apart.
#[derive(Clone, Debug)]
#[repr(C)]
pub struct Storage {
    pub identity: Identity,
    pub journal: Journal,
    pub matcher: Matcher,
    pub search: Search,
    pub decision: Decision,
    pub fanout: Fanout,
    pub pace: Pace,
    pub copying: Copying,
    pub choice: Choice,
    pub tapping: Tapping,
    pub validator: Validator,
}

/// A new socket's storage as the daemon writes it: zeros are a valid state of the scratch space.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct NewStorage(Identity, Journal, [u8; size_of::<Storage>() - size_of::<(Identity, Journal)>()]);

impl NewStorage {
    pub fn new(identity: Identity) -> Self {
        Self(identity, Journal::EMPTY, [0; _])
    }

    pub fn journal(&self) -> Journal {
        self.1
    }
}

/// All that policy can tell of a message without descriptors. The router forwards it only if the daemon has
/// published this very key, or both classes are [`Decision::UNRESTRICTED`].
///
/// A field holds [`Decision::ABSENT`], [`Decision::UNMENTIONED`], or the id of its text among those that the
/// policy mentions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[repr(C, align(8))]
pub struct Decision {
    pub sender_class: u32,
    pub recipient_class: u32,
    pub path: u32,
    pub interface: u32,
    pub member: u32,
    pub error_name: u32,
    /// The message type. A reply is one that was requested.
    pub kind: u32,
    /// 1 if the message has no DESTINATION.
    pub broadcast: u32,
}

impl Decision {
    /// The class of the peers that may send and receive everything.
    pub const UNRESTRICTED: u32 = 0;

    pub const ABSENT: u32 = 0;
    pub const UNMENTIONED: u32 = 1;
    pub const FIRST_ATOM: u32 = 2;
}
