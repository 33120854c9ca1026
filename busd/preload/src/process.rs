//! Tells the process that owns the table from its children.
//!
//! A child of `fork`, `_Fork` or a raw `clone` has a copy of the table, and adopts it. A child of `vfork` has the
//! parent's own table but different descriptors: it must not change the table, and once it has changed its
//! descriptors it must not believe it either.

#![allow(unsafe_code)]

use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::{AtomicBool, AtomicI32};

use busway_lane::sys::process_id;
use busway_lane::{Lock, Result};

use crate::sys::{self, Link, ThreadFlag};
use crate::{fresh, slot};

/// The process that the library's memory describes.
static OWNER: AtomicI32 = AtomicI32::new(0);

/// Zero in a copy of the memory that has not been adopted. Made with the first lane, as is [`ASTRAY`], so that other
/// programs do not pay for it.
static ADOPTED: Link<AtomicI32> = Link::new();

/// Set while the thread may be a child of `vfork` that has changed its descriptors.
static ASTRAY: Link<ThreadFlag> = Link::new();

/// Whether that has ever been set, which spares most programs the question.
static HAS_STRAYED: AtomicBool = AtomicBool::new(false);

pub fn start() {
    // SAFETY: the functions are safe, and glibc forgets them if the library is unloaded.
    if unsafe { libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child)) } == 0 {
        OWNER.store(process_id(), SeqCst);
    }
}

/// Prepares for a first lane.
pub fn watch() -> Result<()> {
    ASTRAY.get_or_make(|| sys::leak(ThreadFlag::new()?))?;
    ADOPTED.get_or_make(|| sys::leak_wiped_on_fork(1)).map(drop)
}

/// Asks the kernel.
pub fn is_owner() -> bool {
    process_id() == OWNER.load(SeqCst)
}

/// Whether the table describes this thread's descriptors. It makes a system call only after a fork.
#[inline]
pub fn may_read_table() -> bool {
    if ADOPTED.get().is_some_and(|adopted| adopted.load(SeqCst) == 0) {
        in_child();
    }
    let Some(astray) = ASTRAY.get().filter(|astray| HAS_STRAYED.load(SeqCst) && astray.get()) else {
        return true;
    };
    let back = is_owner();
    astray.set(!back);
    back
}

/// Called before one of a connection's descriptors is closed, replaced or duplicated.
pub fn may_change_table() -> bool {
    let owner = may_read_table() && is_owner();
    if !owner && let Some(astray) = ASTRAY.get() {
        HAS_STRAYED.store(true, SeqCst);
        astray.set(true);
    }
    owner
}

/// A connection's lock, which `fork` holds so that the child finds no step half done.
pub struct ForkLock<T> {
    pub lock: Lock<T>,
    held_for_fork: AtomicBool,
}

impl<T> ForkLock<T> {
    pub const fn new(value: T) -> Self {
        Self { lock: Lock::new(value), held_for_fork: AtomicBool::new(false) }
    }

    /// Frees the lock if this thread took it for a fork, and not for a step that a signal handler interrupted.
    fn release(&self) {
        if self.lock.is_held_by_this_thread() && self.held_for_fork.swap(false, SeqCst) {
            // SAFETY: its guard was forgotten.
            unsafe { self.lock.force_unlock() };
        }
    }
}

/// Prepares the connections for a copy of this process.
pub fn share_connections() {
    if may_read_table() {
        slot::all().for_each(|slot| slot.share(|| slot.lane()));
    }
}

extern "C" fn before_fork() {
    // This also adopts a copy, which may hold the locks of threads that it did not inherit.
    share_connections();
    for slot in slot::all() {
        if let Ok(guard) = slot.state.lock.lock() {
            core::mem::forget(guard);
            slot.state.held_for_fork.store(true, SeqCst);
        }
    }
}

extern "C" fn in_parent() {
    fresh::forget_all();
    slot::all().for_each(|slot| slot.state.release());
}

#[cold]
extern "C" fn in_child() {
    OWNER.store(process_id(), SeqCst);
    fresh::forget_all();
    for slot in slot::all() {
        slot.state.release();
        if !slot.state.lock.is_held_by_this_thread() {
            slot.state.held_for_fork.store(false, SeqCst);
            // SAFETY: no other thread came along, so a guard of theirs is never used.
            unsafe { slot.state.lock.force_unlock() };
        }
        slot.share(|| None);
    }
    if let Some(adopted) = ADOPTED.get() {
        adopted.store(1, SeqCst);
    }
}
