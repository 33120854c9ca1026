//! A model check of the protocol between the router and the daemon, on the code that both run.
//!
//! Each scenario races a few senders with the daemon, and loom tries their interleavings. It must keep its
//! promise in all of them, reach each outcome that makes it worth running, and fail once the daemon takes a
//! shortcut.

mod answers;
mod bus;
mod daemon;
mod explore;
mod multicast;
mod order;
mod tenants;
mod window;
