//! The D-Bus wire format, written from the specification and sharing no code with the bus.
//!
//! Writing checks nothing, so that a test can say anything. Reading is strict, and panics on a fault.

mod message;
mod read;
mod value;

pub use message::{Message, field, flag, kind};
pub use value::Value;
