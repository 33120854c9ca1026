//! Plays recorded D-Bus traffic against a private bus of any kind, with a stand-in for each recorded peer.
//!
//! It takes two passes over a capture. A [`Census`] learns who owned which name when the capture began, and a
//! [`Player`] then sends the messages. Memory does not grow with the capture's length.
//!
//! ```no_run
//! # use std::{fs::File, path::Path};
//! # use busway_capture::Reader;
//! # use busway_replay::{Census, Options, Player, PrivateBus};
//! # fn main() -> anyhow::Result<()> {
//! let (mut census, mut reader) = (Census::default(), Reader::new(File::open("boot.pcapng")?)?);
//! while let Some(record) = reader.read_noting(|peer| census.meet(peer))? {
//!     census.note(&record);
//! }
//! let bus = PrivateBus::start(Path::new("dbus-daemon"))?;
//! let mut player = Player::new(bus.address(), census, Options::default())?;
//! let mut reader = Reader::new(File::open("boot.pcapng")?)?;
//! while let Some(record) = reader.read()? {
//!     player.play(&record)?;
//! }
//! println!("{:?}", player.finish()?.cpu.bus);
//! # Ok(()) }
//! ```

#![forbid(unsafe_code)]

mod audience;
mod cast;
mod census;
mod link;
mod meter;
mod outcome;
mod player;
mod private_bus;
mod probe;
mod rule;
mod stage;
mod wire;

use std::num::NonZeroUsize;
use std::time::Duration;

pub use census::Census;
pub use outcome::{Cpu, Lanes, Messages, Outcome, Peers, Skip};
pub use player::{Options, Player};
pub use private_bus::PrivateBus;

const BUS_PATH: &str = "/org/freedesktop/DBus";

/// How long a bus may be silent when it owes an answer.
const TIMEOUT: Duration = Duration::from_secs(25);

/// The most names, calls or rules that any one table remembers.
const TABLE: NonZeroUsize = NonZeroUsize::new(16_384).expect("not zero");

fn is_unique(name: &str) -> bool {
    name.starts_with(':')
}
