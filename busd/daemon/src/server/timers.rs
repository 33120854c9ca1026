//! The core's timers, in the order of their expiry.

use rustc_hash::FxHashMap;
use std::collections::BTreeSet;
use std::hash::Hash;
use tokio::time::Instant;

pub struct Timers<T> {
    queue: BTreeSet<(Instant, T)>,
    deadlines: FxHashMap<T, Instant>,
}

impl<T: Copy + Ord + Hash> Timers<T> {
    pub fn new() -> Self {
        Self { queue: BTreeSet::new(), deadlines: FxHashMap::default() }
    }

    /// Returns whether it is now the first to expire.
    pub fn set(&mut self, token: T, deadline: Instant) -> bool {
        self.cancel(token);
        self.deadlines.insert(token, deadline);
        self.queue.insert((deadline, token));
        self.queue.first() == Some(&(deadline, token))
    }

    pub fn cancel(&mut self, token: T) {
        if let Some(deadline) = self.deadlines.remove(&token) {
            self.queue.remove(&(deadline, token));
        }
    }

    pub fn all(&self) -> impl Iterator<Item = (T, Instant)> {
        self.queue.iter().map(|&(deadline, token)| (token, deadline))
    }

    pub fn next(&self) -> Option<Instant> {
        self.queue.first().map(|&(deadline, _)| deadline)
    }

    pub fn take_expired(&mut self, now: Instant) -> Option<T> {
        let &(_, token) = self.queue.first().filter(|&&(deadline, _)| deadline <= now)?;
        self.cancel(token);
        Some(token)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::time::Duration;

    #[test]
    fn timers_expire_once_and_in_order_unless_cancelled() {
        let (mut timers, start) = (Timers::new(), Instant::now());
        let at = |seconds| start + Duration::from_secs(seconds);
        let first = [('a', 5), ('b', 9), ('c', 2), ('d', 3)].map(|(token, when)| timers.set(token, at(when)));
        assert_eq!(first, [true, false, true, false]);
        timers.cancel('d');
        assert_eq!([(); 3].map(|()| timers.take_expired(at(5))), [Some('c'), Some('a'), None]);
        assert_eq!(timers.next(), Some(at(9)));
    }
}
