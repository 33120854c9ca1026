//! The bus as its host sees it: whole messages in, messages and changes out.

mod activation;
mod calls;
mod codec;
mod decisions;
mod driver;
mod fake;
mod inspect;
mod monitors;
mod names;
mod onlooker;
mod policy;
mod pools;
mod properties;
mod reload;
mod rules;
mod stats;
mod wire;
