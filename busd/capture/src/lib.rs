//! Recorded D-Bus traffic: capture files, and the figures drawn from them.
//!
//! A [`Record`] comes from the tap, a monitor or a [`Reader`], and goes to a [`Writer`] or a [`Tally`]. Memory is
//! bounded whatever the records hold.

#![forbid(unsafe_code)]

mod calls;
mod header;
mod histogram;
mod ledger;
mod name;
mod note;
mod reader;
mod record;
mod tally;
mod writer;

pub use calls::{Call, Calls, Ended, Outcome, Reply};
pub use header::{BUS, Header, Kind, Member};
pub use histogram::{Bucket, Histogram};
pub use ledger::{Ledger, Row};
pub use name::{peer_number, unique_name};
pub use reader::{Flaw, ReadError, Reader};
pub use record::{Delivery, Identity, Lane, Recipient, Record};
pub use tally::{Figures, PeerFigures, Tally};
pub use writer::Writer;
