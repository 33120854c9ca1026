//! The functions that the hooks stand in front of: libc's, or those of the next preloaded library.
//!
//! They are looked up at load, because `dlsym` is not safe in a signal handler. One that libc lacks fails with
//! `ENOSYS`.

#![allow(unsafe_code)]

use core::ffi::{CStr, c_int, c_long, c_uint, c_ulong, c_void};
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::Relaxed;
use core::{mem, ptr};

use busway_lane::Errno;
use busway_lane::sys::MessageHeader;
use libc::{iovec, mmsghdr, pollfd, sockaddr, socklen_t, timespec};

// Cancellation unwinds out of these functions. A build that can unwind must say so, or it aborts there. One that
// cannot must not, or it needs `std`'s personality routine; its frames then have nothing to run, and are skipped.
#[cfg(panic = "abort")]
macro_rules! foreign {
    ($($signature:tt)*) => { unsafe extern "C" fn $($signature)* };
}
#[cfg(not(panic = "abort"))]
macro_rules! foreign {
    ($($signature:tt)*) => { unsafe extern "C-unwind" fn $($signature)* };
}

struct Symbol {
    name: &'static CStr,
    address: AtomicPtr<c_void>,
}

impl Symbol {
    const fn new(name: &'static str) -> Self {
        let name = match CStr::from_bytes_with_nul(name.as_bytes()) {
            Ok(name) => name,
            Err(_) => c"",
        };
        Self { name, address: AtomicPtr::new(ptr::null_mut()) }
    }

    /// Another library's constructor may call a hook before ours has run.
    #[inline]
    fn address(&self) -> *mut c_void {
        let address = self.address.load(Relaxed);
        if address.is_null() { self.look_up() } else { address }
    }

    #[cold]
    fn look_up(&self) -> *mut c_void {
        let saved = Errno::last();
        // SAFETY: the name ends in NUL.
        let mut address = unsafe { libc::dlsym(libc::RTLD_NEXT, self.name.as_ptr()) };
        if address.is_null() {
            // SAFETY: the call has no precondition. It keeps our failure from the program.
            unsafe { libc::dlerror() };
            address = missing as *mut c_void;
        }
        saved.set();
        self.address.store(address, Relaxed);
        address
    }
}

/// Serves for every signature: the caller clears the arguments away, and each result fits this one's register.
extern "C" fn missing() -> isize {
    Errno(libc::ENOSYS).set();
    -1
}

macro_rules! next {
    ($(fn $name:ident($($argument:ident: $type:ty),* $(; $dots:tt $($extra:ident),+)?) -> $result:ty;)*) => {
        #[allow(non_upper_case_globals)]
        mod symbols {
            $(pub(super) static $name: super::Symbol = super::Symbol::new(concat!(stringify!($name), "\0"));)*
        }

        pub fn look_up_all() {
            $(symbols::$name.address();)*
        }

        $(
            #[inline]
            pub unsafe fn $name($($argument: $type),* $($(, $extra: usize)+)?) -> $result {
                type Function = foreign!(($($type),* $(, $dots)?) -> $result);
                // SAFETY: this is the function's signature, and the caller keeps its contract.
                unsafe { mem::transmute::<*mut c_void, Function>(symbols::$name.address())($($argument),* $($(, $extra)+)?) }
            }
        )*
    };
}

next! {
    fn socket(domain: c_int, kind: c_int, protocol: c_int) -> c_int;
    fn connect(fd: c_int, address: *const sockaddr, len: socklen_t) -> c_int;
    fn shutdown(fd: c_int, how: c_int) -> c_int;
    fn getsockopt(fd: c_int, level: c_int, name: c_int, value: *mut c_void, len: *mut socklen_t) -> c_int;
    fn setsockopt(fd: c_int, level: c_int, name: c_int, value: *const c_void, len: socklen_t) -> c_int;
    fn getsockname(fd: c_int, address: *mut sockaddr, len: *mut socklen_t) -> c_int;
    fn getpeername(fd: c_int, address: *mut sockaddr, len: *mut socklen_t) -> c_int;
    fn epoll_ctl(epoll: c_int, operation: c_int, fd: c_int, event: *mut c_void) -> c_int;

    fn close(fd: c_int) -> c_int;
    fn close_range(first: c_uint, last: c_uint, flags: c_int) -> c_int;
    fn closefrom(first: c_int) -> ();
    fn dup(fd: c_int) -> c_int;
    fn dup2(old: c_int, new: c_int) -> c_int;
    fn dup3(old: c_int, new: c_int, flags: c_int) -> c_int;
    fn fcntl(fd: c_int, command: c_int; ... argument) -> c_int;
    fn fcntl64(fd: c_int, command: c_int; ... argument) -> c_int;
    fn ioctl(fd: c_int, request: c_ulong; ... argument) -> c_int;
    fn syscall(number: c_long; ... a, b, c, d, e, f) -> c_long;

    fn read(fd: c_int, buffer: *mut u8, len: usize) -> isize;
    fn readv(fd: c_int, pieces: *const iovec, count: c_int) -> isize;
    fn recv(fd: c_int, buffer: *mut u8, len: usize, flags: c_int) -> isize;
    fn recvfrom(
        fd: c_int, buffer: *mut u8, len: usize, flags: c_int, address: *mut sockaddr, address_len: *mut socklen_t
    ) -> isize;
    fn recvmsg(fd: c_int, header: *mut MessageHeader, flags: c_int) -> isize;
    fn recvmmsg(fd: c_int, headers: *mut mmsghdr, count: c_uint, flags: c_int, timeout: *mut timespec) -> c_int;
    fn __read_chk(fd: c_int, buffer: *mut u8, len: usize, room: usize) -> isize;
    fn __recv_chk(fd: c_int, buffer: *mut u8, len: usize, room: usize, flags: c_int) -> isize;
    fn __recvfrom_chk(
        fd: c_int, buffer: *mut u8, len: usize, room: usize, flags: c_int,
        address: *mut sockaddr, address_len: *mut socklen_t
    ) -> isize;

    fn write(fd: c_int, bytes: *const u8, len: usize) -> isize;
    fn writev(fd: c_int, pieces: *const iovec, count: c_int) -> isize;
    fn send(fd: c_int, bytes: *const u8, len: usize, flags: c_int) -> isize;
    fn sendto(
        fd: c_int, bytes: *const u8, len: usize, flags: c_int, address: *const sockaddr, address_len: socklen_t
    ) -> isize;
    fn sendmsg(fd: c_int, header: *const MessageHeader, flags: c_int) -> isize;
    fn sendmmsg(fd: c_int, headers: *mut mmsghdr, count: c_uint, flags: c_int) -> c_int;
    fn sendfile(to: c_int, from: c_int, offset: *mut i64, len: usize) -> isize;
    fn sendfile64(to: c_int, from: c_int, offset: *mut i64, len: usize) -> isize;
    fn splice(from: c_int, from_offset: *mut i64, to: c_int, to_offset: *mut i64, len: usize, flags: c_uint) -> isize;

    fn poll(entries: *mut pollfd, count: libc::nfds_t, timeout: c_int) -> c_int;
    fn pthread_testcancel() -> ();
}
