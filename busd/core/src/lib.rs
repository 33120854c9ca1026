//! A D-Bus message bus as a state machine, with no I/O, no clock and no `async`.
//!
//! The program around a [`Bus`] tells it of connections, whole messages and disconnections. The bus answers
//! through that program's [`Host`]: messages to send, changes for the kernel's router to mirror, and
//! requests for whatever takes time: a timer, a service's start, a fresh configuration. Where the D-Bus
//! specification is silent, it behaves as dbus-daemon 1.14 does.

#![forbid(unsafe_code)]

mod access;
mod activation;
mod admission;
mod bus;
mod delivery;
mod descriptor;
mod driver;
mod error;
mod feed;
mod holdings;
mod host;
mod index;
mod inspect;
mod marshal;
mod matches;
mod message;
mod name;
mod numbered;
mod peer;
pub mod policy;
mod pool;
mod quota;
mod reexec;
mod reload;
mod reply;
mod route;
mod rule;
pub mod saved;
mod service;
mod settings;
mod shares;
mod tap;
mod watch;

pub use bus::Bus;
pub use descriptor::Descriptor;
pub use driver::introspect;
pub use error::Violation;
pub use feed::{FeedId, FeedOrder, Publication};
pub use host::{Backlog, Change, Denial, Ground, Host, Launch, Outgoing, Status, Token};
pub use index::DRIVER_SENDER;
pub use inspect::{CallNote, Filed, Inspect, Loaded, Passage, PeerReport, Prospect, Reason};
pub use peer::{Credentials, PeerId};
pub use pool::Workload;
pub use quota::{Cause, Excess, FREE_QUEUE, Quota, Quotas, Resource, Room, Shortage, Usage};
pub use rule::{join_rule, split_rule};
pub use service::Service;
pub use settings::{Limits, Settings};
pub use tap::{TapId, TapOrder, TapRule};
