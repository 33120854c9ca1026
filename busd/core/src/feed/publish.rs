//! Gives a broadcast to the feeds. The work is per signal and per policy class, never per feed.

use std::collections::BTreeMap;

use busway_shared::feed::{HEADER_LEN, MAX_DATAGRAM, Members, Signal, Topics};
use busway_shared::rule::Matcher;

use super::FeedOrder;
use crate::access::Target;
use crate::message::Message;
use crate::route::Letter;
use crate::rule::Rule;
use crate::{Bus, Host, Outgoing, PeerId};

/// A signal that some feed's rules match.
pub struct Publication<'a> {
    /// The feeds that the policy lets have it.
    pub allowed: Members,
    pub signal: Signal,
    /// The bytes that the signal's summary describes.
    pub bytes: &'a [u8],
    /// The signal as subscribers get it. `None` if no datagram can carry it: those who want it have lost it.
    pub stamped: Option<Outgoing>,
}

impl Bus {
    /// `sender` and `topics` are those of the buckets in which the feeds' rules match.
    pub(crate) fn feed(&mut self, letter: &Letter<'_>, sender: u64, topics: Topics, host: &mut dyn Host) {
        let allowed = self.allowed_feeds(letter, host);
        if allowed.is_empty() {
            return;
        }
        let Message { bytes, summary } = letter.message;
        let fits =
            |it: &Outgoing| HEADER_LEN + bytes.len().max(it.header.len() + it.body.len()) <= MAX_DATAGRAM;
        let stamped = letter.stamp().ok().filter(|it| it.descriptors.is_none() && fits(it));
        let signal = Signal { sender, topics, summary: summary.clone() };
        host.feed(FeedOrder::Publish(&Publication { allowed, signal, bytes, stamped }));
    }

    /// The peer of each feed whose rules match a broadcast, with those rules.
    pub(crate) fn feeds_wanting(&self, sender: u64, signal: &Message<'_>) -> Vec<(PeerId, Vec<&Rule>)> {
        let matches = |rule: &&Rule| {
            self.buckets(rule).any(|bucket| [0, sender].contains(&bucket.sender))
                && Matcher::default().matches(&*rule.conditions, &signal.bytes[..], &signal.summary)
        };
        let feeds = self.feeds.by_peer.values().filter_map(|&slot| self.feeds.slots.get(slot));
        let wishes = feeds.map(|feed| (feed.peer, feed.rules.iter().filter(matches).collect::<Vec<_>>()));
        wishes.filter(|(_, rules)| !rules.is_empty()).collect()
    }

    fn allowed_feeds(&mut self, letter: &Letter<'_>, host: &mut dyn Host) -> Members {
        let mut audiences = std::mem::take(&mut self.feeds.audiences);
        if audiences.is_empty() {
            audiences = self.audiences();
        }
        let (header, mut allowed) = (letter.message.header(), Members::default());
        for &(peer, feeds) in &audiences {
            if self.check_passage(letter.from, Target::Subscriber(peer), &header, host).is_ok() {
                allowed = allowed.union(feeds);
            }
        }
        self.feeds.audiences = audiences;
        allowed
    }

    fn audiences(&self) -> Vec<(PeerId, Members)> {
        let mut classes = BTreeMap::new();
        for (slot, feed) in &self.feeds.slots {
            if let Some(peer) = self.peers.get(feed.peer) {
                classes.entry(peer.standing.class).or_insert((feed.peer, Members::default())).1.insert(slot);
            }
        }
        classes.into_values().collect()
    }
}
