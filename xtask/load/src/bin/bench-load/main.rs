//! The load that `cargo xtask bench` puts on a bus, through the system's own sd-bus, libdbus or GDBus.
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
//! | `pause` | the longest call during a re-execution; COUNT must be 1 | unused |
//! | `fan-N` | a broadcast to idle listeners, N at a time; see [`busway_load::stage`] | listeners |
//! | `pool-work`, `pool-block` | a call by one of 32 callers, staged likewise | members |
//! | `flood` | `signal`, staged likewise | listeners |
//! | `tail` | a call on a busy machine, staged likewise | unused |
//! | `bmc` | a second of a BMC's life, staged likewise | services |
//! | `sd-bus:…`, `libdbus:…`, `gdbus:…` | see [`busway_load::properties`] | unused |
//!
//! Every other party is a process of its own. Each checks the order and the bytes of what it receives.

mod basic;
mod bmc;
mod crowd;
mod dynamic;
mod fan;
mod gdbus;
mod libdbus;
mod pause;
mod pool;
mod sd_bus;
mod tail;

use std::io;
use std::ops::Deref;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use busway_load::client::Client;
use busway_load::{Args, Party, properties, stage};

use self::sd_bus::{Bus, Message, NAME};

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
        "pause" => pause::measure(&load)?,
        "echo" => return load.echo(),
        "listen" => return load.listen(),
        "watch" => return load.watch(),
        "note" => return fan::note(&load),
        "pool-work" => return pool::run(&load, "worker"),
        "pool-block" => return pool::run(&load, "blocker"),
        "worker" => return pool::serve(&load, pool::work),
        "blocker" => return pool::serve(&load, pool::block),
        "caller" => return pool::call(&load),
        "flood" => return load.flood(),
        "tail" => return tail::call(&load),
        "flooder" => return tail::flood(&load),
        "hog" => return tail::hog(),
        "bmc" => return bmc::map(&load),
        "bmc-listener" => return bmc::listen(&load),
        kind => {
            return match kind.split_once(':').or(kind.split_once('-')) {
                Some(("fan", burst)) => fan::send(&load, burst.parse()?),
                Some(("sensors", number)) => bmc::serve(&load, number.parse()?),
                Some((Bus::LIBRARY, role)) => properties::run::<Bus>(&load, role),
                Some((libdbus::Connection::LIBRARY, role)) => {
                    properties::run::<libdbus::Connection>(&load, role)
                }
                Some((gdbus::Connection::LIBRARY, role)) => properties::run::<gdbus::Connection>(&load, role),
                _ => bail!("unknown kind of load: {kind}"),
            };
        }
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
            bus.take_name(NAME)?;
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
        let mut parties = self.listeners(role)?;
        self.broadcast(&Bus::connect(&self.address)?, &mut parties, new)
    }

    fn flood(&self) -> Result<()> {
        let (mut parties, bus) = (self.listeners("listen")?, Bus::connect(&self.address)?);
        stage::perform(|| {
            let elapsed = self.broadcast(&bus, &mut parties, Bus::new_signal)?;
            Ok(vec![elapsed.as_secs_f64() * 1e6 / f64::from(self.count)])
        })
    }

    fn listeners(&self, role: &str) -> Result<Vec<Party>> {
        (0..self.width.max(1)).map(|_| Party::start(role, Stdio::null())).collect()
    }

    fn broadcast(
        &self,
        bus: &Bus,
        parties: &mut [Party],
        new: fn(&Bus) -> Result<Message>,
    ) -> Result<Duration> {
        let started = Instant::now();
        for number in 0..self.count {
            bus.send(&self.fill(new(bus)?, number)?)?;
            if self.ends_burst(number) {
                bus.flush()?;
                parties.iter_mut().take(self.width as usize).try_for_each(Party::wait)?;
            }
        }
        // Signals that nobody receives are only known to be dealt with once the bus answers what follows.
        bus.ask_driver(c"GetId", &[])?;
        Ok(started.elapsed())
    }

    fn listen(&self) -> Result<()> {
        let bus = Bus::connect(&self.address)?;
        bus.subscribe(if self.width == 0 { c"NeverSent" } else { sd_bus::SIGNAL })?;
        self.follow(&bus, Message::is_signal)
    }

    fn watch(&self) -> Result<()> {
        let bus = Bus::connect(&self.address)?;
        bus.add_match(
            "type='signal',interface='org.freedesktop.DBus.Properties',member='PropertiesChanged',\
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
