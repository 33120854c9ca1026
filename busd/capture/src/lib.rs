//! Recorded D-Bus traffic: capture files, and the figures drawn from them.

#![forbid(unsafe_code)]

mod record;

pub use record::{Delivery, Lane, Recipient, Record};
