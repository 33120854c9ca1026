//! What the loads of `cargo xtask bench` share. Each is a program in `src/bin`, run as
//! `PROGRAM KIND ADDRESS COUNT BYTES WIDTH`, which prints the microseconds that one operation took.

pub mod client;
pub mod properties;
pub mod stage;
pub mod value;

use std::env;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use rustix::process::{Signal, set_parent_process_death_signal};

/// A lost message would otherwise stop the run for good.
const DEADLINE: Duration = Duration::from_secs(120);

/// How many signals are sent before the listeners must catch up, so that no bus's queue overflows.
const BURST: u32 = 32;

/// The command line. Each program says what its kinds are, and what the width means to them.
pub struct Args {
    pub kind: String,
    pub address: String,
    pub count: u32,
    pub payload: Vec<u8>,
    pub width: u32,
}

impl Args {
    /// Also sees to it that this process ends with its parent, and by the deadline.
    pub fn begin() -> Result<Self> {
        let Ok([kind, address, count, bytes, width]) =
            <[_; 5]>::try_from(env::args().skip(1).collect::<Vec<_>>())
        else {
            bail!("expected KIND ADDRESS COUNT BYTES WIDTH");
        };
        set_parent_process_death_signal(Some(Signal::KILL))?;
        renew_deadline();
        let payload = (0..=250).cycle().take(bytes.parse()?).collect();
        Ok(Self { kind, address, count: count.parse()?, payload, width: width.parse()? })
    }

    pub fn ends_burst(&self, number: u32) -> bool {
        (number + 1).is_multiple_of(BURST) || number + 1 == self.count
    }

    /// Prints the result, given the time of all operations.
    pub fn finish(&self, elapsed: Duration) {
        println!("{}", elapsed.as_secs_f64() * 1e6 / f64::from(self.count));
    }
}

pub fn renew_deadline() {
    die_after(DEADLINE);
}

pub fn lift_deadline() {
    die_after(Duration::ZERO);
}

/// Not a thread: a second one makes each use of a descriptor dearer.
#[allow(unsafe_code)]
fn die_after(deadline: Duration) {
    // SAFETY: the call takes an integer.
    unsafe { libc::alarm(deadline.as_secs().try_into().unwrap_or(u32::MAX)) };
}

/// This program again, in another role. It reports with a byte on its standard output.
pub struct Party(Child);

impl Party {
    /// Starts it, and waits until it is ready.
    pub fn start(role: &str, stdin: Stdio) -> Result<Self> {
        let mut command = Command::new(env::current_exe()?);
        command.arg(role).args(env::args().skip(2)).stdin(stdin).stdout(Stdio::piped());
        let mut party = Self(command.spawn()?);
        party.wait()?;
        Ok(party)
    }

    pub fn wait(&mut self) -> Result<()> {
        self.0.stdout.as_mut().context("no pipe")?.read_exact(&mut [0]).context("another party failed")
    }

    /// Fails if it has ended.
    pub fn check(&mut self) -> Result<()> {
        self.0.try_wait()?.map_or(Ok(()), |status| bail!("another party ended ({status})"))
    }

    /// What it passes to [`stage::tell_and_stay`].
    pub fn figures(&mut self) -> Result<Vec<f64>> {
        let line = BufReader::new(self.0.stdout.as_mut().context("no pipe")?).lines().next();
        Ok(line.context("another party failed")??.split(' ').map(str::parse).collect::<Result<_, _>>()?)
    }

    pub fn report() -> Result<()> {
        Ok(io::stdout().write_all(b"\n")?)
    }
}

impl Drop for Party {
    fn drop(&mut self) {
        // It may have ended already.
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
