//! The descriptors that are on their way to clients, of which the bus can afford only so many.
//!
//! Its limit on open files bounds two things: the descriptors in its queues, and apart from those, the ones that
//! it has written and no client has read. Each peer gets a small part of either, whatever the configuration says,
//! so that one which stops reading hurts only itself.

use crate::connection::Stall;
use crate::sys;
use busway_shared::wire::MAX_DESCRIPTORS;
use rustix::io::Errno;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

/// How long a message waits while the kernel refuses its descriptors.
const REFUSAL_PATIENCE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug)]
pub struct Budget {
    open_files: usize,
}

impl Budget {
    pub fn of_this_process() -> Self {
        Self { open_files: crate::process::descriptor_limit().try_into().unwrap_or(usize::MAX) }
    }

    /// How many a queue may hold and still take a message, while all queues together hold `total`. It shrinks as
    /// they fill, so that something is always left for a peer that reads.
    pub fn queued(self, total: usize) -> usize {
        (self.open_files / 3).saturating_sub(total) / 4
    }

    /// How many connections without Hello may be served, each with up to three descriptors. As many more may wait.
    pub fn incomplete(self) -> usize {
        (self.open_files / 16).clamp(1, 16 * 1024)
    }

    /// How many may wait in all inboxes together for the rest of their message.
    pub fn unclaimed(self) -> usize {
        (self.open_files / 8).max(MAX_DESCRIPTORS)
    }

    /// The default of a user's quota: half of what all queues may hold, and at least one message's worth.
    pub fn of_user(self) -> usize {
        (self.open_files / 6).max(MAX_DESCRIPTORS)
    }

    /// The default of a user's quota on connections, each of which takes a descriptor.
    pub fn connections_of_user(self) -> usize {
        self.open_files / 4
    }

    /// How many may wait in one peer's socket.
    pub fn unread(self) -> usize {
        (self.open_files / 64).min(64)
    }
}

/// Why a queued message with descriptors is dropped.
#[derive(Clone, Copy, Debug, thiserror::Error)]
pub enum Loss {
    #[error("the bus's user has more descriptors in flight than the bus's limit on open files; raise that")]
    InFlight,
    #[error("the kernel does not pass its descriptors to the recipient: {0}")]
    Refused(Errno),
    #[error(
        "it carries a unix socket, and the recipient has read nothing for the {0:?} of pending_fd_timeout"
    )]
    Stale(Duration),
}

impl Loss {
    pub fn error_name(self) -> &'static str {
        match self {
            Self::InFlight | Self::Stale(_) => "org.freedesktop.DBus.Error.LimitsExceeded",
            Self::Refused(_) => "org.freedesktop.DBus.Error.NotSupported",
        }
    }
}

/// The descriptors written to a socket since it was last seen empty.
pub struct Unread {
    count: usize,
    most: usize,
    /// Since when the kernel has refused all that the bus tried to write here.
    refused_since: Option<Instant>,
}

impl Unread {
    pub fn new(budget: Budget) -> Self {
        Self { count: 0, most: budget.unread(), refused_since: None }
    }

    /// Checks that `socket` may be given `more`. An empty one takes any number.
    pub fn check_room(&mut self, socket: impl AsFd, more: usize) -> Result<(), Stall> {
        if more > 0 && self.count > 0 && self.count + more > self.most {
            if !sys::is_drained(socket) {
                return Err(Stall::Room);
            }
            self.count = 0;
        }
        Ok(())
    }

    pub fn count(&self) -> usize {
        self.count
    }

    pub fn add(&mut self, written: usize) {
        self.count += written;
        self.refused_since.take_if(|_| written > 0);
    }

    /// Notes that the kernel refused descriptors, and says whether to try again. It counts the unread ones of all
    /// processes of the bus's user, so that is mostly over soon. But clients can also keep it up for ever, and
    /// endless waiting would let them silence this peer.
    pub fn outwaits_refusal(&mut self, now: Instant) -> bool {
        now - *self.refused_since.get_or_insert(now) < REFUSAL_PATIENCE
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::io::{Read, Write};
    use std::os::unix::net::UnixStream;

    const BUDGET: Budget = Budget { open_files: 1024 };

    #[test]
    fn readers_that_stop_one_after_another_never_use_up_the_budget() {
        let mut total = 0;
        for _ in 0..10 {
            let share = (1..).take_while(|&queued| queued <= BUDGET.queued(total + queued)).count();
            assert!(share > 0);
            total += share;
        }
        assert!(total < 1024 / 3);
    }

    #[test]
    fn a_refusal_is_waited_out_for_a_while_and_anew_after_a_success() {
        let (mut unread, start) = (Unread::new(BUDGET), Instant::now());
        let later = start + REFUSAL_PATIENCE;
        assert!(unread.outwaits_refusal(start) && !unread.outwaits_refusal(later));
        unread.add(0);
        assert!(!unread.outwaits_refusal(later));
        unread.add(1);
        assert!(unread.outwaits_refusal(later));
    }

    #[test]
    fn a_socket_with_its_share_takes_no_more_descriptors_until_it_is_read() {
        let (mut bus, mut client) = UnixStream::pair().unwrap();
        let mut unread = Unread::new(BUDGET);
        assert_eq!(unread.check_room(&bus, 253), Ok(()));
        bus.write_all(b"x").unwrap();
        unread.add(15);
        assert_eq!([0, 1, 2].map(|more| unread.check_room(&bus, more)), [Ok(()), Ok(()), Err(Stall::Room)]);
        client.read_exact(&mut [0]).unwrap();
        assert_eq!(unread.check_room(&bus, 2), Ok(()));
    }
}
