//! Between the core's feeds and their sockets.

use super::peers::Peers;
use super::{Errand, Server};
use crate::feed::Feeds;
use busway_core::{FeedId, FeedOrder};
use std::os::fd::OwnedFd;

impl Peers {
    pub(super) fn obey(&mut self, order: FeedOrder<'_>) {
        match order {
            FeedOrder::Open(id) => self.errands.push_back(Errand::OpenFeed(id)),
            FeedOrder::Filter { slot, rules, topics } => self.feeds.filter(slot, rules, topics),
            FeedOrder::Publish(publication) => {
                self.errands.extend(self.feeds.publish(publication).then_some(Errand::AttendFeeds));
            }
            FeedOrder::Close { slot } => self.feeds.close(slot),
        }
    }
}

impl Server {
    pub fn feeds(&mut self) -> &mut Feeds {
        &mut self.peers.feeds
    }

    /// Answers the call that asked for a feed. `filtered` is the helper's socket for it.
    pub fn open_feed(&mut self, id: FeedId, filtered: Option<OwnedFd>) {
        if self.bus.awaits_feed(id) {
            let socket = self.peers.feeds.open(id.slot, filtered).map_err(|error| error.to_string());
            self.bus.feed_opened(id, socket, &mut self.peers);
            self.commit(None);
        }
    }
}
