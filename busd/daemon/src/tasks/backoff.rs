//! Waiting for what no event announces: soon at first, and then ever more rarely.

use std::time::Duration;
use tokio::time::Instant;

const SHORTEST: Duration = Duration::from_millis(1);
const LONGEST: Duration = Duration::from_millis(250);

pub struct Backoff {
    since: Instant,
}

impl Backoff {
    pub fn new() -> Self {
        Self { since: Instant::now() }
    }

    pub fn has_lasted(&self, deadline: Duration) -> bool {
        self.since.elapsed() >= deadline
    }

    /// Sleeps for a quarter of the time waited so far, which bounds the delay that it adds.
    pub async fn pause(&self) {
        tokio::time::sleep((self.since.elapsed() / 4).clamp(SHORTEST, LONGEST)).await;
    }

    /// Pauses until `done`, which is told whether the deadline has passed.
    pub async fn until(deadline: Duration, mut done: impl FnMut(bool) -> bool) {
        let backoff = Self::new();
        while !done(backoff.has_lasted(deadline)) {
            backoff.pause().await;
        }
    }
}
