//! What the programs on network interfaces and their loader both know: how a packet is read, and the maps' layout.

pub mod maps;
pub mod packet;
