//! The connections of this process.
//!
//! A slot is reused but never freed, so a hook can lock whatever the table showed it, and then check that the
//! descriptor is still the slot's. A descriptor is closed only under that lock: no step ever uses a number that
//! has become something else.

use core::ptr;
use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::{AtomicBool, AtomicI32, AtomicUsize};

use busway_lane::{Connection, Errno, Guard, RawFd, Result};

use crate::process::{self, ForkLock};
use crate::sys::{self, Link};
use crate::table;

const NONE: RawFd = -1;

static FIRST: Link<Slot> = Link::new();

pub struct Slot {
    pub state: ForkLock<Option<Connection>>,
    taken: AtomicBool,
    /// Counts the connections that the slot has held.
    generation: AtomicUsize,
    /// By how many numbers the program knows the lane socket.
    descriptors: AtomicUsize,
    /// The number of the unix socket.
    hidden: AtomicI32,
    /// A number that the kernel may have given out again, though the table still shows this slot.
    closing: AtomicI32,
    next: Link<Slot>,
}

pub fn all() -> impl Iterator<Item = &'static Slot> {
    core::iter::successors(FIRST.get(), |slot| slot.next.get())
}

impl Slot {
    fn take_vacant() -> Result<&'static Self> {
        if let Some(slot) = all().find(|slot| !slot.taken.swap(true, SeqCst)) {
            return Ok(slot);
        }
        let slot = sys::leak(Self {
            state: ForkLock::new(None),
            taken: AtomicBool::new(true),
            generation: AtomicUsize::new(0),
            descriptors: AtomicUsize::new(0),
            hidden: AtomicI32::new(NONE),
            closing: AtomicI32::new(NONE),
            next: Link::new(),
        })?;
        loop {
            let first = FIRST.get();
            slot.next.set(first);
            if FIRST.replace(first, Some(slot)) {
                return Ok(slot);
            }
        }
    }

    /// Makes `fd` a descriptor of the connection, if `place` succeeds in putting the lane socket there.
    pub fn install(fd: RawFd, connection: Connection, place: impl FnOnce() -> Result<()>) -> Result<()> {
        let hidden = connection.unix().raw();
        let entries = [table::entry(fd)?, table::entry(hidden)?];
        let slot = Self::take_vacant()?;
        let mut locked = slot.lock()?;
        *locked.state = Some(connection);
        slot.hidden.store(hidden, SeqCst);
        let result = place();
        if result.is_ok() {
            slot.add_descriptor();
            entries.iter().for_each(|entry| entry.set(Some(slot)));
        }
        locked.tidy();
        result
    }

    #[inline]
    fn lock(&'static self) -> Result<Locked> {
        Ok(Locked { slot: self, state: self.state.lock.lock()? })
    }

    pub fn add_descriptor(&self) {
        self.descriptors.fetch_add(1, SeqCst);
    }

    /// With the last one the connection ends: at once, or when this thread's step is over.
    pub fn remove_descriptor(&'static self) {
        self.descriptors.fetch_sub(1, SeqCst);
        self.tidy();
    }

    #[inline]
    fn tidy(&'static self) {
        if self.descriptors.load(SeqCst) == 0
            && let Ok(mut locked) = self.lock()
        {
            locked.tidy();
        }
    }

    /// Runs a system call that frees or replaces `fd`, and then gives its place in the table to `successor`.
    /// In the other order, a racing write would reach the bare socket.
    pub fn vacate<T>(
        &'static self,
        fd: RawFd,
        successor: Option<&'static Self>,
        call: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let outer = self.closing.swap(fd, SeqCst);
        let result = call();
        if result.is_ok() {
            table::pass_on(fd, self, successor);
        }
        self.closing.store(outer, SeqCst);
        result
    }

    /// See [`Connection::share`].
    pub fn share(&self, lane: impl FnOnce() -> Option<RawFd>) {
        if let Ok(mut state) = self.state.lock.lock()
            && let Some(connection) = state.as_mut()
        {
            connection.share(lane);
        }
    }

    /// One of the lane socket's numbers. It stays that while the caller holds the lock.
    pub fn lane(&self) -> Option<RawFd> {
        let is_ours = |fd| table::get(fd).is_some_and(|slot| ptr::eq(slot, self));
        table::within(0, u32::MAX).find(|&fd| is_ours(fd) && fd != self.hidden.load(SeqCst))
    }

    pub fn set_hidden(&self, fd: RawFd) {
        self.hidden.store(fd, SeqCst);
    }
}

struct Locked {
    slot: &'static Slot,
    state: Guard<'static, Option<Connection>>,
}

impl Locked {
    /// Ends a connection that the program has no descriptor of.
    #[inline]
    fn tidy(&mut self) {
        if self.slot.descriptors.load(SeqCst) == 0 && self.state.is_some() {
            self.end();
        }
    }

    #[cold]
    fn end(&mut self) {
        let slot = self.slot;
        let _ = slot.vacate(slot.hidden.load(SeqCst), None, || Ok(self.state.take().map(drop)));
        slot.generation.fetch_add(1, SeqCst);
        slot.taken.store(false, SeqCst);
    }
}

/// A descriptor that belonged to a connection when it was looked up.
#[derive(Clone, Copy)]
pub struct Found {
    pub slot: &'static Slot,
    pub fd: RawFd,
    /// It is the unix socket, which the program never opened.
    pub hidden: bool,
    generation: usize,
}

#[inline]
pub fn find(fd: RawFd) -> Option<Found> {
    table::get(fd).and_then(|_| confirm(fd))
}

#[inline(never)]
fn confirm(fd: RawFd) -> Option<Found> {
    if !process::may_read_table() {
        return None;
    }
    loop {
        let slot = table::get(fd)?;
        let found = Found {
            slot,
            fd,
            generation: slot.generation.load(SeqCst),
            hidden: slot.hidden.load(SeqCst) == fd,
        };
        if slot.closing.load(SeqCst) == fd {
            // Wait for the thread that closes it. If that is this one, the number is not the slot's to
            // answer for: the caller is the closing itself, or a signal handler that runs after it.
            slot.lock().ok()?;
        } else if found.is_current() {
            return Some(found);
        }
    }
}

impl Found {
    #[inline]
    fn is_current(&self) -> bool {
        table::get(self.fd).is_some_and(|slot| ptr::eq(slot, self.slot))
            && self.slot.generation.load(SeqCst) == self.generation
    }

    /// Runs a step under the connection's lock. Fails with `EBADF` if the descriptor has been closed since, and
    /// with `EDEADLK` in a signal handler that interrupted another step.
    #[inline]
    pub fn lock<T>(&self, step: impl FnOnce(&mut Connection) -> Result<T>) -> Result<T> {
        let mut locked = self.slot.lock()?;
        let result = match locked.state.as_mut() {
            Some(connection) if self.is_current() => step(connection),
            _ => Err(Errno(libc::EBADF)),
        };
        locked.tidy();
        drop(locked);
        // A signal handler may have closed the last descriptor between the two lines above.
        self.slot.tidy();
        result
    }
}
