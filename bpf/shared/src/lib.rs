//! What Busway's kernel programs and its daemon both run.

#![no_std]

pub mod frame;
pub mod wire;
