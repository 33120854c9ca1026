//! Seeded samples of messages and match rules. The loader's tests give the same ones to the kernel.

pub mod generate;
pub mod message;
pub mod mutate;
pub mod rules;
