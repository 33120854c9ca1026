//! Seeded property tests: each step machine against a plain version of the same idea.

mod index;
mod limits;
mod matcher;
mod reference;
#[path = "../samples/mod.rs"]
mod samples;
mod validator;
mod window;
