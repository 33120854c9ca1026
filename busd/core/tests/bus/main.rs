//! The bus as its host sees it: whole messages in, messages and changes out.

mod calls;
mod codec;
mod driver;
mod fake;
mod names;
mod properties;
mod rules;
mod wire;
