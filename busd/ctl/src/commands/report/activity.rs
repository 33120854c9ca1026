//! Messages over time, in a fixed number of slots that widen as the capture goes on.

use std::time::Duration;

use serde::Serialize;

use crate::figures::summary::in_microseconds;

const MAX_SLOTS: usize = 160;

#[derive(Serialize)]
pub struct Activity {
    #[serde(rename = "slot_microseconds", serialize_with = "in_microseconds")]
    pub slot: Duration,
    pub messages: Vec<u64>,
}

impl Default for Activity {
    fn default() -> Self {
        // It doubles to 1 ms, and later to about a second.
        Self { slot: Duration::from_micros(125), messages: Vec::new() }
    }
}

impl Activity {
    /// Counts a message that came so long after the first.
    pub fn add(&mut self, at: Duration) {
        let index = loop {
            match usize::try_from(at.as_nanos() / self.slot.as_nanos()) {
                Ok(index @ ..MAX_SLOTS) => break index,
                _ => self.messages = self.messages.chunks(2).map(|pair| pair.iter().sum()).collect(),
            }
            self.slot = self.slot.saturating_mul(2);
        };
        self.messages.resize(self.messages.len().max(index + 1), 0);
        if let Some(count) = self.messages.get_mut(index) {
            *count += 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slots_widen_and_keep_every_message_in_its_place() {
        let mut activity = Activity::default();
        [0, 1, 9, 1000].map(Duration::from_millis).into_iter().for_each(|at| activity.add(at));
        assert_eq!(activity.slot, Duration::from_millis(8));
        assert_eq!((&activity.messages[..3], &activity.messages[124..]), (&[2, 1, 0][..], &[0, 1][..]));
        activity.add(Duration::MAX);
        assert_eq!(activity.messages.first(), Some(&4));
    }
}
