//! The framer: the stream parser and the verdict on the sockets of `tcp:` peers.
//!
//! Messages are put together in a [`Mailbox`], and the kernel is told to free every piece. Its own ways are unsafe:
//! what strparser holds back is lost when the socket leaves the map, and waits for ever if it outgrows the window.
//! What a verdict passes is counted twice in `copied_seq`, after which new data wakes nobody.

mod segment;

use crate::maps::{self, MAPPED, words};
use aya_ebpf::bindings::sk_action;
use aya_ebpf::btf_maps::{Array, HashMap, RingBuf, SockHash};
use aya_ebpf::macros::btf_map;
use busway_shared::frame::{field, kind};
use busway_shared::lane::Atomic;
use busway_shared::mailbox::{MAILBOXES as COUNT, Mailbox, STOPPED, Scratch};
use busway_shared::source::Words;
use segment::Contents;
pub use segment::Segment;

/// The parser's error, EINTR. It stops the parser for good, leaves the piece in the socket and wakes the daemon,
/// whose next system call on the socket may fail with it and is then tried again.
const STEP_ASIDE: u32 = (-4i32).cast_unsigned();

/// The sockets, by their cookies. The programs are attached to this. A socket stays until it is closed, which may be
/// a moment after its mailbox was given back.
#[btf_map]
static FRAMED: SockHash<u64, { 2 * COUNT }> = SockHash::new();

/// The number of each cookie's mailbox, or [`STOPPED`]. This kind of program has no socket storage.
#[btf_map]
static MAILBOX_OF: HashMap<u64, u32, COUNT> = HashMap::new();

#[btf_map]
static MAILBOXES: Array<[u64; words::<Mailbox>()], COUNT, MAPPED> = Array::new();

#[btf_map]
static SCRATCH: Array<[u64; words::<Scratch>()], COUNT> = Array::new();

/// The numbers of the mailboxes that have new messages. It has room for all.
#[btf_map]
static BELL: RingBuf<u32, { 64 * 1024 }> = RingBuf::new();

#[inline(always)]
fn mailbox(segment: Segment) -> Option<(u32, &'static Mailbox)> {
    // SAFETY: the daemon changes an entry only by removing it, and then waits for this run.
    let number = unsafe { *MAILBOX_OF.get_ptr(segment.cookie())? };
    // SAFETY: the value has the type's size, any bits are valid, and an array's values never move.
    MAILBOXES.get_ptr(number).map(|value| (number, unsafe { &*value.cast() }))
}

/// Returns the length of the next piece.
#[inline(always)]
#[expect(clippy::cast_possible_truncation, reason = "a piece is short")]
pub fn parse(segment: Segment) -> u32 {
    let piece = || {
        let (max_message, (_, mailbox)) = (maps::control()?.max_message.load(), mailbox(segment)?);
        let (contents, offset) = (Contents::of(mailbox), segment.offset());
        mailbox.parse(contents, segment.len().saturating_sub(offset) as usize, max_message, |to, count| {
            segment.copy(offset, contents, to, count)
        })
    };
    let Some(piece) = piece() else {
        if let Some(number) = MAILBOX_OF.get_ptr_mut(segment.cookie()) {
            // SAFETY: as for reading it.
            unsafe { number.write_volatile(STOPPED) };
        }
        return STEP_ASIDE;
    };
    piece as u32
}

#[inline(always)]
pub fn judge(segment: Segment) -> u32 {
    if let Some((number, mailbox)) = mailbox(segment)
        && mailbox.judge(|len| is_unwanted(number, mailbox, len).is_some())
        && mailbox.rung.replace(0, 1)
        && BELL.output(number, 0).is_err()
    {
        mailbox.rung.store(0);
    }
    sk_action::SK_DROP
}

/// `Some` if the daemon would do nothing at all with the message: it is a valid broadcast that matches no rule.
/// Policy has no say, and logs nothing, until there is a recipient.
#[inline(always)]
fn is_unwanted(number: u32, mailbox: &'static Mailbox, len: usize) -> Option<()> {
    let require = |holds: bool| holds.then_some(());
    let (control, message, sender) = (maps::control()?, Contents::of(mailbox), mailbox.sender.load());
    require(message.byte(1) == kind::SIGNAL && sender != 0)?;
    // BPF has no fence, but any change is one.
    let fence = || mailbox.framed.add(0);
    let generation = control.generation.settled()?;
    fence();
    require(control.watchers.load() | control.taps.load() == 0 && len as u64 <= control.max_message.load())?;

    // SAFETY: as for the mailbox. Only the runs on its one socket use it, and the socket's lock keeps them apart.
    let Scratch { matcher, search, validator } = unsafe { &mut *SCRATCH.get_ptr_mut(number)?.cast() };
    let summary = validator.check_in(message, len, control.seed.load()).ok()?;
    require(!summary.has(field::DESTINATION) && summary.unix_fds == 0 && summary.reply_serial == 0)?;
    require(summary.hash(field::INTERFACE) != control.peer_interface.load())?;
    search.matched.clear();
    search.find_subscribers(message, summary, &sender, control, matcher, maps::rule).ok()?;
    require(search.recipients.is_empty())?;
    fence();
    require(control.generation.settled()? == generation)
}
