//! The client's side of Busway's inline lane.
//!
//! This crate is linked into `libbusway.so`, which lives in other people's processes. So it needs only libc,
//! allocates nothing and cannot panic.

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

#[doc(hidden)]
pub mod lane;
