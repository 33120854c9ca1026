//! What feeds wait for: a socket from the helper, and a subscriber that has fallen behind.

use super::Daemon;
use super::backoff::Backoff;
use crate::helper::{Request, exactly};
use busway_core::FeedId;
use std::rc::Rc;

pub async fn open(daemon: Rc<Daemon>, id: FeedId) {
    let can_filter = daemon.with(|server| server.feeds().publisher.is_some());
    let filtered = if can_filter {
        exactly(daemon.stock.ask(Request::Feed).await).ok().map(|[socket]| socket)
    } else {
        None
    };
    daemon.with(|server| server.open_feed(id, filtered));
}

/// Lives only while some feed is behind, so that it is told of its loss even if no signal follows.
pub async fn attend(daemon: Rc<Daemon>) {
    let backoff = Backoff::new();
    while daemon.with(|server| server.feeds().attend()) {
        backoff.pause().await;
    }
}
