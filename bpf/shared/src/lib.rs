//! What Busway's kernel programs and its daemon both run: framing, validation, match rules, the hold protocol
//! and the layout of the maps.
//!
//! All of it must pass the BPF verifier, which explains its shape. Loops are step machines under
//! [`source::Source::repeat`], text is read eight bytes at a time, and nothing can panic.

#![no_std]
#![cfg_attr(target_arch = "bpf", feature(asm_experimental_arch, core_intrinsics), allow(internal_features))]

pub mod feed;
pub mod frame;
pub mod index;
pub mod lane;
pub mod mailbox;
pub mod rule;
pub mod source;
pub mod tap;
pub mod traffic;
pub mod validate;
pub mod wire;
mod word;
