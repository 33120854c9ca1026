//! SVG pictures: rates and buffer levels over time, for `busdctl shape --plot` and the playback example, and
//! ratios, for `cargo xtask bench --chart`.

#![forbid(unsafe_code)]

mod bars;
mod draw;
mod recording;

pub use bars::Bars;
pub use draw::svg;
pub use recording::Recording;
