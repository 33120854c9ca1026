//! System calls on sockets. Those that move data never block and never raise SIGPIPE.

use core::ffi::{CStr, c_int, c_long, c_void};
use core::marker::PhantomData;
use core::{mem, ptr, slice};

use busway_shared::wire::MAX_DESCRIPTORS;

use super::{Errno, Fd, RawFd, Result, checked, descriptor};

const SENDING: c_int = libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL;

/// Bytes to write, laid out as an `iovec`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Piece<'a> {
    base: *const u8,
    len: usize,
    bytes: PhantomData<&'a [u8]>,
}

impl<'a> Piece<'a> {
    pub const EMPTY: Self = Self { base: ptr::null(), len: 0, bytes: PhantomData };

    #[inline]
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { base: bytes.as_ptr(), len: bytes.len(), bytes: PhantomData }
    }

    #[inline]
    pub fn bytes(self) -> &'a [u8] {
        // SAFETY: a piece that is not empty was made from a slice, or from an iovec that is as good.
        if self.len == 0 { &[] } else { unsafe { slice::from_raw_parts(self.base, self.len) } }
    }
}

/// The kernel's `msghdr`.
#[repr(C)]
pub struct MessageHeader {
    pub name: *mut c_void,
    pub name_len: libc::socklen_t,
    pub pieces: *const libc::iovec,
    pub piece_count: usize,
    pub control: *mut u8,
    pub control_len: usize,
    pub flags: c_int,
}

impl MessageHeader {
    #[inline]
    fn new(pieces: *const libc::iovec, piece_count: usize, control: *mut u8, control_len: usize) -> Self {
        Self { name: ptr::null_mut(), name_len: 0, pieces, piece_count, control, control_len, flags: 0 }
    }
}

#[inline]
pub(crate) fn send(fd: RawFd, pieces: &[Piece], control: &[u8]) -> Result<usize> {
    let header =
        MessageHeader::new(pieces.as_ptr().cast(), pieces.len(), control.as_ptr().cast_mut(), control.len());
    // SAFETY: the header describes borrowed slices, which the kernel only reads.
    unsafe { transfer(libc::SYS_sendmsg, fd, (&raw const header).cast(), [SENDING.into(), 0]) }
}

#[inline]
pub(crate) fn receive(fd: RawFd, buffer: &mut [u8], flags: c_int) -> Result<usize> {
    let rest = [buffer.len().cast_signed() as c_long, (flags | libc::MSG_DONTWAIT).into()];
    // SAFETY: the pointer and the length are a slice's, and no address is asked for.
    unsafe { transfer(libc::SYS_recvfrom, fd, buffer.as_mut_ptr().cast(), rest) }
}

/// Makes one of the system calls that each message takes, with zeros as its last two arguments. The way through libc
/// and its `errno` touches several pages, which are cold after a wake-up.
///
/// # Safety
/// As for that call.
#[inline(always)]
unsafe fn transfer(number: c_long, fd: RawFd, place: *const c_void, [a, b]: [c_long; 2]) -> Result<usize> {
    cfg_select! {
        all(target_arch = "x86_64", target_pointer_width = "64") => {
            let result: c_long;
            // SAFETY: the caller's promise. The kernel changes only these registers.
            unsafe {
                core::arch::asm!(
                    "syscall",
                    inlateout("rax") number => result,
                    in("rdi") c_long::from(fd), in("rsi") place, in("rdx") a, in("r10") b, in("r8") 0usize, in("r9") 0usize,
                    lateout("rcx") _, lateout("r11") _,
                    options(nostack),
                );
            }
            result.try_into().map_err(|_| Errno(result.wrapping_neg().try_into().unwrap_or(libc::EIO)))
        }
        _ => {
            // SAFETY: the caller's promise.
            checked(|| unsafe { libc::syscall(number, fd, place, a, b, 0usize, 0usize) })
        }
    }
}

/// Fills `first`, and then `second`.
pub(crate) fn receive_two(fd: RawFd, first: &mut [u8], second: &mut [u8]) -> Result<usize> {
    let pieces = [first, second].map(room);
    let mut header = MessageHeader::new(pieces.as_ptr(), pieces.len(), ptr::null_mut(), 0);
    // SAFETY: the header describes slices that are ours to write.
    unsafe { transfer(libc::SYS_recvmsg, fd, (&raw mut header).cast(), [libc::MSG_DONTWAIT.into(), 0]) }
}

fn room(buffer: &mut [u8]) -> libc::iovec {
    libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() }
}

pub(crate) struct Received {
    pub len: usize,
    pub control_len: usize,
    pub truncated: bool,
}

pub(crate) fn receive_with(
    fd: RawFd,
    buffer: &mut [u8],
    control: &mut [u8],
    flags: c_int,
) -> Result<Received> {
    let piece = room(buffer);
    let mut header = MessageHeader::new(&raw const piece, 1, control.as_mut_ptr(), control.len());
    // SAFETY: the header describes slices that are ours to write.
    let len = checked(|| unsafe {
        libc::syscall(libc::SYS_recvmsg, fd, &raw mut header, flags | libc::MSG_DONTWAIT)
    })?;
    Ok(Received { len, control_len: header.control_len, truncated: header.flags & libc::MSG_CTRUNC != 0 })
}

/// One `SCM_RIGHTS` control message.
#[repr(C)]
pub(crate) struct Rights {
    len: usize,
    level: c_int,
    kind: c_int,
    // One more, so that the structure has no padding.
    fds: [RawFd; MAX_DESCRIPTORS + 1],
}

impl Rights {
    const HEADER: usize = mem::offset_of!(Self, fds);

    pub fn empty() -> Self {
        Self { len: 0, level: 0, kind: 0, fds: [-1; MAX_DESCRIPTORS + 1] }
    }

    pub fn new(fds: &[RawFd]) -> Result<Self> {
        if fds.len() > MAX_DESCRIPTORS {
            return Err(Errno(libc::EINVAL));
        }
        let len = if fds.is_empty() { 0 } else { Self::HEADER + size_of_val(fds) };
        let mut rights = Self { len, level: libc::SOL_SOCKET, kind: libc::SCM_RIGHTS, ..Self::empty() };
        rights.fds.iter_mut().zip(fds).for_each(|(place, fd)| *place = *fd);
        Ok(rights)
    }

    /// The control message, to send.
    pub fn bytes(&self) -> &[u8] {
        // SAFETY: the structure holds only integers, with no padding.
        unsafe { slice::from_raw_parts(ptr::from_ref(self).cast(), self.len.min(size_of::<Self>())) }
    }

    /// Room to receive one.
    pub fn room(&mut self) -> &mut [u8] {
        // SAFETY: the structure holds only integers, with no padding.
        unsafe { slice::from_raw_parts_mut(ptr::from_mut(self).cast(), size_of::<Self>()) }
    }

    /// Takes the descriptors that the kernel put in the room.
    pub fn take(&mut self) -> impl Iterator<Item = Fd> {
        let len = mem::take(&mut self.len).saturating_sub(Self::HEADER);
        let rights = (self.level, self.kind) == (libc::SOL_SOCKET, libc::SCM_RIGHTS);
        self.fds.iter().take(if rights { len / size_of::<RawFd>() } else { 0 }).map(|fd| Fd(*fd))
    }
}

/// The address of a unix socket.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Address {
    family: libc::sa_family_t,
    // One more than the kernel's, so that a NUL always follows.
    path: [u8; 109],
    len: libc::socklen_t,
}

impl Address {
    const FAMILY_LEN: usize = size_of::<libc::sa_family_t>();
    const MAX_LEN: libc::socklen_t = 110;
    #[expect(clippy::cast_possible_truncation, reason = "the constant is 1")]
    const UNNAMED: Self = Self { family: libc::AF_UNIX as libc::sa_family_t, path: [0; 109], len: 0 };

    /// Joins the parts into a path, unless it is too long or holds a NUL.
    pub fn new(path: &[u8], suffix: &[u8]) -> Option<Self> {
        let len = libc::socklen_t::try_from(Self::FAMILY_LEN + path.len() + suffix.len() + 1).ok()?;
        let mut address = Self { len, ..Self::UNNAMED };
        address.path.iter_mut().zip(path.iter().chain(suffix)).for_each(|(place, byte)| *place = *byte);
        (len <= Self::MAX_LEN && !path.is_empty() && !path.contains(&0)).then_some(address)
    }

    pub fn local(fd: RawFd) -> Result<Self> {
        Self::ask(libc::SYS_getsockname, fd)
    }

    pub fn peer(fd: RawFd) -> Result<Self> {
        Self::ask(libc::SYS_getpeername, fd)
    }

    fn ask(call: c_long, fd: RawFd) -> Result<Self> {
        let (mut address, mut len) = (Self::UNNAMED, Self::MAX_LEN);
        // SAFETY: the structure begins with `len` bytes for an address.
        checked(|| unsafe { libc::syscall(call, fd, &raw mut address, &raw mut len) })?;
        Ok(Self { len: len.min(Self::MAX_LEN), ..address })
    }

    /// The path in the file system. It is empty for an abstract or unnamed socket.
    pub fn path(&self) -> &CStr {
        CStr::from_bytes_until_nul(&self.path).unwrap_or_default()
    }

    pub fn is_unnamed(&self) -> bool {
        self.bytes().len() <= Self::FAMILY_LEN
    }

    /// The `sockaddr_un`, cut to its length.
    pub fn bytes(&self) -> &[u8] {
        // SAFETY: the length is at most that of the first two fields, which have no padding between them.
        unsafe { slice::from_raw_parts(ptr::from_ref(self).cast(), self.len as usize) }
    }

    pub fn bind(&self, fd: RawFd) -> Result<()> {
        // SAFETY: the structure begins with an address of that length.
        checked(|| unsafe { libc::syscall(libc::SYS_bind, fd, ptr::from_ref(self), self.len) }).map(drop)
    }

    /// Connects a new socket, without waiting for room in the listener's backlog.
    pub(crate) fn connect(&self) -> Result<Option<Fd>> {
        let kind = libc::SOCK_STREAM | libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK;
        // SAFETY: the call takes only integers.
        let socket =
            descriptor(checked(|| unsafe { libc::syscall(libc::SYS_socket, libc::AF_UNIX, kind, 0) }))?;
        // SAFETY: the structure begins with an address of that length.
        let result =
            checked(|| unsafe { libc::syscall(libc::SYS_connect, socket.0, ptr::from_ref(self), self.len) });
        Ok(result.is_ok().then_some(socket))
    }
}

/// A socket option's value.
///
/// # Safety
/// Any bytes must be a valid value.
pub unsafe trait OptionValue: Copy + Default + PartialEq {}

/// The kernel's `timeval`: seconds and microseconds.
pub type Timeout = [c_long; 2];

/// The kernel's `ucred`: process, user and group.
pub(crate) type Credentials = [u32; 3];

// SAFETY: an integer.
unsafe impl OptionValue for c_int {}
// SAFETY: integers.
unsafe impl OptionValue for Timeout {}
// SAFETY: integers.
unsafe impl OptionValue for Credentials {}

/// Reads an option of level `SOL_SOCKET`.
pub fn option<T: OptionValue>(fd: RawFd, name: c_int) -> Result<T> {
    let mut value = T::default();
    let mut len = libc::socklen_t::try_from(size_of::<T>()).unwrap_or(0);
    // SAFETY: the value has `len` bytes, and any are valid.
    checked(|| unsafe {
        libc::syscall(libc::SYS_getsockopt, fd, libc::SOL_SOCKET, name, &raw mut value, &raw mut len)
    })?;
    Ok(value)
}

/// Sets an option of level `SOL_SOCKET`.
pub fn set_option<T: OptionValue>(fd: RawFd, name: c_int, value: T) -> Result<()> {
    // SAFETY: the pointer and the length are the value's.
    checked(|| unsafe {
        libc::syscall(libc::SYS_setsockopt, fd, libc::SOL_SOCKET, name, &raw const value, size_of::<T>())
    })
    .map(drop)
}

pub(crate) fn shutdown(fd: RawFd, how: c_int) -> Result<()> {
    // SAFETY: the call takes only integers.
    checked(|| unsafe { libc::syscall(libc::SYS_shutdown, fd, how) }).map(drop)
}
