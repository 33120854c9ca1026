//! One message as an onlooker saw it: through the tap, as a monitor, or in a file.

use std::time::Duration;

#[derive(Clone, Copy, Debug)]
pub struct Record<'a> {
    /// Since the Unix epoch.
    pub time: Duration,
    /// The whole message's length.
    pub len: usize,
    /// The message, or its beginning.
    pub bytes: &'a [u8],
    /// Only the tap knows this.
    pub delivery: Option<Delivery<'a>>,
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
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Recipient {
    /// N of the unique name `:1.N`.
    pub peer: u64,
    /// It had nothing else waiting, so this message cost it a wake-up.
    pub woken: bool,
}
