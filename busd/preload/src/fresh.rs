//! Remembers the unix sockets that nobody else can know of yet.
//!
//! Only such a socket can be swapped: a duplicate, another process or an epoll set would keep the old one.
//! Forgetting a socket is always safe, and merely leaves it with the daemon.

use core::sync::atomic::AtomicI32;
use core::sync::atomic::Ordering::Relaxed;

use busway_lane::RawFd;

/// Each place holds a descriptor's complement, so that zero means none.
static PLACES: [AtomicI32; 256] = [const { AtomicI32::new(0) }; _];

#[inline]
fn place(fd: RawFd) -> Option<&'static AtomicI32> {
    PLACES.get(usize::try_from(fd).ok()? % PLACES.len())
}

pub fn remember(fd: RawFd) {
    if let Some(place) = place(fd) {
        place.store(!fd, Relaxed);
    }
}

/// Says whether the socket was fresh.
#[inline]
pub fn forget(fd: RawFd) -> bool {
    place(fd).is_some_and(|place| place.load(Relaxed) == !fd && place.swap(0, Relaxed) == !fd)
}

pub fn forget_all() {
    // Reading first leaves the page shared with the other side of a fork.
    PLACES.iter().filter(|place| place.load(Relaxed) != 0).for_each(|place| place.store(0, Relaxed));
}
