//! The loaded programs, on sockets of a private network namespace, against what user space computes.
//!
//! Without the rights to load them each test says so and passes, unless `BUSWAY_REQUIRE_LANE=1`.
//! `BUSWAY_TEST_LIGHT=1` takes fewer samples, for emulated machines.

mod feeds;
mod framer;
mod holds;
mod messages;
mod multicast;
mod permits;
mod rig;
mod rules;
#[path = "../../../bpf/shared/tests/samples/mod.rs"]
mod samples;
mod sys;
mod writes;
