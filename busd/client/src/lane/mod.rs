//! The lane's protocol, as [`busway_shared::wire`] defines it. Not a stable interface.
//!
//! A [`Listener`] hands over a [`Connection`], whose steps never block. An [`Endpoint`] puts it behind a lock,
//! and [`send`] and [`receive`] then behave as the system calls of a unix socket do. [`Stream`] is all of that
//! in one value.

mod blocking;
mod connection;
mod framer;
mod gather;
mod handover;
mod incoming;
mod lock;
mod outgoing;
#[cfg(test)]
mod samples;
mod stamp;
mod stream;
pub mod sys;

pub use blocking::{Endpoint, receive, send};
pub use connection::{Ancillary, Connection};
pub use handover::Listener;
pub use lock::{Guard, Lock};
pub use stream::Stream;
pub use sys::{Errno, RawFd, Result};
