//! Facts about sockets and their writers that no helper gives, read from the kernel's own structures.

use crate::probe::read;
use crate::write::Write;
use aya_ebpf::helpers::generated::bpf_get_current_task;
use busway_shared::lane::Switches;
use busway_shared::lane::maps::Offsets;

/// Set by the loader. It is read-only data, so that the daemon cannot aim these reads elsewhere.
#[unsafe(no_mangle)]
static OFFSETS: Offsets = Offsets {
    message_socket: 0,
    message_target: 0,
    socket_unread: 0,
    socket_psock: 0,
    socket_ulp: 0,
    psock_users: 0,
    task_sleeps: 0,
    task_preemptions: 0,
};

/// Where in a socket buffer strparser notes how much of it is parsed. The loader sets it too.
#[unsafe(no_mangle)]
static PARSER_OFFSET: u32 = 0;

/// `sk_user_data` keeps flags in its low bits.
const USER_DATA_FLAGS: usize = 7;

/// The socket that [`Write::aim`] chose.
#[inline(always)]
fn target(write: Write) -> Option<*const u8> {
    read(write.address(), &OFFSETS.message_target)
}

/// The bytes that the target has yet to read.
#[inline(always)]
pub fn target_unread(write: Write) -> Option<u64> {
    read::<u32>(target(write)?, &OFFSETS.socket_unread).map(u64::from)
}

/// Whether no system call is inside the target. Each takes a reference to its psock, beside the map's own.
#[inline(always)]
pub fn target_is_quiet(write: Write) -> Option<bool> {
    let psock = read::<*const u8>(target(write)?, &OFFSETS.socket_psock)?;
    read::<u32>(psock.map_addr(|address| address & !USER_DATA_FLAGS), &OFFSETS.psock_users)
        .map(|users| users == 1)
}

/// Whether the writing socket has no upper-layer protocol. Kernel TLS acts on a verdict in ways of its own.
#[inline(always)]
pub fn writer_is_plain(write: Write) -> bool {
    read(write.address(), &OFFSETS.message_socket).and_then(|socket| read(socket, &OFFSETS.socket_ulp))
        == Some(0usize)
}

/// Those of the thread that is writing.
#[inline(always)]
pub fn writers_switches() -> Option<Switches> {
    // SAFETY: the helper has no preconditions.
    let task = unsafe { bpf_get_current_task() } as *const u8;
    Some(Switches {
        sleeps: read(task, &OFFSETS.task_sleeps)?,
        preemptions: read(task, &OFFSETS.task_preemptions)?,
    })
}

/// How many of a socket buffer's bytes strparser has dealt with. It shows its programs those too.
#[inline(always)]
pub fn parser_offset(buffer: *const u8) -> Option<u32> {
    read(buffer, &PARSER_OFFSET)
}
