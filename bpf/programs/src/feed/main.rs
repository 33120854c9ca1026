//! The socket filter on every feed: takes the daemon's datagram if the feed may have it, wants it and has room.

#![no_std]
#![no_main]
#![feature(asm_experimental_arch)]

#[path = "../probe.rs"]
mod probe;
#[path = "../repeat.rs"]
mod repeat;
#[path = "../runtime.rs"]
mod runtime;

use aya_ebpf::EbpfContext;
use aya_ebpf::bindings::{BPF_F_MMAPABLE, BPF_F_NO_PREALLOC, BPF_F_RDONLY_PROG};
use aya_ebpf::btf_maps::{Array, HashMap, ProgramArray};
use aya_ebpf::helpers::generated::bpf_get_socket_cookie;
use aya_ebpf::macros::{btf_map, socket_filter};
use aya_ebpf::programs::SkBuffContext;
use busway_shared::feed::{Board, Filter, MAX_DATAGRAM, MAX_FEEDS, Offsets, WINDOW, kind};
use busway_shared::source::{Source, Words};
use core::arch::asm;
use probe::read;

#[btf_map]
static FEED_BOARD: Array<[u64; size_of::<Board>() / 8], 1, { BPF_F_MMAPABLE as usize }> = Array::new();

#[btf_map]
static FEED_FILTERS: HashMap<
    u64,
    [u64; size_of::<Filter>() / 8],
    MAX_FEEDS,
    { (BPF_F_NO_PREALLOC | BPF_F_RDONLY_PROG) as usize },
> = HashMap::new();

/// Set by the loader. It is read-only data, so that the daemon cannot aim these reads elsewhere.
#[unsafe(no_mangle)]
static OFFSETS: Offsets = Offsets { packet_socket: 0, socket_unread: 0, socket_buffer: 0 };

/// Where the gate finds the filter. Both outlast upgrades.
#[btf_map]
static FEED_FILTER: ProgramArray<1> = ProgramArray::new();

/// A feed's program is locked on for life. So it has this one, and an upgrade replaces the filter.
#[socket_filter]
fn busway_feed_gate(packet: SkBuffContext) -> i64 {
    // SAFETY: nothing is left to drop or to finish.
    unsafe { FEED_FILTER.tail_call(&packet, 0) };
    0
}

#[socket_filter]
fn busway_feed(packet: SkBuffContext) -> i64 {
    if takes(&packet).is_some() { packet.len().into() } else { 0 }
}

#[inline(always)]
#[expect(clippy::cast_possible_truncation, reason = "a slot is below MAX_FEEDS")]
fn takes(packet: &SkBuffContext) -> Option<()> {
    let board = FEED_BOARD.get_ptr_mut(0)?.cast::<Board>();
    // SAFETY: the value has the type's size. This part only changes between the daemon's sends.
    let header = unsafe { &(*board).header };
    let [first, second, third]: [u64; 3] = packet.load(0).ok()?;
    if first == 0 || first != header[0] || second != header[1] || third != header[2] {
        return None;
    }
    // SAFETY: this is the daemon's datagram, so the daemon is in its send, which runs one filter at a time.
    let Board { audience, signal, scan, taken, missed, behind, message, .. } = unsafe { &mut *board };
    // SAFETY: the context is valid throughout the run. While a filter runs, the packet's socket is the receiver.
    let cookie = unsafe { bpf_get_socket_cookie(packet.as_ptr()) };
    // SAFETY: the value has the type's size, any bits are valid, and its memory outlives this run.
    let filter = unsafe { &*FEED_FILTERS.get_ptr(cookie)?.cast::<Filter>() };
    let (slot, is_signal) = (filter.slot as usize, second >> 32 == kind::SIGNAL);
    if !audience.has(slot) || (is_signal && !scan.matches(filter, Message(message), signal)) {
        return None;
    }
    if second >> 32 != kind::END && ((is_signal && behind.has(slot)) || has_room(packet) != Some(true)) {
        missed.insert(slot);
        return None;
    }
    *taken += 1;
    Some(())
}

/// Keeps the queue within half the socket's buffer. Beyond that, netlink makes the sender yield its CPU; and
/// what netlink itself drops, the daemon could not count.
#[inline(always)]
fn has_room(packet: &SkBuffContext) -> Option<bool> {
    let socket = read(packet.as_ptr().cast(), &OFFSETS.packet_socket)?;
    let (unread, buffer): (u32, u32) =
        (read(socket, &OFFSETS.socket_unread)?, read(socket, &OFFSETS.socket_buffer)?);
    // The allocator rounds up to a power of two, and the kernel adds its own structures.
    let cost = 2 * packet.len() as usize + 2048;
    Some(unread as usize + cost <= WINDOW.min(buffer as usize / 2))
}

/// The board's copy of the signal. A socket filter could read its packet only through a call for each word.
#[derive(Clone, Copy)]
struct Message<'a>(&'a [u8; MAX_DATAGRAM + 8]);

impl Words for Message<'_> {
    #[inline(always)]
    fn word(self, offset: usize) -> u64 {
        let word;
        // SAFETY: the mask keeps the load inside the array. The compiler would load a misaligned word byte by byte.
        unsafe {
            asm!(
                "{at} &= {mask}",
                "{at} += {start}",
                "{at} = *(u64 *)({at} + 0)",
                start = in(reg) self.0.as_ptr(),
                at = inout(reg) offset => word,
                mask = const MAX_DATAGRAM - 1,
                options(nostack, readonly),
            );
        }
        word
    }
}

impl Source for Message<'_> {
    #[inline(always)]
    fn repeat<T>(self, state: &mut T, step: impl Fn(&mut T) -> bool) {
        repeat::repeat(state, step);
    }
}
