//! Feeds: whose they are, their rules, and their limits. The host has their sockets.
//!
//! The rules of all feeds are also filed in the ordinary index, under [`FEEDS`]. So the router leaves to the daemon
//! exactly the signals that some feed wants, and equal rules of many feeds cost the daemon as much as one.

mod publish;
mod saved;

use std::collections::{BTreeMap, HashMap};
use std::num::NonZeroU64;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use busway_shared::feed::{MAX_FEEDS, Members, Topics, encode_rule};
use busway_shared::index::Bucket;
use slab::Slab;

pub use self::publish::Publication;
pub(crate) use self::saved::SavedFeeds;
use crate::error::Error;
use crate::marshal::Writer;
use crate::message::Asker;
use crate::rule::Rule;
use crate::{Bus, Host, PeerId};

/// The subscriber that stands for all feeds. No peer has this number.
pub(crate) const FEEDS: PeerId = PeerId(NonZeroU64::new(u64::MAX - 1).unwrap());

const MAX_PER_CONNECTION: usize = 16;
const MAX_PER_USER: usize = 256;

/// The reply to Open: the feed's number, and its socket.
pub(crate) const OPENED: &str = "(th)";

/// Names a feed to the host. A slot is below [`MAX_FEEDS`] and is used again; a number never is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FeedId {
    number: u64,
    pub slot: usize,
}

/// What the bus asks of the host's feeds.
pub enum FeedOrder<'a> {
    /// Make a socket. If the bus then still [awaits](Bus::awaits_feed) it, answer with [`Bus::feed_opened`].
    Open(FeedId),
    /// These encoded rules, which have these topics, replace a feed's.
    Filter {
        slot: usize,
        rules: Vec<u8>,
        topics: Topics,
    },
    Publish(&'a Publication<'a>),
    Close {
        slot: usize,
    },
}

struct Feed {
    number: u64,
    peer: PeerId,
    uid: Option<u32>,
    rules: Vec<Rule>,
    /// The call of Open, until the host has a socket.
    asker: Option<Asker>,
}

#[derive(Default)]
pub(crate) struct Feeds {
    slots: Slab<Feed>,
    /// Each feed's slot, under its peer and its number.
    by_peer: BTreeMap<(PeerId, u64), usize>,
    /// The feeds that have a rule with this `sender`.
    by_sender: HashMap<Arc<str>, Members>,
    /// One peer of each policy class, with the feeds of that class. Empty until a signal needs it.
    audiences: Vec<(PeerId, Members)>,
    latest_number: u64,
}

impl Feeds {
    /// A peer's class may have changed.
    pub fn regroup(&mut self) {
        self.audiences.clear();
    }

    /// The rules of a peer's feeds, each with its feed's number.
    pub fn rules_of(&self, peer: PeerId) -> impl Iterator<Item = (u64, &Rule)> {
        let feeds = self.slots_of(peer).filter_map(|slot| self.slots.get(slot));
        feeds.flat_map(|feed| feed.rules.iter().map(|rule| (feed.number, rule)))
    }

    /// The slot of a peer's open feed.
    pub fn find(&self, peer: PeerId, number: u64) -> Result<usize, Error> {
        let is_open = |slot: &usize| self.slots.get(*slot).is_some_and(|feed| feed.asker.is_none());
        self.by_peer.get(&(peer, number)).copied().filter(is_open).ok_or(Error::NoSuchFeed(number))
    }

    fn slots_of(&self, peer: PeerId) -> impl Iterator<Item = usize> {
        self.by_peer.range((peer, 0)..=(peer, u64::MAX)).map(|(_, &slot)| slot)
    }
}

impl Bus {
    /// Whether a feed still waits for its socket. Its peer may have left meanwhile.
    pub fn awaits_feed(&self, id: FeedId) -> bool {
        self.feeds.slots.get(id.slot).is_some_and(|feed| feed.number == id.number && feed.asker.is_some())
    }

    /// Answers the call that asked for a feed, with the subscriber's socket or the reason that there is none.
    pub fn feed_opened(&mut self, id: FeedId, socket: Result<OwnedFd, String>, host: &mut impl Host) {
        let feed = self.feeds.slots.get_mut(id.slot).filter(|feed| feed.number == id.number);
        let Some(asker) = feed.and_then(|feed| feed.asker.take()) else { return };
        // Answers go even to a full queue, where they must not pile up descriptors.
        let room = host.backlog(asker.peer).check_room(&self.settings.limits);
        match room.and(socket.map_err(Error::NoFeedSocket)) {
            Ok(socket) => {
                self.publish_filter(id.slot, host);
                let mut body = Writer::default();
                body.u64(id.number);
                body.u32(0);
                self.send_return(asker, OPENED, body, Some(socket), host);
            }
            Err(error) => {
                self.close_feed(id.slot, host);
                self.send_error(asker, &error, host);
            }
        }
    }

    pub(crate) fn open_feed(
        &mut self,
        asker: Asker,
        rules: Vec<Rule>,
        host: &mut dyn Host,
    ) -> Result<(), Error> {
        let peer = self.peers.get(asker.peer).filter(|peer| peer.accepts_descriptors);
        let uid = peer.ok_or(Error::FeedWithoutDescriptors)?.credentials.uid;
        let feeds = &mut self.feeds;
        let counts = [
            ("connection", feeds.slots_of(asker.peer).count(), MAX_PER_CONNECTION),
            ("user", feeds.slots.iter().filter(|(_, feed)| feed.uid == uid).count(), MAX_PER_USER),
            ("bus", feeds.slots.len(), MAX_FEEDS),
        ];
        if let Some((holder, _, limit)) = counts.into_iter().find(|(_, count, limit)| count >= limit) {
            return Err(Error::TooManyFeeds(holder, limit));
        }
        feeds.latest_number += 1;
        let (number, peer) = (feeds.latest_number, asker.peer);
        let slot = feeds.slots.insert(Feed { number, peer, uid, rules: Vec::new(), asker: Some(asker) });
        feeds.by_peer.insert((peer, number), slot);
        feeds.regroup();
        self.file_feed_rules(slot, rules, host);
        host.feed(FeedOrder::Open(FeedId { number, slot }));
        Ok(())
    }

    pub(crate) fn set_feed_rules(&mut self, slot: usize, rules: Vec<Rule>, host: &mut dyn Host) {
        self.file_feed_rules(slot, rules, host);
        self.publish_filter(slot, host);
    }

    pub(crate) fn close_feed(&mut self, slot: usize, host: &mut dyn Host) {
        self.file_feed_rules(slot, Vec::new(), host);
        let Some(feed) = self.feeds.slots.try_remove(slot) else { return };
        self.feeds.by_peer.remove(&(feed.peer, feed.number));
        self.feeds.regroup();
        host.feed(FeedOrder::Close { slot });
    }

    /// Ends the feeds of a peer that is leaving, or becomes a monitor.
    pub(crate) fn close_feeds(&mut self, peer: PeerId, host: &mut dyn Host) {
        for slot in self.feeds.slots_of(peer).collect::<Vec<_>>() {
            self.close_feed(slot, host);
        }
    }

    /// A name has changed hands, and the filters whose rules have it as their `sender` follow.
    pub(crate) fn refilter_feeds(&mut self, name: &str, host: &mut dyn Host) {
        for slot in self.feeds.by_sender.get(name).into_iter().flat_map(|feeds| feeds.slots()) {
            self.publish_filter(slot, host);
        }
    }

    fn file_feed_rules(&mut self, slot: usize, rules: Vec<Rule>, host: &mut dyn Host) {
        let Some(feed) = self.feeds.slots.get_mut(slot) else { return };
        let (old, by_sender) = (std::mem::replace(&mut feed.rules, rules), &mut self.feeds.by_sender);
        for name in old.iter().filter_map(|rule| rule.sender.as_ref()) {
            if by_sender.get_mut(name).is_some_and(|feeds| feeds.remove(slot).is_empty()) {
                by_sender.remove(name);
            }
        }
        for rule in &feed.rules {
            if let Some(name) = &rule.sender {
                by_sender.entry(name.clone()).or_default().insert(slot);
            }
            self.matches.add(FEEDS, rule.clone(), &self.names, host);
        }
        for rule in &old {
            // A rule about a unique name may have gone with that name, and could never match again.
            self.matches.remove(FEEDS, rule, host).ok();
        }
    }

    fn publish_filter(&self, slot: usize, host: &mut dyn Host) {
        let Some(feed) = self.feeds.slots.get(slot).filter(|feed| feed.asker.is_none()) else { return };
        let (mut rules, mut topics) = (Vec::new(), Topics::default());
        for (bucket, rule) in feed.rules.iter().flat_map(|rule| self.buckets(rule).map(move |it| (it, rule)))
        {
            encode_rule(bucket, &rule.conditions, &mut rules);
            topics.add(bucket);
        }
        host.feed(FeedOrder::Filter { slot, rules, topics });
    }

    /// One for each owner of a rule's `sender`.
    fn buckets(&self, rule: &Rule) -> impl Iterator<Item = Bucket> {
        crate::matches::senders(rule, &self.names)
            .into_iter()
            .map(|sender| Bucket { hash: rule.hash, sender })
    }
}
