//! The load that `cargo xtask bench` puts on a bus, through the system's own sd-bus.
//!
//! `bench-load KIND ADDRESS COUNT BYTES WIDTH` prints the microseconds that one operation took:
//!
//! | KIND | operation | WIDTH |
//! |---|---|---|
//! | `call` | a call and its echo; the ADDRESS `direct` uses a socket pair and no bus | calls in flight |
//! | `signal` | a broadcast | listeners; with 0, one whose rule does not match |
//! | `property` | the same, as a PropertiesChanged that is matched by `path` and `arg0` | listeners |
//! | `crowd` | COUNT connections that stay until the input ends; it prints an empty line | rules of each |
//! | `connect` | connect, authenticate, Hello, close | unused |
//! | `fan-N` | a broadcast to idle listeners, N at a time; see [`busway_load::stage`] | listeners |
//! | `pool-work`, `pool-block` | a call by one of 32 callers, staged likewise | members |
//!
//! Every other party is a process of its own. Each checks the order and the bytes of what it receives.

mod crowd;
mod fan;
mod pool;
mod sd_bus;

use std::io;
use std::ops::Deref;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use busway_load::{Args, Party};

use self::sd_bus::{Bus, Message, NAME};

/// How many signals are sent before the listeners must catch up, so that no bus's queue overflows.
const BURST: u32 = 32;

struct Load(Args);

impl Deref for Load {
    type Target = Args;

    fn deref(&self) -> &Args {
        &self.0
    }
}

fn main() -> Result<()> {
    let load = Load(Args::begin()?);
    let elapsed = match load.kind.as_str() {
        "call" => load.call()?,
        "signal" => load.signal("listen", Bus::new_signal)?,
        "property" => load.signal("watch", Bus::new_change)?,
        "crowd" => return crowd::gather(&load),
        "connect" => load.connect()?,
        "echo" => return load.echo(),
        "listen" => return load.listen(),
        "watch" => return load.watch(),
        "note" => return fan::note(&load),
        "pool-work" => return pool::run(&load, "worker"),
        "pool-block" => return pool::run(&load, "blocker"),
        "worker" => return pool::serve(&load, pool::work),
        "blocker" => return pool::serve(&load, pool::block),
        "caller" => return pool::call(&load),
        kind => match kind.strip_prefix("fan-") {
            Some(burst) => return fan::send(&load, burst.parse()?),
            None => bail!("unknown kind of load: {kind}"),
        },
    };
    load.finish(elapsed);
    Ok(())
}

impl Load {
    fn call(&self) -> Result<Duration> {
        let (bus, stdin) = if self.address == "direct" {
            let (ours, theirs) = UnixStream::pair()?;
            (Bus::direct(ours.into(), false)?, OwnedFd::from(theirs).into())
        } else {
            (Bus::connect(&self.address)?, Stdio::null())
        };
        let _echo = Party::start("echo", stdin)?;
        let started = Instant::now();
        let mut sent = 0;
        for number in 0..self.count {
            let reply = if self.width == 1 {
                bus.call(&self.fill(bus.new_call(NAME)?, number)?)?
            } else {
                while sent < self.count && sent - number < self.width {
                    bus.send(&self.fill(bus.new_call(NAME)?, sent)?)?;
                    sent += 1;
                }
                bus.receive(Message::is_reply)?
            };
            self.check(&reply, number)?;
        }
        Ok(started.elapsed())
    }

    fn echo(&self) -> Result<()> {
        let bus;
        if self.address == "direct" {
            bus = Bus::direct(io::stdin().as_fd().try_clone_to_owned()?, true)?;
        } else {
            bus = Bus::connect(&self.address)?;
            bus.own_name(NAME)?;
        }
        Party::report()?;
        for number in 0.. {
            let call = bus.receive(Message::is_call)?;
            self.check(&call, number)?;
            bus.send(&self.fill(call.new_reply()?, number)?)?;
        }
        Ok(())
    }

    fn signal(&self, role: &str, new: fn(&Bus) -> Result<Message>) -> Result<Duration> {
        let parties = (0..self.width.max(1)).map(|_| Party::start(role, Stdio::null()));
        let mut parties = parties.collect::<Result<Vec<_>>>()?;
        let bus = Bus::connect(&self.address)?;
        let started = Instant::now();
        for number in 0..self.count {
            bus.send(&self.fill(new(&bus)?, number)?)?;
            if self.ends_burst(number) {
                bus.flush()?;
                parties.iter_mut().take(self.width as usize).try_for_each(Party::wait)?;
            }
        }
        // Signals that nobody receives are only known to be dealt with once the bus answers what follows.
        bus.ping_driver()?;
        Ok(started.elapsed())
    }

    fn listen(&self) -> Result<()> {
        let bus = Bus::connect(&self.address)?;
        bus.subscribe(if self.width == 0 { c"NeverSent" } else { sd_bus::SIGNAL })?;
        self.follow(&bus, Message::is_signal)
    }

    fn watch(&self) -> Result<()> {
        let bus = Bus::connect(&self.address)?;
        bus.ask_for(
            c"type='signal',interface='org.freedesktop.DBus.Properties',member='PropertiesChanged',\
              path='/org/busway/Load',arg0='org.busway.Load'",
        )?;
        self.follow(&bus, Message::is_change)
    }

    fn follow(&self, bus: &Bus, wanted: fn(&Message) -> Result<bool>) -> Result<()> {
        Party::report()?;
        for number in 0.. {
            self.check(&bus.receive(wanted)?, number)?;
            if self.ends_burst(number) {
                Party::report()?;
            }
        }
        Ok(())
    }

    fn connect(&self) -> Result<Duration> {
        sd_bus::load()?;
        let started = Instant::now();
        for _ in 0..self.count {
            Bus::connect(&self.address)?;
        }
        Ok(started.elapsed())
    }

    fn ends_burst(&self, number: u32) -> bool {
        (number + 1).is_multiple_of(BURST) || number + 1 == self.count
    }

    fn fill(&self, message: Message, number: u32) -> Result<Message> {
        message.append(number, &self.payload)?;
        Ok(message)
    }

    fn check(&self, message: &Message, number: u32) -> Result<()> {
        ensure!(
            message.read()? == (number, &self.payload[..]),
            "message {number} is out of order or damaged"
        );
        Ok(())
    }
}
