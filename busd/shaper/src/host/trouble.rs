//! Why an interface cannot be shaped or guarded, and when to try again.
//!
//! The cause may pass, as when somebody added a qdisc just as we did. But each try makes news, so news cannot be what
//! starts the next. A change to the link itself does, or else a pause that doubles.

use super::links::Link;
use std::time::{Duration, Instant};

const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);

pub struct Trouble {
    pub why: String,
    /// The end of the pause, until it has come.
    pub retry: Option<Instant>,
    pause: Duration,
    link: Link,
}

impl Trouble {
    pub fn new(why: String, link: Link, earlier: Option<&Self>) -> Self {
        let pause = earlier.map_or(FIRST_PAUSE, |earlier| LONGEST_PAUSE.min(2 * earlier.pause));
        Self { why, retry: Some(Instant::now() + pause), pause, link }
    }

    pub fn end_pause_if_over(&mut self) {
        self.retry.take_if(|retry| *retry <= Instant::now());
    }

    pub fn forbids_a_try(&self, link: &Link) -> bool {
        self.retry.is_some() && self.link == *link
    }
}
