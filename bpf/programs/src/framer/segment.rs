//! What an `sk_skb` program sees of a TCP stream, and the mailbox's bytes that it copies that to.

use crate::kernel;
use crate::repeat::repeat;
use aya_ebpf::bindings::__sk_buff;
use aya_ebpf::helpers::generated::{bpf_get_socket_cookie, bpf_skb_load_bytes};
use aya_ebpf::programs::SkBuffContext;
use busway_shared::mailbox::{CAPACITY, Mailbox, PIECE};
use busway_shared::source::{Source, Words, wrap};
use core::arch::asm;

/// One buffer of the socket's receive queue.
#[derive(Clone, Copy)]
pub struct Segment(*mut __sk_buff);

impl Segment {
    #[inline(always)]
    pub fn new(context: &SkBuffContext) -> Self {
        Self(aya_ebpf::EbpfContext::as_ptr(context).cast())
    }

    /// The number of its socket, which the kernel never gives out again.
    #[inline(always)]
    pub fn cookie(self) -> u64 {
        // SAFETY: the context is valid throughout the run.
        unsafe { bpf_get_socket_cookie(self.0.cast()) }
    }

    #[inline(always)]
    pub fn len(self) -> u32 {
        // SAFETY: the context is valid throughout the run.
        unsafe { (&raw const (*self.0).len).read_volatile() }
    }

    /// Where its unparsed bytes begin, or past its end if that cannot be read.
    #[inline(always)]
    pub fn offset(self) -> u32 {
        kernel::parser_offset(self.0.cast()).unwrap_or(u32::MAX)
    }

    /// Copies at least one byte and at most a [`PIECE`].
    #[inline(always)]
    #[expect(clippy::cast_possible_truncation, reason = "a piece is short")]
    pub fn copy(self, offset: u32, contents: Contents, to: usize, count: usize) -> bool {
        let (to, count) =
            (contents.0.wrapping_add(wrap::<CAPACITY>(to)), wrap::<PIECE>(count.wrapping_sub(1)) + 1);
        // SAFETY: a piece fits behind any position within the capacity, and the helper checks the source.
        unsafe { bpf_skb_load_bytes(self.0.cast(), offset, to.cast(), count as u32) == 0 }
    }
}

/// A mailbox's bytes.
#[derive(Clone, Copy)]
pub struct Contents(*mut u8);

impl Contents {
    #[inline(always)]
    pub fn of(mailbox: &'static Mailbox) -> Self {
        Self(mailbox.bytes.as_ptr().cast_mut().cast())
    }
}

impl Words for Contents {
    #[inline(always)]
    fn word(self, offset: usize) -> u64 {
        let mut word = offset as u64;
        // SAFETY: a word fits behind any position within the capacity. It is assembly because the compiler would
        // load a misaligned word byte by byte.
        unsafe {
            asm!(
                "{word} &= {mask}",
                "{word} += {bytes}",
                "{word} = *(u64 *)({word} + 0)",
                bytes = in(reg) self.0,
                word = inout(reg) word,
                mask = const CAPACITY - 1,
                options(nostack, readonly),
            );
        }
        word
    }
}

impl Source for Contents {
    #[inline(always)]
    fn repeat<T>(self, state: &mut T, step: impl Fn(&mut T) -> bool) {
        repeat(state, step);
    }
}
