//! The reader's side of the bus's tap.

use anyhow::Result;
use busway_capture::Record;
use zbus::Connection;

/// The most that the tap keeps of one message.
pub const MAX_KEPT: usize = 1 << 20;

pub struct Tap {}

impl Tap {
    /// Opens a tap that keeps `kept` bytes of each message that a rule selects, or of every message if there is no
    /// rule. It lasts as long as the connection. Gives `None` if this bus has no tap for these rules.
    pub async fn open(_: &Connection, _rules: &[String], _kept: usize) -> Result<Option<Self>> {
        Ok(None)
    }

    /// Hands over what has gathered, oldest first. Nothing wakes the reader: call it every 10 ms or so.
    pub fn drain(&mut self, _each: impl FnMut(Record<'_>) -> Result<()>) -> Result<()> {
        Ok(())
    }

    /// How many messages have found the ring full.
    pub fn lost(&self) -> u64 {
        0
    }
}
