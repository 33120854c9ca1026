//! The feeds' part of a [`Saved`](crate::saved::Saved).

use busway_shared::feed::MAX_FEEDS;
use serde::{Deserialize, Serialize};

use super::{Feed, FeedId, FeedOrder, Feeds};
use crate::message::Asker;
use crate::saved::Damaged;
use crate::{Bus, Host, PeerId};

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct SavedFeeds {
    feeds: Vec<SavedFeed>,
    latest_number: u64,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct SavedFeed {
    slot: usize,
    number: u64,
    peer: PeerId,
    rules: Vec<String>,
    asker: Option<Asker>,
}

impl Feeds {
    pub fn save(&self) -> SavedFeeds {
        let feeds = self.slots.iter().map(|(slot, &Feed { number, peer, ref rules, asker, .. })| SavedFeed {
            slot,
            number,
            peer,
            rules: rules.iter().map(ToString::to_string).collect(),
            asker,
        });
        SavedFeeds { feeds: feeds.collect(), latest_number: self.latest_number }
    }
}

impl Bus {
    pub(crate) fn restore_feeds(&mut self, saved: SavedFeeds, host: &mut dyn Host) -> Result<(), Damaged> {
        self.feeds.latest_number = saved.latest_number;
        let slots = saved.feeds.iter().map(|&SavedFeed { slot, number, peer, asker, .. }| {
            let feed = Feed { number, peer, uid: self.peers.uid(peer), rules: Vec::new(), asker };
            (slot < MAX_FEEDS).then_some((slot, feed)).ok_or(Damaged("a feed"))
        });
        self.feeds.slots = slots.collect::<Result<_, _>>()?;
        for SavedFeed { slot, number, peer, rules, asker } in saved.feeds {
            let rules = rules.iter().map(|text| self.restore_rule(text)).collect::<Result<_, _>>()?;
            self.feeds.by_peer.insert((peer, number), slot);
            self.set_feed_rules(slot, rules, host);
            if asker.is_some() {
                host.feed(FeedOrder::Open(FeedId { number, slot }));
            }
        }
        Ok(())
    }
}
