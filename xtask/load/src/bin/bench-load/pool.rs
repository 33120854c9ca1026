//! Many callers of one name, whose method takes a millisecond in one call of ten.

use std::ffi::CStr;
use std::io::{self, Read};
use std::process::Stdio;
use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use busway_load::client::Client;
use busway_load::{Party, stage};
use rustix::time::{ClockId, clock_gettime};

use crate::Load;
use crate::sd_bus::{Bus, Message};

const NAME: &CStr = c"org.busway.Pool";
/// Each is a process with one call in flight.
const CALLERS: u32 = 32;
const SLOW: Duration = Duration::from_millis(1);

/// Gives the elapsed time for each call, and the 99th percentile of the times that calls took.
pub fn run(load: &Load, member: &str) -> Result<()> {
    let members = (0..load.width).map(|_| Party::start(member, Stdio::null()));
    let _members = members.collect::<Result<Vec<_>>>()?;
    let (gate, latch) = io::pipe()?;
    let callers = (0..CALLERS).map(|_| Party::start("caller", gate.try_clone()?.into()));
    let mut callers = callers.collect::<Result<Vec<_>>>()?;
    stage::perform(|| {
        let (start, mut end, mut times) = (stage::now(), 0.0, Vec::new());
        drop(latch);
        for caller in &mut callers {
            let moments = caller.figures()?;
            times.extend(moments.array_windows().map(|[sent, answered]| answered - sent));
            end = moments.into_iter().fold(end, f64::max);
        }
        Ok(vec![(end - start) / times.len() as f64, stage::percentile(times, 990)?])
    })
}

/// Begins when its input ends.
pub fn call(load: &Load) -> Result<()> {
    let bus = Bus::connect(&load.address)?;
    Party::report()?;
    io::stdin().read_to_end(&mut Vec::new())?;
    // So the callers' slow calls do not all come at once.
    let first = std::process::id();
    let mut moments = vec![stage::now()];
    for number in first..first + load.count / CALLERS {
        load.check(&bus.call(&load.fill(bus.new_call(NAME)?, number)?)?, number)?;
        moments.push(stage::now());
    }
    stage::tell_and_stay(&moments)
}

pub fn serve(load: &Load, be_slow: fn()) -> Result<()> {
    let bus = Bus::connect(&load.address)?;
    bus.take_name(NAME)?;
    Party::report()?;
    loop {
        let call = bus.receive(Message::is_call)?;
        let (number, payload) = call.read()?;
        ensure!(payload == load.payload, "call {number} is damaged");
        if number.is_multiple_of(10) {
            be_slow();
        }
        bus.send(&load.fill(call.new_reply()?, number)?)?;
    }
}

/// Goes by its own time on the CPU, or members that share one would all work at once.
pub fn work() {
    let used = || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or(Duration::MAX);
    let end = used().saturating_add(SLOW);
    while used() < end {}
}

pub fn block() {
    thread::sleep(SLOW);
}
