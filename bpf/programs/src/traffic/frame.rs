//! A packet as XDP and tc see it. Its bytes are copied by helpers, which also reach those that are not contiguous.

use crate::maps;
use aya_ebpf::bindings::bpf_hdr_start_off::BPF_HDR_START_NET;
use aya_ebpf::bindings::{__sk_buff, xdp_md};
use aya_ebpf::helpers::generated::{
    bpf_skb_load_bytes, bpf_skb_load_bytes_relative, bpf_skb_pull_data, bpf_xdp_get_buff_len,
    bpf_xdp_load_bytes,
};
use aya_ebpf::programs::{TcContext, XdpContext};
use busway_shared::traffic::maps::Interface;
use busway_shared::traffic::packet::{self, Frame, Packet};
use core::ffi::{c_long, c_void};

/// How much is made contiguous on an interface that is not Ethernet.
const HEADERS: u32 = 256;

#[inline(always)]
#[expect(clippy::cast_possible_truncation, reason = "a few words")]
fn copy<const N: usize>(helper: impl FnOnce(*mut c_void, u32) -> c_long) -> Option<[u32; N]> {
    let mut words = [0; N];
    (helper(words.as_mut_ptr().cast(), size_of::<[u32; N]>() as u32) == 0).then_some(words)
}

pub struct Buffer(*mut xdp_md);

impl Buffer {
    #[inline(always)]
    pub fn new(context: &XdpContext) -> Self {
        Self(context.ctx)
    }

    #[inline(always)]
    pub fn interface(&self) -> u32 {
        // SAFETY: it is this run's context.
        unsafe { (*self.0).ingress_ifindex }
    }
}

impl Frame for Buffer {
    #[inline(always)]
    #[expect(clippy::cast_possible_truncation, reason = "no frame has 4 GB")]
    fn size(&self) -> u32 {
        // SAFETY: it is this run's context.
        unsafe { bpf_xdp_get_buff_len(self.0) as u32 }
    }

    #[inline(always)]
    fn words<const N: usize>(&self, offset: u32) -> Option<[u32; N]> {
        // SAFETY: the helper writes `len` bytes, for which there is room.
        copy(|to, len| unsafe { bpf_xdp_load_bytes(self.0, offset, to, len) })
    }
}

/// Offsets count from the Ethernet header. Other links' headers have any length or none, so there they count from
/// the network header.
pub struct Skb {
    skb: *mut __sk_buff,
    is_ethernet: bool,
}

impl Skb {
    /// Fails on an interface that is not ours.
    #[inline(always)]
    pub fn new(context: &TcContext) -> Option<(Interface, Self)> {
        let skb = context.skb.skb;
        // SAFETY: it is this run's context.
        let interface = maps::interface(unsafe { (*skb).ifindex })?;
        Some((interface, Self { skb, is_ethernet: interface.is(Interface::ETHERNET) }))
    }

    #[inline(always)]
    pub fn packet(&self) -> Packet {
        let start = if self.is_ethernet {
            packet::behind_ethernet(self)
        } else {
            // SAFETY: it is this run's context, and no pointer into the packet is held.
            let protocol = unsafe {
                bpf_skb_pull_data(self.skb, self.size().min(HEADERS));
                (*self.skb).protocol
            };
            (u16::from_be((protocol & 0xffff) as u16), 0)
        };
        Packet::read(self, start)
    }

    /// How many further packets the kernel has merged into this one.
    #[inline(always)]
    pub fn merged(&self) -> u32 {
        // SAFETY: it is this run's context.
        unsafe { (*self.skb).gso_segs }.saturating_sub(1)
    }

    /// An htb qdisc takes a priority that names one of its classes as the packet's class.
    #[inline(always)]
    pub fn set_priority(&self, priority: u32) {
        // SAFETY: it is this run's context.
        unsafe { (*self.skb).priority = priority };
    }
}

impl Frame for Skb {
    #[inline(always)]
    fn size(&self) -> u32 {
        // SAFETY: it is this run's context.
        unsafe { (*self.skb).len }
    }

    #[inline(always)]
    fn words<const N: usize>(&self, offset: u32) -> Option<[u32; N]> {
        let skb = self.skb.cast_const().cast();
        // SAFETY: either helper writes `len` bytes, for which there is room.
        copy(|to, len| unsafe {
            match self.is_ethernet {
                true => bpf_skb_load_bytes(skb, offset, to, len),
                false => bpf_skb_load_bytes_relative(skb, offset, to, len, BPF_HDR_START_NET),
            }
        })
    }
}
