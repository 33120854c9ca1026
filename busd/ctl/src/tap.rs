//! The bus's tap, as a source of records.

use anyhow::{Context, Result};
use busway::tap::Sighting;
use busway_capture::{Delivery, Lane, Recipient, Record, peer_number};
use zbus::Connection;

pub use busway::tap::MAX_KEPT;

pub struct Tap {
    ring: busway::tap::Tap,
    recipients: Vec<Recipient>,
}

impl Tap {
    /// Opens a tap that keeps `kept` bytes of each message that a rule selects, or of every message if there is no
    /// rule. It lasts as long as the connection. Gives `None` if the bus refuses: BecomeMonitor then serves, or tells why not.
    pub async fn open(connection: &Connection, rules: &[String], kept: usize) -> Result<Option<Self>> {
        let ring = match busway::tap::Tap::open(connection, rules, kept).await {
            Err(zbus::Error::MethodError(..) | zbus::Error::FDO(_)) => return Ok(None),
            ring => ring.context("cannot open the bus's tap")?,
        };
        Ok(Some(Self { ring, recipients: Vec::new() }))
    }

    /// Hands over what has gathered, oldest first. Nothing wakes the reader: call it every 10 ms or so.
    pub fn drain(&mut self, mut each: impl FnMut(Record<'_>) -> Result<()>) -> Result<()> {
        self.ring.drain(|sighting @ Sighting { time, is_inline, len, bytes, .. }| {
            let recipient = |(name, woken): (&str, _)| Some(Recipient { peer: peer_number(name)?, woken });
            self.recipients.clear();
            self.recipients.extend(sighting.recipients().filter_map(recipient));
            let lane = if is_inline { Lane::Inline } else { Lane::Daemon };
            let delivery = Some(Delivery { lane, recipients: &self.recipients });
            each(Record { time, len, bytes, delivery })
        })
    }

    /// How many messages have found the ring full.
    pub fn lost(&self) -> u64 {
        self.ring.lost()
    }
}
