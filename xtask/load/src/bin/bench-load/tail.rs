//! The slowest calls on a busy machine: beside processes that only compute, and one that floods the bus.

use std::process::Stdio;
use std::time::{Duration, Instant};
use std::{hint, thread};

use anyhow::Result;
use busway_load::{Party, stage};

use crate::Load;
use crate::sd_bus::{Bus, NAME};

/// No call begins later, since a bus may take milliseconds for each.
const LIMIT: Duration = Duration::from_secs(3);

/// Gives the median of the calls' times, and their 99th and 99.9th percentile.
pub fn call(load: &Load) -> Result<()> {
    let (bus, _echo) = (Bus::connect(&load.address)?, Party::start("echo", Stdio::null())?);
    let mut flooder = Party::start("flooder", Stdio::null())?;
    let hogs = (0..thread::available_parallelism()?.get()).map(|_| Party::start("hog", Stdio::null()));
    let _hogs = hogs.collect::<Result<Vec<_>>>()?;
    stage::perform(|| {
        let (begun, mut times) = (Instant::now(), Vec::new());
        for number in (0..load.count).take_while(|_| begun.elapsed() < LIMIT) {
            let (call, start) = (load.fill(bus.new_call(NAME)?, number)?, stage::now());
            let reply = bus.call(&call)?;
            times.push(stage::now() - start);
            load.check(&reply, number)?;
        }
        // A bus that threw it out would have had an easier time.
        flooder.check()?;
        [500, 990, 999].into_iter().map(|permille| stage::percentile(times.clone(), permille)).collect()
    })
}

/// Broadcasts to nobody, as fast as the bus takes it.
pub fn flood(load: &Load) -> Result<()> {
    let bus = Bus::connect(&load.address)?;
    Party::report()?;
    loop {
        bus.send(&load.fill(bus.new_signal()?, 0)?)?;
        bus.flush()?;
    }
}

pub fn hog() -> Result<()> {
    Party::report()?;
    // Not `spin_loop`, at which a hypervisor may take the CPU away.
    loop {
        hint::black_box(());
    }
}
