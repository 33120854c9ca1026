//! Between the bus and its network helper: lines of JSON on a socket. The first is the [`Plan`](crate::Plan), the
//! others are [`Request`]s, and each is answered with a `Result` before the next is sent.
//!
//! After a re-execution the helper is an older program than the bus, for good if it cannot be replaced. So what is here
//! keeps its meaning, and a field that is added has a default.

use crate::{Flow, StreamId};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::io::{self, BufRead, Write};

/// Above the longest plan and the longest report.
const MAX_LINE: u64 = 4 << 20;

#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    SetStream {
        id: StreamId,
        flows: Vec<Flow>,
        rate: Option<u64>,
    },
    RemoveStream(StreamId),
    SetBackground {
        interface: String,
        rate: Option<u64>,
    },
    Report,
    Programs,
    /// It only renews the lease, and has no answer that a re-execution could cut off.
    Renew,
    /// Has the installed program started as a further child of the bus. The answer is its pid.
    StartSuccessor,
    /// The answer is whether that has taken over, and reads the next request. After an error it has ended.
    HandOver,
}

pub fn send(mut channel: impl Write, message: &impl Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    channel.write_all(&line)
}

pub fn receive<T: DeserializeOwned>(channel: impl BufRead) -> io::Result<T> {
    let mut line = Vec::new();
    match channel.take(MAX_LINE).read_until(b'\n', &mut line)? {
        0 => Err(io::ErrorKind::UnexpectedEof.into()),
        _ => Ok(serde_json::from_slice(&line)?),
    }
}
