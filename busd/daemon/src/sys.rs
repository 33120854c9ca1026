//! System calls on sockets, in the shapes that the daemon uses.

#![allow(unsafe_code)]

pub mod process;
pub mod scheduling;
pub mod signals;

use crate::closing;
use busway_core::{Credentials, Descriptor};
use busway_shared::wire::MAX_DESCRIPTORS;
use bytes::BytesMut;
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

const CONTROL_LEN: usize = rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS));

/// Writes bytes, the first of which carries the descriptors.
pub fn send(
    socket: impl AsFd,
    bytes: &[IoSlice<'_>],
    descriptors: &[impl AsFd],
) -> rustix::io::Result<usize> {
    let descriptors: Vec<_> = descriptors.iter().map(AsFd::as_fd).collect();
    let mut space = [MaybeUninit::uninit(); CONTROL_LEN];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if !descriptors.is_empty() && !control.push(SendAncillaryMessage::ScmRights(&descriptors)) {
        return Err(Errno::INVAL);
    }
    rustix::net::sendmsg(socket, bytes, &mut control, SendFlags::NOSIGNAL)
}

/// Reads bytes, and the descriptors that come with them. Fails with EMFILE if some of those were lost.
pub fn receive(
    socket: impl AsFd,
    bytes: &mut [u8],
    descriptors: &mut impl Extend<OwnedFd>,
) -> rustix::io::Result<usize> {
    let (count, is_whole) = receive_each(socket, IoSliceMut::new(bytes), |one| descriptors.extend([one]))?;
    if is_whole { Ok(count) } else { Err(Errno::MFILE) }
}

/// Like [`receive`], but for a client's socket, and says whether all descriptors came.
pub fn receive_some(
    socket: impl AsFd,
    bytes: &mut [u8],
    descriptors: &mut impl Extend<Descriptor>,
) -> rustix::io::Result<(usize, bool)> {
    receive_each(socket, IoSliceMut::new(bytes), |one| descriptors.extend([closing::received(one)]))
}

/// Like [`receive_some`], but adds at most `most` bytes to a buffer, within its capacity.
pub fn receive_more(
    socket: impl AsFd,
    (bytes, most): (&mut BytesMut, usize),
    descriptors: &mut impl Extend<Descriptor>,
) -> rustix::io::Result<(usize, bool)> {
    let spare = bytes.spare_capacity_mut();
    let room = libc::iovec { iov_base: spare.as_mut_ptr().cast(), iov_len: spare.len().min(most) };
    // SAFETY: the two types are guaranteed to be laid out alike, and only the kernel follows the pointer.
    let room = unsafe { std::mem::transmute::<libc::iovec, IoSliceMut<'_>>(room) };
    let (count, is_whole) = receive_each(socket, room, |one| descriptors.extend([closing::received(one)]))?;
    // SAFETY: the kernel has written so many bytes there.
    unsafe { bytes.set_len(bytes.len() + count) };
    Ok((count, is_whole))
}

fn receive_each(
    socket: impl AsFd,
    room: IoSliceMut<'_>,
    mut take: impl FnMut(OwnedFd),
) -> rustix::io::Result<(usize, bool)> {
    let mut space = [MaybeUninit::uninit(); CONTROL_LEN];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let received = rustix::net::recvmsg(socket, &mut [room], &mut control, RecvFlags::CMSG_CLOEXEC)?;
    for message in control.drain() {
        if let RecvAncillaryMessage::ScmRights(rights) = message {
            rights.for_each(&mut take);
        }
    }
    Ok((received.bytes, !received.flags.contains(ReturnFlags::CTRUNC)))
}

/// Two connected sockets that keep the bounds of what is written.
pub fn packet_pair() -> rustix::io::Result<(OwnedFd, OwnedFd)> {
    use rustix::net::{AddressFamily, SocketFlags, SocketType};
    rustix::net::socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)
}

pub fn is_unix(socket: impl AsFd) -> io::Result<bool> {
    Ok(rustix::net::sockopt::socket_domain(socket)? == rustix::net::AddressFamily::UNIX)
}

/// A descriptor for the process that connected a unix socket. Linux has them since 6.5.
pub fn pidfd(socket: impl AsFd) -> Option<OwnedFd> {
    let number = RawFd::from_ne_bytes(*option(socket.as_fd(), libc::SO_PEERPIDFD).ok()?.first_chunk()?);
    // SAFETY: the kernel has just made this descriptor, close-on-exec, for this call.
    Some(unsafe { OwnedFd::from_raw_fd(number) })
}

/// Whether the other end of a unix socket has read all that was written to it, or is gone.
pub fn is_drained(socket: impl AsFd) -> bool {
    let mut unread: libc::c_int = 0;
    // SAFETY: this request, which is SIOCOUTQ on a socket, writes one `int`.
    unsafe { libc::ioctl(socket.as_fd().as_raw_fd(), libc::TIOCOUTQ, &raw mut unread) };
    unread == 0
}

/// Has the kernel send this process SIGURG when the other end announces urgent data.
pub fn signal_urgent_data(socket: impl AsFd) {
    // SAFETY: this request takes an integer.
    unsafe {
        libc::fcntl(socket.as_fd().as_raw_fd(), libc::F_SETOWN, rustix::process::getpid().as_raw_pid())
    };
}

/// A signal that ends a thread's wait, and does nothing else.
pub fn harmless_signal() -> nix::Result<Signal> {
    extern "C" fn nothing(_: libc::c_int) {}
    let action = SigAction::new(SigHandler::Handler(nothing), SaFlags::SA_RESTART, SigSet::empty());
    // SAFETY: the handler does nothing, and the earlier one is not used.
    unsafe { sigaction(Signal::SIGALRM, &action) }.map(|_| Signal::SIGALRM)
}

/// Whether an urgent byte has arrived, and no read has gone past it.
pub fn has_urgent_data(socket: impl AsFd) -> bool {
    has_event(socket, PollFlags::PRI)
}

pub fn is_readable(descriptor: impl AsFd) -> bool {
    has_event(descriptor, PollFlags::IN)
}

fn has_event(descriptor: impl AsFd, event: PollFlags) -> bool {
    let mut watched = [PollFd::new(&descriptor, event)];
    rustix::event::poll(&mut watched, Some(&Timespec::default())).is_ok()
        && watched[0].revents().contains(event)
}

/// Who connected a unix socket. The pid is absent if that process is outside the bus's pid namespace.
pub fn credentials(socket: impl AsFd) -> io::Result<Credentials> {
    // A `ucred`. Rustix's own type cannot hold the pid 0.
    let [pid, uid, gid] = numbers(&option(socket.as_fd(), libc::SO_PEERCRED)?)[..] else {
        return Err(Errno::INVAL.into());
    };
    let groups = option(socket.as_fd(), libc::SO_PEERGROUPS).ok().map(|bytes| {
        let mut groups = numbers(&bytes);
        groups.push(gid);
        groups.sort_unstable();
        groups.dedup();
        groups
    });
    let security_label = option(socket.as_fd(), libc::SO_PEERSEC).ok().and_then(|mut label| {
        label.truncate(label.iter().position(|&byte| byte == 0).unwrap_or(label.len()));
        (!label.is_empty()).then_some(label)
    });
    Ok(Credentials { uid: Some(uid), pid: (pid != 0).then_some(pid), groups, security_label })
}

fn numbers(bytes: &[u8]) -> Vec<u32> {
    bytes.as_chunks().0.iter().copied().map(u32::from_ne_bytes).collect()
}

/// A socket option of any length.
fn option(socket: BorrowedFd<'_>, name: libc::c_int) -> io::Result<Vec<u8>> {
    let mut len: libc::socklen_t = 64;
    loop {
        let mut value = vec![0; len as usize];
        // SAFETY: the kernel writes at most `len` bytes, which `value` has.
        let result = unsafe {
            libc::getsockopt(
                socket.as_raw_fd(),
                libc::SOL_SOCKET,
                name,
                value.as_mut_ptr().cast(),
                &raw mut len,
            )
        };
        if result == 0 {
            value.truncate(len as usize);
            return Ok(value);
        }
        let error = io::Error::last_os_error();
        if error.raw_os_error() != Some(libc::ERANGE) || len as usize <= value.len() {
            return Err(error);
        }
    }
}

/// Lets the event loop wait for a descriptor.
pub fn watch<T: AsFd + AsRawFd + 'static>(descriptor: T, interest: Interest) -> io::Result<AsyncFd<T>> {
    // SAFETY: the descriptor is owned, and nobody replaces it inside the `AsyncFd`.
    Ok(unsafe { AsyncFd::register_with_interest(descriptor, interest) }?)
}

pub fn random<const N: usize>() -> io::Result<[u8; N]> {
    const { assert!(N <= 256, "only so many bytes come whole") };
    let mut bytes = [0; N];
    rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::empty())?;
    Ok(bytes)
}
