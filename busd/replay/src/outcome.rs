//! What a replay did and cost. In JSON, times are seconds.
//!
//! Each record is counted once: as sent, as the bus's own, or as skipped.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Serialize, Serializer};

#[derive(Debug, Serialize)]
pub struct Outcome {
    /// From the first record until the last message has arrived.
    #[serde(serialize_with = "seconds")]
    pub time: Duration,
    /// From the first record's time to the latest.
    #[serde(serialize_with = "seconds")]
    pub recorded_time: Duration,
    pub cpu: Cpu,
    pub messages: Messages,
    pub peers: Peers,
    /// Only Busway has them.
    pub lanes: Option<Lanes>,
}

/// CPU time, where it can be read.
#[derive(Debug, Serialize)]
pub struct Cpu {
    /// All of its processes.
    #[serde(serialize_with = "known_seconds")]
    pub bus: Option<Duration>,
    /// The thread that played. The router runs inside its system calls, and counts here.
    #[serde(serialize_with = "known_seconds")]
    pub stand_ins: Option<Duration>,
    /// All CPUs, to the kernel's tick.
    #[serde(serialize_with = "known_seconds")]
    pub machine: Option<Duration>,
}

#[derive(Debug, Default, Serialize)]
pub struct Messages {
    pub recorded: u64,
    pub sent: u64,
    /// Those sent that the capture had cut short.
    pub padded: u64,
    /// The records of what the bus said. They are not sent: it says them again.
    pub expected_from_bus: u64,
    /// Only the reasons that occurred.
    pub skipped: BTreeMap<Skip, u64>,
    /// Calls to the bus that are not in the capture, and that keep its order, names and recipients.
    pub added: u64,
    /// From stand-ins. A broadcast counts for each recipient.
    pub received: u64,
    /// Without the answers to added calls.
    pub received_from_bus: u64,
    /// Those of the bus's messages that were errors.
    pub refused: u64,
}

/// Why a record was not played.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(into = "&str")]
pub enum Skip {
    /// The capture kept too little of it to pad it.
    Cut,
    /// The bus had closed its sender's connection.
    Disconnected,
    /// It is no valid message, or has no sender.
    Invalid,
    /// It would turn a stand-in into a monitor, or open a tap.
    Monitor,
    /// A reply whose call is not in the capture, or whose caller has left.
    NoCall,
    /// A reply to a call that did not reach the stand-in.
    Undelivered,
}

impl From<Skip> for &str {
    fn from(skip: Skip) -> Self {
        match skip {
            Skip::Cut => "cut",
            Skip::Disconnected => "disconnected",
            Skip::Invalid => "invalid",
            Skip::Monitor => "monitor",
            Skip::NoCall => "no-call",
            Skip::Undelivered => "undelivered",
        }
    }
}

#[derive(Debug, Default, Serialize)]
pub struct Peers {
    /// The stand-ins that were made.
    pub total: u64,
    pub inline: u64,
    pub most_at_once: usize,
    /// Closed before the capture said so, to make room.
    pub evicted: u64,
    /// Closed by the bus.
    pub disconnected: u64,
}

/// What Busway's counters gained.
#[derive(Debug, Serialize)]
pub struct Lanes {
    /// Why the bus is not accelerated.
    pub cause: Option<String>,
    pub kernel: u64,
    /// The messages between stand-ins that the daemon carried.
    pub daemon: u64,
}

fn seconds<S: Serializer>(time: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
    time.as_secs_f64().serialize(serializer)
}

fn known_seconds<S: Serializer>(time: &Option<Duration>, serializer: S) -> Result<S::Ok, S::Error> {
    time.map(|time| time.as_secs_f64()).serialize(serializer)
}
