//! Broadcasts to WIDTH subscribers, each a zbus program of its own. It prints the CPU time that the bus took for
//! each signal, by the scheduler's account. With `BUSWAY_BENCH_FEED` set they read feeds, and else use AddMatch.
//!
//! | KIND | A signal matches | The sender waits for the subscribers |
//! |---|---|---|
//! | `paced` | all | after each signal |
//! | `burst` | all | after 32 |
//! | `flood` | all | only at the end |
//! | `few` | one, in turn | after each signal |

use std::process::Stdio;
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, Result, bail, ensure};
use busway::feed::{Event, Feed};
use busway_load::{Args, Party};
use zbus::export::futures_core::Stream;
use zbus::{Connection, MessageStream};

const NAME: &str = "org.busway.Bench";

struct Load {
    args: Args,
    kind: String,
    burst: u32,
    /// How many different rules the subscribers have.
    sensors: u32,
}

fn main() -> Result<()> {
    let args = Args::begin()?;
    let (kind, subscriber) = match args.kind.split_once(':') {
        Some((kind, number)) => (kind.to_owned(), Some(number.parse()?)),
        None => (args.kind.clone(), None),
    };
    let (burst, sensors) = match kind.as_str() {
        "paced" => (1, 1),
        "burst" => (32, 1),
        "flood" => (args.count, 1),
        "few" => (1, args.width),
        kind => bail!("unknown kind of load: {kind}"),
    };
    let load = Load { args, kind, burst, sensors };
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let connection = zbus::connection::Builder::address(load.args.address.as_str()).build().await?;
        match subscriber {
            Some(number) => load.listen(&connection, number).await,
            None => load.send(&connection).await,
        }
    })
}

impl Load {
    async fn send(&self, connection: &Connection) -> Result<()> {
        let start = |number| Party::start(&format!("{}:{number}", self.kind), Stdio::null());
        let mut parties = (0..self.args.width).map(start).collect::<Result<Vec<_>>>()?;
        let bus = processes(connection.peer_creds().await?.process_id().context("the bus has no pid")?)?;
        let (text, before) = ("x".repeat(self.args.payload.len()), cpu_time(&bus)?);
        for number in 0..self.args.count {
            let sensor = number % self.sensors;
            connection
                .emit_signal(None::<&str>, "/", NAME, "Reading", &(sensor.to_string(), number, &text))
                .await?;
            if (number + 1) % self.burst == 0 {
                let waited = parties.iter_mut().skip(sensor as usize).step_by(self.sensors as usize);
                waited.into_iter().try_for_each(Party::wait)?;
            }
        }
        self.args.finish(cpu_time(&bus)? - before);
        Ok(())
    }

    /// Checks that each signal either arrives in its place or is reported lost.
    async fn listen(&self, connection: &Connection, number: u32) -> Result<()> {
        let mut next = number % self.sensors;
        let rule = format!("type='signal',interface='{NAME}',member='Reading',arg0='{next}'");
        let mut source = match env::var_os("BUSWAY_BENCH_FEED") {
            Some(_) => Ok(Feed::open(connection, [rule]).await?),
            None => Err(Box::pin(MessageStream::for_match_rule(rule.as_str(), connection, None).await?)),
        };
        Party::report()?;
        loop {
            let event = match &mut source {
                Ok(feed) => feed.next().await?,
                Err(stream) => std::future::poll_fn(|task| stream.as_mut().poll_next(task))
                    .await
                    .transpose()?
                    .map(Event::Signal),
            };
            let count = match event.context("the bus has gone")? {
                Event::Lost(count) => count,
                Event::Signal(signal) => {
                    ensure!(
                        signal.body().deserialize::<(&str, u32, &str)>()?.1 == next,
                        "signal {next} is missing"
                    );
                    1
                }
            };
            for _ in 0..count {
                if (next + 1).is_multiple_of(self.burst) {
                    Party::report()?;
                }
                next += self.sensors;
            }
        }
    }
}

/// The process that listens, and its children: dbus-broker is its launcher's child.
fn processes(root: u32) -> Result<Vec<u32>> {
    let is_child = |pid: &u32| {
        fs::read_to_string(format!("/proc/{pid}/status"))
            .is_ok_and(|it| it.contains(&format!("\nPPid:\t{root}\n")))
    };
    let pids = fs::read_dir("/proc")?.flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    Ok(pids.filter(is_child).chain([root]).collect())
}

/// In user space and in the kernel, of all their threads.
fn cpu_time(processes: &[u32]) -> Result<Duration> {
    let mut nanos = 0;
    for pid in processes {
        for task in fs::read_dir(format!("/proc/{pid}/task"))? {
            let figures = fs::read_to_string(task?.path().join("schedstat"))?;
            nanos += figures.split(' ').next().unwrap_or_default().parse::<u64>()?;
        }
    }
    Ok(Duration::from_nanos(nanos))
}
