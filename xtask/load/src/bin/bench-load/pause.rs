//! The longest that a call waits for its echo while the bus is re-executed. `BUSWAY_BENCH_BUSDCTL` names `busdctl`.

use std::env;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use busway_load::Party;

use crate::Load;
use crate::sd_bus::{Bus, NAME};

/// Made once the new bus has answered, which may have left work for later.
const LATER_CALLS: u32 = 2000;

pub fn measure(load: &Load) -> Result<Duration> {
    let (bus, _echo) = (Bus::connect(&load.address)?, Party::start("echo", Stdio::null())?);
    let mut busdctl = Command::new(env::var_os("BUSWAY_BENCH_BUSDCTL").context("set BUSWAY_BENCH_BUSDCTL")?);
    let mut busdctl = busdctl.args(["--address", &load.address, "reexec"]).spawn()?;
    let (mut number, mut later, mut longest) = (0, 0, Duration::ZERO);
    while later < LATER_CALLS {
        let started = Instant::now();
        let reply = bus.call(&load.fill(bus.new_call(NAME)?, number)?)?;
        longest = longest.max(started.elapsed());
        load.check(&reply, number)?;
        number += 1;
        later += u32::from(busdctl.try_wait()?.is_some());
    }
    ensure!(busdctl.wait()?.success(), "the bus was not re-executed");
    Ok(longest)
}
