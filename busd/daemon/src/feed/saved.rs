//! The feeds' sockets in the [state](crate::state). The core gives them their rules again.

use super::{Feed, Feeds};
use busway_core::saved::{Damaged, Fd, Keep, Kept};
use busway_shared::feed::MAX_FEEDS;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub struct SavedFeeds {
    feeds: Vec<SavedFeed>,
    /// The signals published, the sends, the deliveries and the losses.
    totals: [u64; 4],
}

#[derive(Serialize, Deserialize)]
struct SavedFeed {
    slot: usize,
    socket: Fd,
    is_filtered: bool,
    /// What it has lost, if it is behind.
    lost: Option<u64>,
}

impl Feeds {
    pub fn save(&self, keep: &mut Keep) -> SavedFeeds {
        let feeds = self.feeds.iter().map(|(&slot, feed)| SavedFeed {
            slot,
            socket: keep.fd(&feed.socket),
            is_filtered: self.filtered.has(slot),
            lost: self.behind.has(slot).then_some(feed.lost),
        });
        SavedFeeds { feeds: feeds.collect(), totals: [self.published, self.sends, self.delivered, self.lost] }
    }

    /// A task must then [attend](Self::attend).
    pub fn restore(&mut self, saved: SavedFeeds, kept: &mut Kept) -> Result<(), Damaged> {
        [self.published, self.sends, self.delivered, self.lost] = saved.totals;
        for SavedFeed { slot, socket, is_filtered, lost } in saved.feeds {
            if slot >= MAX_FEEDS {
                return Err(Damaged("a feed"));
            }
            self.feeds
                .insert(slot, Feed { socket: kept.fd(socket)?, rules: Vec::new(), lost: lost.unwrap_or(0) });
            if is_filtered { &mut self.filtered } else { &mut self.unfiltered }.insert(slot);
            if lost.is_some() {
                self.behind.insert(slot);
            }
        }
        Ok(())
    }
}
