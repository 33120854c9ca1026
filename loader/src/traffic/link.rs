//! Links on interfaces, as plain descriptors. aya's cannot be passed to another process without a BPF file system.

#![allow(unsafe_code)]

use super::order::BPF_TCX_INGRESS;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

const BPF_LINK_CREATE: libc::c_int = 28;
const BPF_LINK_UPDATE: libc::c_int = 29;
const BPF_XDP: u32 = 37;
const XDP_FLAGS_DRV_MODE: u32 = 1 << 2;
const BPF_F_BEFORE: u32 = 1 << 3;
const BPF_F_AFTER: u32 = 1 << 4;

/// The driver's XDP hook, or an end of tc's ingress.
#[derive(Clone, Copy)]
pub enum Place {
    Driver,
    First,
    Last,
}

pub fn create(program: BorrowedFd<'_>, interface: u32, place: Place) -> io::Result<OwnedFd> {
    let (hook, flags) = match place {
        Place::Driver => (BPF_XDP, XDP_FLAGS_DRV_MODE),
        Place::First => (BPF_TCX_INGRESS, BPF_F_BEFORE),
        Place::Last => (BPF_TCX_INGRESS, BPF_F_AFTER),
    };
    let link = call(BPF_LINK_CREATE, [program.as_raw_fd().cast_unsigned(), interface, hook, flags])?;
    // SAFETY: the kernel has just made it, close-on-exec.
    Ok(unsafe { OwnedFd::from_raw_fd(link) })
}

/// Each packet meets either the old program or the new. The link keeps its place, and the driver is not reset.
pub fn update(link: BorrowedFd<'_>, program: BorrowedFd<'_>) -> io::Result<()> {
    let [link, program] = [link, program].map(|one| one.as_raw_fd().cast_unsigned());
    call(BPF_LINK_UPDATE, [link, program, 0, 0]).map(drop)
}

/// `words` begin the command's member of `union bpf_attr`. The kernel takes the rest for zero.
fn call(command: libc::c_int, words: [u32; 4]) -> io::Result<i32> {
    // SAFETY: for both commands the kernel only reads the words, none of which is an address.
    let result = unsafe { libc::syscall(libc::SYS_bpf, command, &raw const words, size_of_val(&words)) };
    i32::try_from(result).ok().filter(|&result| result >= 0).ok_or_else(io::Error::last_os_error)
}
