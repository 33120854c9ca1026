//! Loads Busway's BPF programs and gives typed views of their maps. It knows nothing of policy.
//!
//! The privileged helper enters a [`Network`], loads the [`Programs`] and passes their [`Handles`] on. The daemon
//! opens them as a [`Kernel`], which needs no capability and holds no program.

mod anchor;
mod annex;
mod built;
mod cause;
mod feed;
mod framer;
mod inventory;
mod kernel;
mod memory;
mod network;
mod offsets;
mod programs;
mod self_test;
mod sys;
mod table;
mod tap;
pub mod traffic;

pub use anchor::Anchor;
pub use built::Built;
pub use cause::Cause;
pub use feed::{Datagram, FeedFilter, Publisher, Receipt};
pub use framer::{Framer, Remainder, Retired, Tenancy};
pub use inventory::{Inventory, MapRow, ProgramRow};
pub use kernel::{Kernel, Probed};
pub use memory::release_memory;
pub use network::{Network, Pair, RESERVE};
pub use programs::{Handles, Programs};
pub use tap::MappedRing;
