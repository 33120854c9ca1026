//! Broadcasts to idle listeners: the time from the first send until the last listener has them all.
//!
//! The listeners only note the time, and tell it at the end, so that nothing but the signals wakes anyone.

use std::process::Stdio;
use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use busway_load::{Party, stage};

use crate::Load;
use crate::sd_bus::{self, Bus, Message};

/// Between bursts the sender sleeps this long, and then as long again for each eight deliveries.
const PAUSE: Duration = Duration::from_micros(400);

/// Gives the median of the bursts, divided by their length.
pub fn send(load: &Load, burst: u32) -> Result<()> {
    ensure!(load.width > 0 && burst > 0, "a fan needs a listener and a signal");
    ensure!(load.count.is_multiple_of(burst), "the count must be a multiple of {burst}");
    let listeners = (0..load.width).map(|_| Party::start("note", Stdio::null()));
    let mut listeners = listeners.collect::<Result<Vec<_>>>()?;
    let bus = Bus::connect(&load.address)?;
    stage::perform(|| {
        let mut starts = Vec::new();
        for first in (0..load.count).step_by(burst as usize) {
            let signals = (first..first + burst).map(|number| load.fill(bus.new_signal()?, number));
            let signals = signals.collect::<Result<Vec<_>>>()?;
            starts.push(stage::now());
            signals.iter().try_for_each(|signal| bus.send(signal))?;
            bus.flush()?;
            thread::sleep(PAUSE + PAUSE * load.width * burst / 8);
        }
        let mut longest = vec![0.0; starts.len()];
        for listener in &mut listeners {
            let ends = listener.figures()?.into_iter().skip(burst as usize - 1).step_by(burst as usize);
            for ((longest, start), end) in longest.iter_mut().zip(&starts).zip(ends) {
                *longest = (end - start).max(*longest);
            }
        }
        Ok(vec![stage::percentile(longest, 500)? / f64::from(burst)])
    })
}

pub fn note(load: &Load) -> Result<()> {
    let (bus, mut times) = (Bus::connect(&load.address)?, Vec::with_capacity(load.count as usize));
    bus.subscribe(sd_bus::SIGNAL)?;
    Party::report()?;
    for number in 0..load.count {
        let signal = bus.receive(Message::is_signal)?;
        times.push(stage::now());
        load.check(&signal, number)?;
    }
    stage::tell_and_stay(&times)
}
