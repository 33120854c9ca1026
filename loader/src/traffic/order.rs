//! The order of the programs on an interface's ingress. aya's query opens each of them, which takes CAP_SYS_ADMIN.

#![allow(unsafe_code)]

use std::io;

const BPF_PROG_QUERY: libc::c_int = 16;
pub const BPF_TCX_INGRESS: u32 = 46;
/// `BPF_MPROG_MAX`.
const MOST: u32 = 64;

/// The `query` member of `union bpf_attr`.
#[derive(Default)]
#[repr(C)]
struct Query {
    interface: u32,
    attach_type: u32,
    flags: [u32; 2],
    ids: u64,
    count: u32,
    padding: u32,
    other_lists: [u64; 3],
    revision: u64,
}

/// Whether tc takes links, as it does from Linux 6.6 on.
pub fn is_supported() -> bool {
    const LOOPBACK: u32 = 1;
    !last_program(LOOPBACK).is_err_and(|error| error.raw_os_error() == Some(libc::EINVAL))
}

/// The id of the program that runs last.
pub fn last_program(interface: u32) -> io::Result<Option<u32>> {
    let mut ids = [0u32; MOST as usize];
    let mut query = Query {
        interface,
        attach_type: BPF_TCX_INGRESS,
        ids: ids.as_mut_ptr().expose_provenance() as u64,
        count: MOST,
        ..Query::default()
    };
    // SAFETY: the kernel writes to `query`, and at most `count` numbers to `ids`.
    if unsafe { libc::syscall(libc::SYS_bpf, BPF_PROG_QUERY, &raw mut query, size_of::<Query>()) } < 0 {
        return Err(io::Error::last_os_error());
    }
    Ok(ids.iter().take(query.count as usize).next_back().copied())
}
