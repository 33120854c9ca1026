//! Checks the promises about order and loss against what each client wrote down.
//!
//! A client records a send *before* it makes it, so a killed client's history is complete, and only its last
//! send is in doubt. Causality is worked out afterwards from the histories, with vector clocks.

mod check;
#[cfg(test)]
mod tests;

use serde::{Deserialize, Serialize};

pub use check::{Clause, Violation, check};

/// What one client did and saw, in its own order.
#[derive(Clone, Debug)]
pub struct History {
    /// The unique name.
    pub name: String,
    /// The broadcasts that it asked for before its first event.
    pub topics: Vec<String>,
    pub events: Vec<Event>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Event {
    Sent {
        serial: u32,
        to: To,
        is_call: bool,
    },
    /// A message from another client with a history, or from itself.
    Received {
        sender: String,
        serial: u32,
    },
    /// A return or an error for one of its calls, from anyone.
    Answered {
        serial: u32,
    },
    /// NameAcquired, for the one well-known name.
    Acquired,
    /// The reply to ReleaseName.
    Released,
    /// NameOwnerChanged, for a client that left.
    Gone {
        name: String,
    },
    /// It exits without reading further.
    Left,
    /// It stayed until nothing more could be under way.
    Stayed,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum To {
    Peer(String),
    /// The one well-known name.
    Name,
    Topic(String),
    Driver,
}
