//! What the daemon notes of a peer for the quotas' sake, and the brake on its input.

use crate::ledger::Route;
use std::time::{Duration, Instant};

/// Shorter pauses are saved up, since the event loop cannot time them.
const SHORTEST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Account {
    /// Its unique name, for the log.
    pub name: Option<Box<str>>,
    /// What is charged for its unfinished message, and to whom.
    pub unfinished: Option<(Option<u32>, usize)>,
    /// How many messages a limit has stopped, and how many pauses it has made.
    pub refused: u64,
    pub slowed: u64,
    saved_up: Duration,
    /// Until when it is not read, and which of its routes is why.
    pause: Option<(Instant, Route)>,
}

impl Account {
    /// Adds to the time for which the peer is not read: at full strain, a microsecond for each byte that it has
    /// queued. Says whether a pause begins.
    pub fn slow(&mut self, route: Route, strained_bytes: f64, now: Instant) -> bool {
        self.saved_up += Duration::from_micros(1).mul_f64(strained_bytes);
        let begins = self.saved_up >= SHORTEST_PAUSE;
        if begins {
            self.pause = Some((now + std::mem::take(&mut self.saved_up).min(LONGEST_PAUSE), route));
            self.slowed += 1;
        }
        begins
    }

    /// A pause ends early once the reader has caught up, so that a fast one never waits for its sender.
    pub fn is_paused(
        &mut self,
        now: impl FnOnce() -> Instant,
        is_strained: impl FnOnce(Route, Instant) -> bool,
    ) -> bool {
        self.pause.take_if(|&mut (until, route)| {
            let now = now();
            now >= until || !is_strained(route, now)
        });
        self.pause.is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use busway_core::{Cause, PeerId};

    #[test]
    fn short_pauses_add_up_and_long_ones_end_in_time_or_with_the_strain() {
        let route = Route {
            cause: Cause::Asked(None),
            sender: None,
            to: PeerId(std::num::NonZeroU64::MIN),
            recipient: None,
        };
        let (mut account, now) = (Account::default(), Instant::now());
        let mut after = |bytes, later, is_strained| {
            account.slow(route, bytes, now);
            account.is_paused(|| now + later, |_, _| is_strained)
        };
        assert!(!after(1500.0, Duration::ZERO, true) && after(1500.0, SHORTEST_PAUSE, true));
        assert!(after(1e9, LONGEST_PAUSE / 2, true) && !after(1e9, LONGEST_PAUSE, true));
        assert!(!after(1e9, Duration::ZERO, false));
    }
}
