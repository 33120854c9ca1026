//! One write to a socket, as an `sk_msg` program sees it, and the only two ways to end a run.
//!
//! A run always ends in a redirect of an exact number of bytes. On Linux 6.1 and 6.12 a bare pass sends the
//! bytes to the previous target, a drop breaks the socket, and a count that is too high lets the next write skip
//! the program.

use crate::kernel;
use crate::maps::{self, Sockets};
use crate::repeat::repeat;
use aya_ebpf::bindings::{BPF_F_INGRESS, bpf_sock, sk_action, sk_msg_md};
use aya_ebpf::helpers::generated::{
    bpf_get_smp_processor_id, bpf_msg_apply_bytes, bpf_msg_pop_data, bpf_msg_pull_data, bpf_msg_push_data,
    bpf_probe_read_kernel,
};
use aya_ebpf::programs::SkMsgContext;
use busway_shared::lane::maps::SINKS;
use busway_shared::lane::{Cell, LANES, LaneId, Reach, Word};
use busway_shared::source::{Source, Words, wrap};
use busway_shared::wire::MAX_WRITE;
use core::arch::asm;

#[derive(Clone, Copy)]
pub struct Write(*mut sk_msg_md);

impl Write {
    #[inline(always)]
    pub fn new(context: &SkMsgContext) -> Self {
        Self(context.msg)
    }

    /// The kernel's `struct sk_msg`.
    #[inline(always)]
    pub fn address(self) -> *const u8 {
        self.0.cast()
    }

    /// The bytes that are left of the write.
    #[inline(always)]
    pub fn size(self) -> u32 {
        // SAFETY: the context is valid throughout the run.
        unsafe { (&raw const (*self.0).size).read_volatile() }
    }

    #[inline(always)]
    pub fn socket(self) -> *mut bpf_sock {
        // SAFETY: the context is valid throughout the run.
        unsafe { (*self.0).__bindgen_anon_3.sk }
    }

    /// Makes the write one piece of the kernel's own memory. Until then only its beginning can be read, and
    /// pages from `splice` could change after validation.
    #[inline(always)]
    pub fn pull(self) -> bool {
        // SAFETY: no pointer into the message is kept across this.
        unsafe { bpf_msg_pull_data(self.0, 0, self.size(), 0) == 0 }
    }

    /// Removes the first bytes. The sender is told that they were written.
    #[inline(always)]
    pub fn pop(self, count: u32) {
        // SAFETY: no pointer into the message is kept across this. It allocates nothing and so cannot fail.
        unsafe { bpf_msg_pop_data(self.0, 0, count, 0) };
    }

    /// Puts a piece of unset memory in front. Only that piece can then be read and written.
    #[inline(always)]
    pub fn push(self, count: u32) -> bool {
        // SAFETY: no pointer into the message is kept across this.
        unsafe { bpf_msg_push_data(self.0, 0, count, 0) == 0 }
    }

    /// Copies the first bytes into a map, after [`Self::pull`].
    ///
    /// # Safety
    ///
    /// `to` has room for [`MAX_WRITE`] bytes, and `count` is no more than the write holds.
    #[inline(always)]
    #[expect(clippy::cast_possible_truncation, reason = "the count is below 32 kB")]
    pub unsafe fn copy_to(self, to: *const Word, count: usize) {
        // SAFETY: the context is valid throughout the run, and the helper checks its source. No other takes a message.
        unsafe {
            let data = (&raw const (*self.0).__bindgen_anon_1.data).read_volatile();
            bpf_probe_read_kernel(to.cast_mut().cast(), wrap::<MAX_WRITE>(count) as u32, data);
        }
    }

    /// Overwrites a word that is inside the write, after [`Self::pull`].
    #[inline(always)]
    pub fn set_word(self, offset: usize, value: u64) {
        // SAFETY: as for `word`.
        unsafe {
            asm!(
                "{at} &= {mask}",
                "{end} = *(u64 *)({context} + 0)",
                "{at} += {end}",
                "{end} = *(u64 *)({context} + 8)",
                "{at} += 8",
                "if {at} > {end} goto +1",
                "*(u64 *)({at} - 8) = {value}",
                context = in(reg) self.0,
                at = inout(reg) offset => _,
                end = out(reg) _,
                value = in(reg) value,
                mask = const MAX_WRITE - 1,
                options(nostack),
            );
        }
    }

    /// Makes a lane socket the target. A later choice overrides it. Fails if the socket has left the map, or
    /// its client has turned it into a listener.
    #[inline(always)]
    pub fn aim(self, lane: LaneId) -> bool {
        maps::sockets()
            .is_some_and(|sockets| self.redirect(sockets, lane.0, BPF_F_INGRESS.into()) == sk_action::SK_PASS)
    }

    /// Ends the run by delivering `count` bytes to the socket of [`Self::aim`]. The program runs again on the rest.
    #[inline(always)]
    pub fn deliver(self, count: u32) -> u32 {
        self.apply(count);
        sk_action::SK_PASS
    }

    /// Ends the run and the system call, which returns the count of what was delivered or popped, or else EPIPE.
    #[inline(always)]
    pub fn discard(self) -> u32 {
        maps::sockets().map_or(sk_action::SK_DROP, |sockets| self.discard_in(sockets))
    }

    #[inline(always)]
    #[expect(clippy::cast_possible_truncation, reason = "small constants")]
    pub fn discard_in(self, sockets: &Sockets) -> u32 {
        self.apply(self.size());
        // SAFETY: the helper has no preconditions.
        let cpu = unsafe { bpf_get_smp_processor_id() };
        // The sinks are gone only once the daemon is, and a drop is then all that is left.
        self.redirect(sockets, LANES as u32 + cpu % SINKS as u32, 0)
    }

    #[inline(always)]
    #[expect(
        clippy::cast_possible_truncation,
        clippy::cast_sign_loss,
        reason = "the helper returns a verdict"
    )]
    fn redirect(self, sockets: &Sockets, index: u32, flags: u64) -> u32 {
        sockets.redirect_msg(&SkMsgContext::new(self.0), index, flags) as u32
    }

    #[inline(always)]
    fn apply(self, count: u32) {
        // SAFETY: the context is valid throughout the run.
        unsafe { bpf_msg_apply_bytes(self.0, count) };
    }
}

/// The trailer follows the message, so a word that begins inside the message can always be read.
impl Words for Write {
    #[inline(always)]
    fn word(self, offset: usize) -> u64 {
        let word;
        // SAFETY: the load is checked against the end of the data. It is assembly because the verifier wants
        // exactly this order (mask, add, compare), and the compiler would load a misaligned word byte by byte.
        unsafe {
            asm!(
                "{at} &= {mask}",
                "{word} = *(u64 *)({context} + 0)",
                "{at} += {word}",
                "{word} = *(u64 *)({context} + 8)",
                "{at} += 8",
                "if {at} <= {word} goto +2",
                "{word} = 0",
                "goto +1",
                "{word} = *(u64 *)({at} - 8)",
                context = in(reg) self.0,
                at = inout(reg) offset => _,
                word = out(reg) word,
                mask = const MAX_WRITE - 1,
                options(nostack, readonly),
            );
        }
        word
    }
}

impl Source for Write {
    #[inline(always)]
    fn repeat<T>(self, state: &mut T, step: impl Fn(&mut T) -> bool) {
        repeat(state, step);
    }
}

impl Reach<'static, Word> for Write {
    #[inline(always)]
    fn cell(self, lane: LaneId) -> Option<&'static Cell> {
        maps::cell(lane)
    }

    #[inline(always)]
    fn unread(self, lane: LaneId) -> Option<u64> {
        if self.aim(lane) { kernel::target_unread(self) } else { None }
    }

    #[inline(always)]
    fn wake_daemon(self) {
        maps::wake_daemon();
    }
}
