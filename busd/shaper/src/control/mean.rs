//! A moving average over time, for samples at any intervals.

use serde::{Deserialize, Serialize};

/// It starts as the plain mean of what it has seen, and goes on to forget exponentially.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Mean {
    sum: f64,
    weight: f64,
}

impl Mean {
    /// `value` has held for `elapsed` seconds. What is `span` seconds old counts 1/e as much.
    pub fn add(&mut self, value: f64, elapsed: f64, span: f64) {
        let kept = (-elapsed / span).exp();
        self.sum = self.sum * kept + value * (1.0 - kept);
        self.weight = self.weight * kept + (1.0 - kept);
    }

    pub fn get(self) -> f64 {
        if self.weight > 0.0 { self.sum / self.weight } else { 0.0 }
    }
}
