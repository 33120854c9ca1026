//! D-Bus values of any type: as zbus marshals them, and as busctl reads and shows them.

pub mod render;
pub mod value;
pub mod words;
