//! Rates and buffer levels over time, as an SVG picture, for `busdctl shape --plot` and the playback example.

#![forbid(unsafe_code)]

mod draw;
mod recording;

pub use draw::svg;
pub use recording::Recording;
