//! Decides whether a `connect` gets a lane, and puts the lane socket in the place of the program's.
//!
//! The program's socket is untouched until the last step, so any failure leaves it to connect the ordinary way.

use core::ffi::{c_int, c_void};

use busway_lane::sys::{self as lane_sys, Address, OptionValue, Timeout};
use busway_lane::{Listener, RawFd};

use crate::descriptors::HIDDEN_FLOOR;
use crate::slot::Slot;
use crate::{process, sys};

/// The D-Bus libraries that do all their reading and writing through libc.
const LIBRARIES: [&[u8]; 6] = [
    b"libsystemd.so",
    b"libsystemd-shared",
    b"libsystemd-core",
    b"libbasu.so",
    b"libdbus-1.so",
    b"libgio-2.0.so",
];

/// Connects the fresh socket `fd` to the bus at `path`, with a lane. `caller` is the code that asked.
pub fn connect(fd: RawFd, path: &[u8], caller: *const c_void) -> Option<()> {
    if !is_wanted(caller) {
        return None;
    }
    let listener = Listener::find(path)?;
    // A socket that survives `exec` would reach a program that knows nothing of the lane, and a name in the file
    // system cannot be moved to another socket.
    let name = Address::local(fd).ok()?;
    if !(process::is_owner() && lane_sys::closes_on_exec(fd) && name.path().is_empty()) {
        return None;
    }
    let flags = lane_sys::status_flags(fd).ok()?;
    process::watch().ok()?;

    let (mut connection, lane) = listener.hand_over().ok()??;
    if connection.unix().raw() < HIDDEN_FLOOR {
        connection.renumber(connection.unix().duplicate(HIDDEN_FLOOR).ok()?);
    }
    let unix = connection.unix().raw();
    copy_options(fd, unix);
    lane_sys::set_status_flags(lane.raw(), flags).ok()?;
    connection.set_nonblocking(flags & libc::O_NONBLOCK != 0);
    Slot::install(fd, connection, || {
        lane.duplicate_onto(fd)?;
        if !name.is_unnamed() {
            // sd-bus describes itself in an abstract name, which is free now. Nothing depends on it.
            let _ = name.bind(unix);
        }
        Ok(())
    })
    .ok()
}

fn is_wanted(caller: *const c_void) -> bool {
    sys::with_variable(c"BUSWAY_INLINE", |setting| match setting {
        b"off" => false,
        b"force" => true,
        _ => sys::with_object_at(caller, |path| {
            let name = path.rsplit(|byte| *byte == b'/').next().unwrap_or(path);
            LIBRARIES.iter().any(|library| name.starts_with(library))
        }),
    })
}

/// Gives the unix socket what the program set before it connected, as far as this process still may.
fn copy_options(from: RawFd, to: RawFd) {
    for (name, forced) in [(libc::SO_SNDBUF, libc::SO_SNDBUFFORCE), (libc::SO_RCVBUF, libc::SO_RCVBUFFORCE)] {
        let Ok(size) = lane_sys::option::<c_int>(from, name) else { continue };
        for setter in [name, forced] {
            if lane_sys::option(to, name) != Ok(size) {
                // The kernel reports twice what it is told.
                let _ = lane_sys::set_option(to, setter, size / 2);
            }
        }
    }
    copy_option::<c_int>(from, to, libc::SO_PASSCRED);
    copy_option::<c_int>(from, to, libc::SO_PASSSEC);
    copy_option::<Timeout>(from, to, libc::SO_RCVTIMEO);
    copy_option::<Timeout>(from, to, libc::SO_SNDTIMEO);
}

fn copy_option<T: OptionValue>(from: RawFd, to: RawFd, name: c_int) {
    if let Ok(value) = lane_sys::option::<T>(from, name)
        && value != T::default()
    {
        let _ = lane_sys::set_option(to, name, value);
    }
}
