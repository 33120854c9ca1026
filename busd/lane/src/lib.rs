//! The client's side of Busway's inline lane, as [`busway_shared::wire`] defines it. Not a stable interface:
//! programs use the `busway` crate.
//!
//! This crate is linked into `libbusway.so`, which lives in other people's processes. So it needs only libc,
//! allocates nothing and cannot panic.
//!
//! A [`Listener`] hands over a [`Connection`], whose steps never block. An [`Endpoint`] puts it behind a lock,
//! and [`send`] and [`receive`] then behave as the system calls of a unix socket do. [`Stream`] is all of that
//! in one value.

#![cfg_attr(not(test), no_std)]
#![cfg_attr(
    not(test),
    deny(
        clippy::expect_used,
        clippy::indexing_slicing,
        clippy::panic,
        clippy::unreachable,
        clippy::unwrap_used
    )
)]

mod ahead;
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
pub use busway_shared::wire::MAX_DESCRIPTORS;
pub use connection::{Ancillary, Connection};
pub use handover::{Listener, Request};
pub use incoming::Incoming;
pub use lock::{Guard, Lock};
pub use stream::Stream;
pub use sys::{Errno, RawFd, Result};
