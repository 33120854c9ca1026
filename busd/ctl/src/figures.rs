//! What `stats`, `trace` and `report` share: their source of messages, and the figures that they draw from it.

pub mod methods;
pub mod roster;
pub mod source;
pub mod summary;
pub mod words;
