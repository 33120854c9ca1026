//! Keeps the table true while the program duplicates and closes descriptors.
//!
//! The hidden unix socket is not the program's: closing it does nothing, and it moves away from a number that
//! the program wants.

use busway_lane::sys as lane_sys;
use busway_lane::{Errno, RawFd, Result};

use crate::slot::{self, Found, Slot};
use crate::{fresh, process, table};

/// The unix socket stays at or above this number, so that the program gets the low numbers it would get without
/// the library. Above 63 the kernel would have to grow the descriptor table, which is slow once there are threads.
pub const HIDDEN_FLOOR: RawFd = 48;

/// Finds a descriptor that is about to be closed, replaced or duplicated.
#[inline]
pub fn find_to_change(fd: RawFd) -> Option<Found> {
    fresh::forget(fd);
    slot::find(fd).filter(|_| process::may_change_table())
}

pub fn close(found: Found) -> Result<usize> {
    if found.hidden {
        return Ok(0);
    }
    // Linux frees the number even if `close` fails.
    vacate(found, None, || Ok(lane_sys::close(found.fd)))?
}

/// Drops a descriptor that the kernel has just given out again: it was closed behind libc's back.
pub fn forget(found: Found) {
    if !found.hidden {
        let _ = vacate(found, None, || Ok(()));
    }
}

/// Runs a system call that takes one of the program's numbers from a connection.
fn vacate<T>(found: Found, successor: Option<&'static Slot>, call: impl Fn() -> Result<T>) -> Result<T> {
    let run = || found.slot.vacate(found.fd, successor, &call).inspect(|_| found.slot.remove_descriptor());
    match found.lock(|_| run()) {
        // The step that this signal handler interrupted keeps other threads out.
        Err(Errno(libc::EDEADLK)) => run(),
        result => result,
    }
}

/// Runs a system call that duplicates a lane socket to a free number.
pub fn duplicate(found: Found, call: impl FnOnce() -> Result<usize>) -> Result<usize> {
    found.lock(|_| {
        let new = call()?;
        let fd = RawFd::try_from(new).map_err(|_| Errno(libc::EMFILE))?;
        let Ok(entry) = table::entry(fd) else { return lane_sys::close(fd).and(Err(Errno(libc::EMFILE))) };
        found.slot.add_descriptor();
        entry.set(Some(found.slot));
        Ok(new)
    })
}

/// Runs a system call that duplicates `source` onto `target`. A descriptor that is not a connection's is `None`.
pub fn replace(
    source: Option<Found>,
    target_fd: RawFd,
    target: Option<Found>,
    call: impl Fn() -> Result<usize>,
) -> Result<usize> {
    let successor = source.map(|source| source.slot);
    let entry = source.map(|_| table::entry(target_fd)).transpose()?;
    if let Some(source) = source {
        // Counted first, so that only one lock is ever held.
        source.lock(|_| {
            source.slot.add_descriptor();
            Ok(())
        })?;
    }
    let result = match target {
        Some(target) if target.hidden => evict(target, successor, call),
        Some(target) => vacate(target, successor, call),
        None => call(),
    };
    match (result, entry, successor) {
        (Ok(_), Some(entry), _) if target.is_none() => entry.set(successor),
        (Err(_), _, Some(slot)) => slot.remove_descriptor(),
        _ => {}
    }
    result
}

/// Moves the unix socket to another number, and runs the system call that replaces the old one.
fn evict(hidden: Found, successor: Option<&'static Slot>, call: impl Fn() -> Result<usize>) -> Result<usize> {
    hidden.lock(|connection| {
        let moved = connection.unix().duplicate(HIDDEN_FLOOR).or_else(|_| connection.unix().duplicate(3))?;
        let entry = table::entry(moved.raw())?;
        let result = hidden.slot.vacate(hidden.fd, successor, call)?;
        hidden.slot.set_hidden(moved.raw());
        entry.set(Some(hidden.slot));
        connection.renumber(moved).leak();
        Ok(result)
    })
}

/// Whether closing the descriptors from `first` to `last` needs [`close_range`].
pub fn range_needs_care(first: u32, last: u32) -> bool {
    fresh::forget_all();
    table::within(first, last).next().is_some() && process::may_change_table()
}

/// Closes the lane sockets in a range, and has `close_others` close what lies around the unix sockets that remain.
pub fn close_range(first: u32, last: u32, close_others: impl Fn(u32, u32) -> Result<usize>) -> Result<usize> {
    for found in table::within(first, last).filter_map(slot::find) {
        let _ = close(found);
    }
    let mut start = first;
    for kept in table::within(first, last).map(RawFd::cast_unsigned) {
        if start < kept {
            close_others(start, kept - 1)?;
        }
        start = kept + 1;
    }
    if start <= last { close_others(start, last) } else { Ok(0) }
}
