//! Which connection each descriptor belongs to.
//!
//! Every hook reads this table, so reading takes no lock. Its parts are made when first written and never freed:
//! in a process that has no lane, a lookup is one load.

use busway_lane::sys::Mapping;
use busway_lane::{Errno, RawFd, Result};

use crate::slot::Slot;
use crate::sys::{Link, Links};

const PART: usize = 4096;

/// Covers the kernel's default ceiling of 2²⁰ descriptors.
static PARTS: [Link<Links<Slot, PART>>; 256] = [const { Link::new() }; _];

#[inline]
fn existing(fd: RawFd) -> Option<&'static Link<Slot>> {
    let index = usize::try_from(fd).ok()?;
    PARTS.get(index / PART)?.get()?.0.get(index % PART)
}

#[inline]
pub fn get(fd: RawFd) -> Option<&'static Slot> {
    existing(fd)?.get()
}

/// The place for a descriptor.
pub fn entry(fd: RawFd) -> Result<&'static Link<Slot>> {
    let part =
        usize::try_from(fd).ok().and_then(|index| PARTS.get(index / PART)).ok_or(Errno(libc::EBADF))?;
    part.get_or_make(|| Ok(Mapping::<Links<Slot, PART>>::private()?.leak()))?;
    existing(fd).ok_or(Errno(libc::EBADF))
}

/// Gives a descriptor's place to `successor`, unless another connection has taken it since it was closed.
pub fn pass_on(fd: RawFd, slot: &'static Slot, successor: Option<&'static Slot>) {
    if let Some(entry) = existing(fd) {
        entry.replace(Some(slot), successor);
    }
}

/// The descriptors from `first` to `last` that belong to a connection, in ascending order.
pub fn within(first: u32, last: u32) -> impl Iterator<Item = RawFd> {
    let (first, end) = (first as usize, last as usize + 1);
    let parts = PARTS.iter().enumerate().filter(|(_, part)| part.get().is_some());
    parts
        .flat_map(move |(index, _)| (index * PART).max(first)..((index + 1) * PART).min(end))
        .filter_map(|index| RawFd::try_from(index).ok())
        .filter(|fd| get(*fd).is_some())
}
