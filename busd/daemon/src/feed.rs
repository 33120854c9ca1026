//! The feeds' sockets, and what each subscriber has lost.
//!
//! A *filtered* feed is a netlink socket with the filter, and one send reaches all of those. Any other is a unix
//! socket, for which the daemon runs the same matcher and sends. Nothing is ever queued here: a feed that has no
//! room falls behind, takes no more signals, and gets their count in their place once it has been read.

mod saved;

pub use saved::SavedFeeds;

use busway_core::Publication;
use busway_loader::{Datagram, Inventory, Publisher, Receipt};
use busway_shared::feed::{Header, Members, Scan, Topics, WINDOW};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;
use rustix::net::{Shutdown, sockopt};
use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};

/// The least time between two looks at the feeds that are behind.
const GLANCE: Duration = Duration::from_millis(1);

/// After a look the daemon waits this many times as long as it took, so that no subscriber can keep it looking.
const REST: u32 = 20;

struct Feed {
    /// A duplicate of a filtered feed's socket, or the other end of any other's.
    socket: OwnedFd,
    rules: Vec<u8>,
    /// How many signals it has missed since it was last told.
    lost: u64,
}

#[derive(Default)]
pub struct Feeds {
    /// `None` if the filter is not loaded.
    pub publisher: Option<Publisher>,
    feeds: BTreeMap<usize, Feed>,
    filtered: Members,
    unfiltered: Members,
    behind: Members,
    next_glance: Option<Instant>,
    /// Whether a task looks after the feeds that are behind.
    attended: bool,
    published: u64,
    sends: u64,
    delivered: u64,
    lost: u64,
}

impl Feeds {
    /// Adds a feed without rules, on the helper's socket if there is one. Returns the subscriber's socket.
    pub fn open(&mut self, slot: usize, filtered: Option<OwnedFd>) -> io::Result<OwnedFd> {
        let limit = crate::process::descriptor_limit();
        if self.feeds.len() as u64 >= limit / 8 {
            return Err(io::Error::other(format!(
                "feeds have used up their share of busd's {limit} descriptors"
            )));
        }
        let (ours, theirs) = match filtered.zip(self.publisher.as_mut()) {
            Some((socket, publisher)) => {
                let ours = socket.try_clone()?;
                publisher.install(ours.as_fd(), slot, &[], Topics::default()).inspect_err(|_| {
                    publisher.remove(ours.as_fd());
                })?;
                self.filtered.insert(slot);
                (ours, socket)
            }
            None => unix_pair().inspect(|_| self.unfiltered.insert(slot))?,
        };
        self.feeds.insert(slot, Feed { socket: ours, rules: Vec::new(), lost: 0 });
        Ok(theirs)
    }

    pub fn filter(&mut self, slot: usize, rules: Vec<u8>, topics: Topics) {
        let Some(feed) = self.feeds.get_mut(&slot) else { return };
        feed.rules = rules;
        if let Some(publisher) = self.publisher.as_mut().filter(|_| self.filtered.has(slot))
            && let Err(error) = publisher.install(feed.socket.as_fd(), slot, &feed.rules, topics)
        {
            tracing::warn!("ending a feed, since the kernel does not take its rules: {error}");
            self.close(slot);
        }
    }

    pub fn close(&mut self, slot: usize) {
        let Some(feed) = self.feeds.get(&slot) else { return };
        if self.unfiltered.has(slot) {
            // The half of the buffer that was kept for this. Without it the subscriber only gets EOF.
            let _ = sockopt::set_socket_send_buffer_size(&feed.socket, WINDOW);
        }
        self.send(&Datagram::notice(Header::End { lost: feed.lost }, Members::only(slot)));
        if let (Some(feed), Some(publisher)) = (self.feeds.remove(&slot), &mut self.publisher)
            && self.filtered.has(slot)
        {
            publisher.remove(feed.socket.as_fd());
        }
        for members in [&mut self.filtered, &mut self.unfiltered, &mut self.behind] {
            members.remove(slot);
        }
    }

    /// Returns whether a task must now begin to call [`Self::attend`].
    pub fn publish(&mut self, Publication { allowed, signal, bytes, stamped }: &Publication<'_>) -> bool {
        self.glance();
        let datagram = Datagram {
            header: Header::Signal { sequence: self.published + 1 },
            parts: stamped.as_ref().map_or([&[]; 2], |it| [&it.header, &it.body]),
            audience: *allowed,
            signal: Some((signal, bytes)),
            behind: self.behind,
        };
        let Receipt { taken, missed } = match stamped {
            Some(_) => self.send(&datagram),
            None => Receipt { taken: 0, missed: self.wanting(&datagram, *allowed) },
        };
        // A gap in the sequence must not tell a subscriber that its rule matched a signal which it may not have.
        self.published += u64::from(taken > 0 || !missed.is_empty());
        self.delivered += taken;
        if missed.is_empty() {
            return false;
        }
        for slot in missed.slots() {
            self.feeds.entry(slot).and_modify(|feed| feed.lost += 1);
            self.lost += 1;
        }
        let fallen = missed.without(self.behind);
        self.behind = self.behind.union(fallen);
        if stamped.is_none() {
            // They may well have room, and must not miss the next signal too.
            self.tell_losses(fallen);
        }
        !self.behind.is_empty() && !std::mem::replace(&mut self.attended, true)
    }

    /// Tells the feeds that have been read of their losses. Returns whether to call again later.
    pub fn attend(&mut self) -> bool {
        self.glance();
        self.attended = !self.behind.is_empty();
        self.attended
    }

    /// The totals for `GetStatus`.
    pub fn status(&self) -> Vec<(&'static str, u64)> {
        vec![
            ("open", self.feeds.len() as u64),
            ("filtered", self.filtered.slots().count() as u64),
            ("behind", self.behind.slots().count() as u64),
            ("published", self.published),
            ("sends", self.sends),
            ("delivered", self.delivered),
            ("lost", self.lost),
        ]
    }

    pub fn inventory(&self) -> Inventory {
        self.publisher.as_ref().map(Publisher::inventory).unwrap_or_default()
    }

    fn glance(&mut self) {
        if !self.behind.is_empty() && self.next_glance.is_none_or(|next| Instant::now() >= next) {
            let start = Instant::now();
            self.catch_up();
            self.next_glance = Some(Instant::now() + GLANCE.max(start.elapsed() * REST));
        }
    }

    /// Nothing tells the daemon that a netlink socket has been read, so it looks.
    fn catch_up(&mut self) {
        let behind = || self.feeds.iter().filter(|&(&slot, _)| self.behind.has(slot));
        let mut sockets: Vec<_> =
            behind().map(|(_, feed)| PollFd::new(&feed.socket, PollFlags::IN | PollFlags::OUT)).collect();
        if rustix::event::poll(&mut sockets, Some(&Timespec::default())).is_err() {
            return;
        }
        let mut read = Members::default();
        for ((&slot, _), events) in behind().zip(sockets.iter().map(PollFd::revents)) {
            let is_empty = self.filtered.has(slot) && !events.contains(PollFlags::IN);
            if is_empty || (self.unfiltered.has(slot) && events.contains(PollFlags::OUT)) {
                read.insert(slot);
            }
        }
        self.tell_losses(read);
    }

    /// Feeds that have lost equally many share a send.
    fn tell_losses(&mut self, feeds: Members) {
        let mut counts = BTreeMap::<_, Members>::new();
        for (slot, feed) in feeds.slots().filter_map(|slot| Some((slot, self.feeds.get(&slot)?))) {
            counts.entry(feed.lost).or_default().insert(slot);
        }
        for (count, audience) in counts {
            let told =
                audience.without(self.send(&Datagram::notice(Header::Lost { count }, audience)).missed);
            self.behind = self.behind.without(told);
            for slot in told.slots() {
                self.feeds.entry(slot).and_modify(|feed| feed.lost = 0);
            }
        }
    }

    fn send(&mut self, datagram: &Datagram<'_>) -> Receipt {
        let (filtered, mut receipt) = (datagram.audience.intersection(self.filtered), Receipt::default());
        let is_signal = u64::from(datagram.signal.is_some());
        if let Some(publisher) = self.publisher.as_mut().filter(|_| !filtered.is_empty()) {
            self.sends += is_signal;
            let sent = publisher.send(datagram);
            receipt = sent.unwrap_or_else(|_| Receipt { taken: 0, missed: self.wanting(datagram, filtered) });
        }
        for slot in self.wanting(datagram, datagram.audience.intersection(self.unfiltered)).slots() {
            let feed = self.feeds.get(&slot).filter(|_| !datagram.behind.has(slot));
            self.sends += is_signal & u64::from(feed.is_some());
            match feed.map(|feed| datagram.send_to(&feed.socket)) {
                Some(Ok(_)) => receipt.taken += 1,
                // The subscriber has closed its end, and there is nobody to tell.
                Some(Err(Errno::PIPE | Errno::CONNRESET)) => {}
                _ => receipt.missed.insert(slot),
            }
        }
        receipt
    }

    /// Those of the `feeds` that a datagram is for: what their filters would say.
    fn wanting(&self, datagram: &Datagram<'_>, mut feeds: Members) -> Members {
        let Some((signal, bytes)) = datagram.signal else { return feeds };
        for slot in feeds.slots() {
            if !self.feeds.get(&slot).is_some_and(|feed| Scan::default().matches(&*feed.rules, bytes, signal))
            {
                feeds.remove(slot);
            }
        }
        feeds
    }
}

/// The daemon's end, and the subscriber's, which cannot write.
fn unix_pair() -> io::Result<(OwnedFd, OwnedFd)> {
    let (ours, theirs) = crate::sys::packet_pair()?;
    rustix::net::shutdown(&ours, Shutdown::Read)?;
    // The kernel doubles the size, after cutting it to net.core.wmem_max. Signals get half of the most it gives.
    sockopt::set_socket_send_buffer_size(&ours, WINDOW)?;
    sockopt::set_socket_send_buffer_size(&ours, sockopt::socket_send_buffer_size(&ours)? / 4)?;
    Ok((ours, theirs))
}
