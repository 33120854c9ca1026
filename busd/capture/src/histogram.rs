//! Counts in buckets that double: 0, 1, 2, 3 to 4, 5 to 8, and so on.

const BUCKETS: usize = 66;

#[derive(Clone, Debug)]
pub struct Histogram {
    counts: [u64; BUCKETS],
}

/// How many values lay from `from` to `to`, both included.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
pub struct Bucket {
    pub from: u64,
    pub to: u64,
    pub count: u64,
}

impl Default for Histogram {
    fn default() -> Self {
        Self { counts: [0; _] }
    }
}

impl Histogram {
    pub fn add(&mut self, value: u64) {
        let index = value.checked_sub(1).map_or(0, |below| 1 + u64::BITS - below.leading_zeros());
        if let Some(count) = self.counts.get_mut(index as usize) {
            *count += 1;
        }
    }

    /// How many values there are.
    pub fn count(&self) -> u64 {
        self.counts.iter().sum()
    }

    /// From the first bucket that holds anything to the last.
    pub fn buckets(&self) -> Vec<Bucket> {
        let top = |index: u32| index.checked_sub(1).map_or(0, |power| 2_u64.saturating_pow(power));
        let bucket = |(&count, index): (&u64, u32)| Bucket {
            from: index.checked_sub(1).map_or(0, |below| top(below) + 1),
            to: top(index),
            count,
        };
        let end = self.counts.iter().rposition(|&count| count > 0).map_or(0, |last| last + 1);
        self.counts.iter().zip(0..).take(end).map(bucket).skip_while(|bucket| bucket.count == 0).collect()
    }
}
