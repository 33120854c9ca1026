//! Calls into libc, and so into the library, as a C program makes them.

#![allow(unsafe_code)]

use std::os::fd::RawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::{fs, mem, ptr};

pub use libc::*;

/// A count, or `errno`.
pub type Outcome = Result<usize, c_int>;

/// Calls a function of this module or of libc.
macro_rules! c {
    ($function:ident($($argument:expr),* $(,)?)) => {{
        #[allow(unsafe_code, unused_unsafe)]
        // SAFETY: the scenarios pass pointers to live values, with their true lengths.
        let result = unsafe { $crate::sys::$function($($argument),*) };
        usize::try_from(result).map_err(|_| $crate::sys::errno())
    }};
}

unsafe extern "C" {
    pub fn fcntl64(fd: c_int, command: c_int, ...) -> c_int;
    pub fn __read_chk(fd: c_int, buffer: *mut c_void, len: usize, room: usize) -> isize;
    pub fn __recv_chk(fd: c_int, buffer: *mut c_void, len: usize, room: usize, flags: c_int) -> isize;
    pub fn __recvfrom_chk(
        fd: c_int,
        buffer: *mut c_void,
        len: usize,
        room: usize,
        flags: c_int,
        address: *mut sockaddr,
        address_len: *mut socklen_t,
    ) -> isize;
    pub safe fn closefrom(first: c_int);
    pub safe fn _exit(status: c_int) -> !;
}

pub fn errno() -> c_int {
    std::io::Error::last_os_error().raw_os_error().unwrap()
}

pub fn set_errno(number: c_int) {
    // SAFETY: libc gives each thread a valid location.
    unsafe { *__errno_location() = number };
}

/// Sets a variable while the process has one thread.
pub fn set_variable(name: &str, value: &str) {
    // SAFETY: no other thread reads the environment.
    unsafe { std::env::set_var(name, value) };
}

pub fn number(outcome: Outcome) -> RawFd {
    outcome.unwrap().try_into().unwrap()
}

pub fn len_of<T>() -> socklen_t {
    size_of::<T>().try_into().unwrap()
}

pub fn piece(bytes: &[u8]) -> iovec {
    iovec { iov_base: bytes.as_ptr().cast_mut().cast(), iov_len: bytes.len() }
}

pub fn room(bytes: &mut [u8]) -> iovec {
    iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: bytes.len() }
}

pub fn header(pieces: &mut [iovec]) -> msghdr {
    // SAFETY: the structure holds only integers and pointers.
    let empty = unsafe { mem::zeroed() };
    msghdr { msg_iov: pieces.as_mut_ptr(), msg_iovlen: pieces.len(), ..empty }
}

pub fn unix_socket(flags: c_int) -> RawFd {
    number(c!(socket(AF_UNIX, SOCK_STREAM | flags, 0)))
}

/// The bytes of a `sockaddr_un`.
pub fn address(path: &Path) -> Vec<u8> {
    [&u16::try_from(AF_UNIX).unwrap().to_ne_bytes(), path.as_os_str().as_bytes(), b"\0"].concat()
}

pub fn connect_to(fd: RawFd, path: &Path) -> Outcome {
    let address = address(path);
    c!(connect(fd, address.as_ptr().cast(), address.len().try_into().unwrap()))
}

pub fn send_bytes(fd: RawFd, bytes: &[u8], flags: c_int) -> Outcome {
    c!(send(fd, bytes.as_ptr().cast(), bytes.len(), flags))
}

pub fn receive_bytes(fd: RawFd, len: usize, flags: c_int) -> Result<Vec<u8>, c_int> {
    let mut buffer = vec![0; len];
    let count = c!(recv(fd, buffer.as_mut_ptr().cast(), len, flags))?;
    buffer.truncate(count);
    Ok(buffer)
}

/// Sends bytes with one control message that holds integers.
pub fn send_with(fd: RawFd, bytes: &[u8], kind: c_int, values: &[c_int]) -> Outcome {
    let len = size_of::<cmsghdr>() + size_of_val(values);
    let mut control = [&[len.try_into().unwrap(), 0, SOL_SOCKET, kind], values, &[0]].concat();
    let mut pieces = [piece(bytes)];
    let header =
        msghdr { msg_control: control.as_mut_ptr().cast(), msg_controllen: len, ..header(&mut pieces) };
    c!(sendmsg(fd, &raw const header, 0))
}

/// One `recvmsg` with room for `count` descriptors. Returns the bytes, the descriptors and the flags.
pub fn receive_with(fd: RawFd, len: usize, count: usize, flags: c_int) -> (Vec<u8>, Vec<RawFd>, c_int) {
    let (mut buffer, mut control) = (vec![0; len], vec![0; 4 + count]);
    let mut pieces = [room(&mut buffer)];
    let (msg_control, msg_controllen) = (control.as_mut_ptr().cast(), size_of_val(&control[..]));
    let mut header = msghdr { msg_control, msg_controllen, ..header(&mut pieces) };
    buffer.truncate(c!(recvmsg(fd, &raw mut header, flags)).unwrap());
    let end = if header.msg_controllen == 0 { 4 } else { usize::try_from(control[0]).unwrap() / 4 };
    (buffer, control[4..end].to_vec(), header.msg_flags)
}

pub fn option<T: Default>(fd: RawFd, name: c_int) -> T {
    let (mut value, mut len) = (T::default(), len_of::<T>());
    c!(getsockopt(fd, SOL_SOCKET, name, (&raw mut value).cast(), &raw mut len)).unwrap();
    value
}

pub fn set_option<T>(fd: RawFd, name: c_int, value: T) {
    c!(setsockopt(fd, SOL_SOCKET, name, (&raw const value).cast(), len_of::<T>())).unwrap();
}

/// Asks the kernel, behind the library's back.
pub fn is_lane(fd: RawFd) -> bool {
    let (mut domain, mut len) = (0, len_of::<c_int>());
    c!(syscall(SYS_getsockopt, fd, SOL_SOCKET, SO_DOMAIN, &raw mut domain, &raw mut len)).unwrap();
    domain != AF_UNIX
}

pub fn is_open(fd: RawFd) -> bool {
    c!(fcntl(fd, F_GETFD)).is_ok()
}

pub fn open_descriptors() -> Vec<RawFd> {
    let names = fs::read_dir("/proc/self/fd").unwrap().map(|entry| entry.unwrap().file_name());
    let listed: Vec<RawFd> = names.map(|name| name.to_str().unwrap().parse().unwrap()).collect();
    listed.into_iter().filter(|fd| is_open(*fd)).collect()
}

pub fn await_input(fd: RawFd) {
    c!(poll(&mut pollfd { fd, events: POLLIN, revents: 0 }, 1, -1)).unwrap();
}

/// Shows that `fd` can be an ordinary descriptor: what is written to it comes out of its pipe. This neither
/// allocates nor goes through `dup2`, which would tell the library about the number.
pub fn works_as_a_pipe(fd: RawFd) -> bool {
    let (mut ends, mut byte) = ([0; 2], 0u8);
    c!(pipe(ends.as_mut_ptr())).unwrap();
    let reader = number(c!(syscall(SYS_fcntl, ends[0], F_DUPFD, 200)));
    if ends[1] != fd {
        c!(syscall(SYS_dup3, ends[1], fd, 0)).unwrap();
    }
    let works = c!(write(fd, c"x".as_ptr().cast(), 1)) == Ok(1)
        && c!(read(reader, (&raw mut byte).cast(), 1)) == Ok(1);
    for end in [ends[0], ends[1], reader, fd] {
        let _ = c!(close(end));
    }
    works && byte == b'x'
}

pub fn handle(signal: c_int, flags: c_int, handler: extern "C" fn(c_int)) {
    // SAFETY: the structure holds only integers and a nullable pointer.
    let empty = unsafe { mem::zeroed() };
    let action = sigaction { sa_sigaction: handler as usize, sa_flags: flags, ..empty };
    c!(sigaction(signal, &raw const action, ptr::null_mut())).unwrap();
}

/// Waits for a child, which must have succeeded.
#[track_caller]
pub fn reap(child: Outcome) {
    let mut status = -1;
    c!(waitpid(number(child), &raw mut status, 0)).unwrap();
    assert_eq!(status, 0, "the child failed");
}

/// Runs `work` in the child that `forked` has just made, and returns the parent's result.
pub fn in_child(forked: Outcome, work: impl FnOnce()) -> Outcome {
    if forked == Ok(0) {
        work();
        _exit(0);
    }
    forked
}

/// Runs `work` as a child of `vfork` does: in this memory, with a copy of the descriptors.
pub fn in_vfork_child(mut work: &dyn Fn() -> bool) -> Outcome {
    extern "C" fn start(work: *mut c_void) -> c_int {
        // SAFETY: the parent sleeps, and keeps the closure alive.
        (!unsafe { (*work.cast::<&dyn Fn() -> bool>())() }).into()
    }
    let mut stack = vec![0u128; 1 << 16];
    let top = stack.as_mut_ptr_range().end;
    c!(clone(start, top.cast(), CLONE_VM | CLONE_VFORK | SIGCHLD, (&raw mut work).cast()))
}

/// Starts a thread that reads `fd` for ever, cancels it once `ready` returns, and says whether it ended so.
pub fn reader_is_cancelled(fd: RawFd, ready: impl FnOnce()) -> bool {
    type Start = extern "C-unwind" fn(usize) -> usize;
    unsafe extern "C-unwind" {
        #[link_name = "read"]
        fn cancellable_read(fd: c_int, buffer: *mut u8, len: usize) -> isize;
        fn pthread_create(thread: *mut pthread_t, attributes: usize, start: Start, argument: usize) -> c_int;
    }
    extern "C-unwind" fn start(fd: usize) -> usize {
        // SAFETY: the buffer has one byte, and this frame has no destructor.
        unsafe { cancellable_read(fd.try_into().unwrap(), &mut 0, 1) }.cast_unsigned() & 1
    }
    let (mut thread, mut result) = (0, ptr::null_mut());
    // SAFETY: the thread's handle is ours to write.
    assert_eq!(unsafe { pthread_create(&raw mut thread, 0, start, fd.try_into().unwrap()) }, 0);
    ready();
    assert_eq!((c!(pthread_cancel(thread)), c!(pthread_join(thread, &raw mut result))), (Ok(0), Ok(0)));
    result.addr() == usize::MAX
}

/// Waits until every other thread of this process sleeps.
pub fn await_sleepers() {
    busway_tests::eventually("the other threads sleep", || {
        let states = fs::read_dir("/proc/self/task")
            .unwrap()
            .map(|task| fs::read_to_string(task.unwrap().path().join("stat")));
        states.flatten().filter(|state| !state.contains(") S ")).count() == 1
    });
}

unsafe extern "C" {
    /// Runs no handlers, and passes no hook.
    pub fn _Fork() -> pid_t;
}
