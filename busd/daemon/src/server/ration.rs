//! How many lines clients can cause in the log. Each user has a ration, so that one cannot hide another's lines.

use std::collections::HashMap;
use std::hash::{BuildHasher, Hash};
use std::time::{Duration, Instant};

const PERIOD: Duration = Duration::from_secs(10);
const LINES_PER_USER: u32 = 100;

/// Users beyond these share the ration of those without a uid.
const MAX_USERS: usize = 64;

/// Whose ration a line about a message takes: that of the higher uid, since either end can bring such lines about, and
/// no regular user may silence a system account.
pub fn payer(sender: Option<u32>, recipient: Option<Option<u32>>) -> Option<u32> {
    Some(sender?.max(recipient.unwrap_or(sender)?))
}

#[derive(Default)]
pub struct Ration {
    since: Option<Instant>,
    lines: HashMap<Option<u32>, u32>,
    /// By the hash of its subject: when a line was last logged, and how often it was left out since.
    told: HashMap<u64, (Instant, u64)>,
}

#[derive(Debug, PartialEq, Eq)]
enum Share {
    Line,
    /// The first line too many.
    Exhausted,
    Nothing,
}

impl Ration {
    /// Whether to log another line about this user. The log tells when the answer becomes no.
    pub fn allows(&mut self, uid: Option<u32>) -> bool {
        self.allows_at(uid, Instant::now())
    }

    /// The same for a line that a flood would repeat, which is logged once a period and so leaves its user's ration
    /// to the others. Gives how often it was left out.
    pub fn allows_again(&mut self, uid: Option<u32>, subject: impl Hash) -> Option<u64> {
        self.allows_again_at(uid, subject, Instant::now())
    }

    fn allows_again_at(&mut self, uid: Option<u32>, subject: impl Hash, now: Instant) -> Option<u64> {
        let subject = self.told.hasher().hash_one(subject);
        let repeats = match self.told.get_mut(&subject) {
            Some((told, repeats)) if now - *told < PERIOD => {
                *repeats += 1;
                return None;
            }
            Some((_, repeats)) => *repeats,
            None => 0,
        };
        self.allows_at(uid, now).then(|| {
            self.told.insert(subject, (now, 0));
            repeats
        })
    }

    fn allows_at(&mut self, uid: Option<u32>, now: Instant) -> bool {
        let share = self.take(uid, now);
        if share == Share::Exhausted {
            let who = uid.map_or("somebody".into(), |uid| format!("uid {uid}"));
            tracing::warn!("{who} causes too many lines like these; leaving them out for up to {PERIOD:?}");
        }
        share == Share::Line
    }

    fn take(&mut self, uid: Option<u32>, now: Instant) -> Share {
        if self.since.is_none_or(|since| now - since >= PERIOD) {
            self.since = Some(now);
            self.lines.clear();
            self.told.retain(|_, (told, _)| now - *told < 6 * PERIOD);
        }
        let has_own = self.lines.len() < MAX_USERS || self.lines.contains_key(&uid);
        let lines = self.lines.entry(uid.filter(|_| has_own)).or_default();
        let earlier = std::mem::replace(lines, lines.saturating_add(1));
        match earlier {
            ..LINES_PER_USER => Share::Line,
            LINES_PER_USER => Share::Exhausted,
            _ => Share::Nothing,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_silences_one_user_for_one_period() {
        let (mut ration, now) = (Ration::default(), Instant::now());
        assert!((0..LINES_PER_USER).all(|_| ration.take(Some(1), now) == Share::Line));
        let next = [1, 1, 2].map(|uid| ration.take(Some(uid), now));
        assert_eq!(next, [Share::Exhausted, Share::Nothing, Share::Line]);
        assert_eq!(ration.take(Some(1), now + PERIOD), Share::Line);
    }

    #[test]
    fn a_repeated_line_comes_once_a_period_with_its_count_and_hides_no_other() {
        let (mut ration, now) = (Ration::default(), Instant::now());
        let lines = (0..1000).filter_map(|_| ration.allows_again_at(Some(1), "flood", now));
        assert_eq!(lines.collect::<Vec<_>>(), [0]);
        assert_eq!(ration.allows_again_at(Some(1), "other", now), Some(0));
        assert_eq!(ration.allows_again_at(Some(1), "flood", now + PERIOD), Some(999));
    }

    #[test]
    fn a_line_about_two_users_takes_the_ration_of_the_less_trusted() {
        for (one, other) in [(Some(0), Some(1000)), (Some(1000), None)] {
            assert_eq!(
                [payer(one, Some(other)), payer(other, Some(one)), payer(one, None)],
                [other, other, one]
            );
        }
    }

    #[test]
    fn many_users_do_not_make_many_lines() {
        let (mut ration, now) = (Ration::default(), Instant::now());
        let lines = (0..10_000).filter(|&uid| ration.take(Some(uid), now) == Share::Line).count();
        assert_eq!(lines, MAX_USERS + LINES_PER_USER as usize);
    }
}
