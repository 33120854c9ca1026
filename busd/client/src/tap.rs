//! The bus's tap: every message on both lanes, in a ring that this process maps.
//!
//! It takes the right to call BecomeMonitor. Unlike a monitor, it leaves the inline lane on and never makes a sender
//! wait: what finds the ring full is [lost](Tap::lost).

use std::fmt::Display;
use std::io;
use std::os::fd::AsFd;
use std::time::Duration;

use busway_shared::lane::{Atomic, NAME_WORDS};
use busway_shared::tap::{HEAD_WORDS, KEPT, VERSION, WOKEN};
use rustix::time::ClockId;
use zbus::Connection;

use crate::driver;
use crate::socket::MappedRing;

/// The most that a tap keeps of one message.
pub const MAX_KEPT: usize = *KEPT.end();

/// A ring of messages. The bus fills it until the connection that opened it ends.
pub struct Tap {
    ring: MappedRing,
    /// When the ring's clock began. It is taken once, so that setting the time disturbs no interval.
    epoch: Duration,
    record: Vec<[u8; 8]>,
}

/// A message that passed the bus.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Sighting<'a> {
    /// Since the Unix epoch.
    pub time: Duration,
    /// Whether the kernel carried it.
    pub is_inline: bool,
    /// The whole message's length.
    pub len: usize,
    /// The message with its SENDER, or its beginning.
    pub bytes: &'a [u8],
    recipients: &'a [[u8; 8]],
}

impl<'a> Sighting<'a> {
    /// The unique name of each peer that got it, and whether nothing else was waiting for that peer.
    pub fn recipients(&self) -> impl Iterator<Item = (&'a str, bool)> + use<'a> {
        self.recipients.as_chunks::<NAME_WORDS>().0.iter().map(|words| {
            let name = words.as_flattened().split(|&byte| !byte.is_ascii_graphic()).next();
            let name = name.and_then(|name| str::from_utf8(name).ok()).unwrap_or_default();
            (name, u64::from_le_bytes(words[NAME_WORDS - 1]) & WOKEN != 0)
        })
    }
}

impl Tap {
    /// Asks for a tap that keeps up to `kept` bytes of each message that a rule selects, or of every message if there
    /// is no rule. It keeps more where that makes the header whole. Rules are as for BecomeMonitor. A connection can have one tap.
    ///
    /// # Errors
    ///
    /// The bus's own, such as `AccessDenied`, or `NotSupported` if it is not accelerated.
    pub async fn open(
        connection: &Connection,
        rules: impl IntoIterator<Item: Display>,
        kept: usize,
    ) -> zbus::Result<Self> {
        let arguments =
            (driver::texts(rules), u32::try_from(kept.clamp(*KEPT.start(), MAX_KEPT)).unwrap_or(u32::MAX));
        let reply = driver::call(connection, ("org.busway.Tap1", "Open"), &arguments).await?;
        let ring = MappedRing::new(reply.body().deserialize::<zbus::OwnedFd>()?.as_fd())?;
        if ring.version.load() != VERSION {
            return Err(io::Error::other("the tap's format is newer than this program").into());
        }
        let [now, uptime] = [ClockId::Realtime, ClockId::Monotonic]
            .map(|clock| Duration::try_from(rustix::time::clock_gettime(clock)).unwrap_or_default());
        Ok(Self { ring, epoch: now.saturating_sub(uptime), record: Vec::new() })
    }

    /// Hands over what has gathered, oldest first, and nothing that comes meanwhile. Nothing wakes the reader, so call
    /// this every 10 ms or so.
    ///
    /// # Errors
    ///
    /// The first of `each`.
    pub fn drain<E>(&mut self, mut each: impl FnMut(Sighting<'_>) -> Result<(), E>) -> Result<(), E> {
        let mut left = self.ring.unread();
        self.record.clear();
        while left > 0
            && let Some(extent) = self.ring.take(&mut self.record)
        {
            left = left.saturating_sub(extent.words() as u64);
            let (head, rest) = self.record.split_at(HEAD_WORDS - 1);
            let (recipients, bytes) = rest.split_at(NAME_WORDS * extent.recipients);
            each(Sighting {
                time: self.epoch + Duration::from_nanos(u64::from_le_bytes(head[1])),
                is_inline: extent.is_inline,
                len: u64::from_le_bytes(head[0]).try_into().unwrap_or(usize::MAX),
                bytes: &bytes.as_flattened()[..extent.kept],
                recipients,
            })?;
            self.record.clear();
        }
        Ok(())
    }

    /// How many messages have found the ring full.
    pub fn lost(&self) -> u64 {
        self.ring.lost.load()
    }
}
