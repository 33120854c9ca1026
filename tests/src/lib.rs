//! The harness of the black-box suites: private buses, raw clients, and a runner that repeats each test on
//! every [`Target`]. `tests/README.md` lists the environment variables that it reads.

mod broker;
mod bus;
mod client;
mod env;
mod link;
mod net;
pub mod order;
mod process;
mod procfs;
mod runner;
mod setup;
pub mod shaping;
mod status;
mod user;
mod wire;

pub use bus::Bus;
pub use client::Client;
pub use env::{binary, deadline, heavy_if, scaled, tool};
pub use link::{Hand, Link, Via, address_value, hex};
pub use net::{Host, Net};
pub use process::{Output, Process, eventually, on_a_thread, run};
pub use procfs::{bpf_descriptors, children_of, descriptors_of, status_of, without};
pub use runner::{Suite, or_skip, skip};
pub use setup::{Setup, Target, limit};
pub use status::{Status, Traffic, end_flood};
pub use user::{User, require};
pub use wire::{Message, Value, field, flag, kind};

/// The driver's bus name, and its main interface.
pub const DRIVER: &str = "org.freedesktop.DBus";
pub const DRIVER_PATH: &str = "/org/freedesktop/DBus";

/// The object path of the tests' own messages.
pub const PATH: &str = "/com/example/Test";
/// The interface of the tests' own messages.
pub const INTERFACE: &str = "com.example.Test";
