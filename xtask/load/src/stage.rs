//! Loads whose parties come before the measurement and leave after it, so that the bus's wake-ups are those of the
//! operations alone. Such a load prints an empty line when it is ready, begins at a byte on its input, prints its
//! figures on one line, and ends with its input.

use std::io::{self, Read};

use anyhow::{Context, Result};
use rustix::time::{ClockId, clock_gettime};

use crate::Party;

pub fn perform(operations: impl FnOnce() -> Result<Vec<f64>>) -> Result<()> {
    Party::report()?;
    io::stdin().read_exact(&mut [0]).context("nobody gave the word to begin")?;
    tell(&operations()?);
    io::copy(&mut io::stdin(), &mut io::sink())?;
    Ok(())
}

/// Gives a party's [`Party::figures`], and waits to be killed.
pub fn tell_and_stay(figures: &[f64]) -> ! {
    tell(figures);
    loop {
        std::thread::park();
    }
}

fn tell(figures: &[f64]) {
    println!("{}", figures.iter().map(f64::to_string).collect::<Vec<_>>().join(" "));
}

/// In microseconds, and the same for all processes.
pub fn now() -> f64 {
    let time = clock_gettime(ClockId::Monotonic);
    time.tv_sec as f64 * 1e6 + time.tv_nsec as f64 / 1e3
}

pub fn percentile(mut values: Vec<f64>, permille: usize) -> Result<f64> {
    values.sort_by(f64::total_cmp);
    values.get(values.len() * permille / 1000).copied().context("there was no operation")
}
