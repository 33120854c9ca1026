//! One message as an onlooker saw it: through the tap, as a monitor, or in a file.

use std::time::Duration;

use crate::Header;

#[derive(Clone, Copy, Debug)]
pub struct Record<'a> {
    /// Since the Unix epoch.
    pub time: Duration,
    /// The whole message's length.
    pub len: usize,
    /// The message, or its beginning.
    pub bytes: &'a [u8],
    /// The tap knows this. A monitor may work out a part of it: see [`Lane::Unknown`].
    pub delivery: Option<Delivery<'a>>,
}

impl<'a> Record<'a> {
    /// `None` if the bytes do not begin a D-Bus message.
    pub fn header(&self) -> Option<Header<'a>> {
        Header::parse(self.bytes)
    }

    pub fn is_whole(&self) -> bool {
        self.bytes.len() >= self.len
    }

    /// `inline` or `daemon`, if that is known.
    pub fn lane(&self) -> Option<&'static str> {
        self.delivery?.lane.name()
    }

    pub fn recipients(&self) -> Option<u64> {
        Some(self.delivery?.recipients.len() as u64)
    }

    pub fn wakeups(&self) -> Option<u64> {
        let delivery = self.delivery.filter(|delivery| delivery.lane != Lane::Unknown)?;
        Some(delivery.recipients.iter().filter(|recipient| recipient.woken).count() as u64)
    }
}

/// What the bus did with a message.
#[derive(Clone, Copy, Debug)]
pub struct Delivery<'a> {
    pub lane: Lane,
    /// Empty if nobody wanted it, it was refused, or it was for the bus itself.
    pub recipients: &'a [Recipient],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Lane {
    Inline,
    Daemon,
    /// The recipients were worked out from names and match rules, and [`Recipient::woken`] means nothing.
    Unknown,
}

impl Lane {
    pub fn name(self) -> Option<&'static str> {
        match self {
            Self::Inline => Some("inline"),
            Self::Daemon => Some("daemon"),
            Self::Unknown => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Recipient {
    /// N of the unique name `:1.N`.
    pub peer: u64,
    /// It had nothing else waiting, so this message cost it a wake-up.
    pub woken: bool,
}

/// Who is behind a connection. A capture keeps this, since the process is gone by the time that it is read.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Identity {
    /// The unique name.
    pub connection: String,
    /// One of its well-known names.
    pub name: Option<String>,
    pub pid: Option<u32>,
    /// The process chooses this text.
    pub process: Option<String>,
}
