//! One module for each parser: what must hold for any input, and some inputs to start from.
//!
//! The oracles are the unit tests' own: the reference validator, and the host that checks the core's contract.

pub mod address;
pub mod arguments;
pub mod capture;
pub mod configuration;
pub mod datagram;
pub mod description;
pub mod handshake;
pub mod helper;
pub mod keyring;
pub mod message;
pub mod packet;
pub mod rule;
pub mod service;
pub mod session;
pub mod stream;

#[allow(unused, reason = "its tests use the rest")]
#[path = "../../busd/core/tests/bus/codec.rs"]
mod codec;
#[allow(unused, reason = "busdctl uses the rest")]
#[path = "../../busd/ctl/src/commands/verbs/document.rs"]
mod document;
#[allow(unused, reason = "its tests use the rest")]
#[path = "../../busd/core/tests/bus/fake.rs"]
mod fake;
#[path = "../../busd/core/tests/bus/onlooker.rs"]
mod onlooker;
#[allow(unused, reason = "its tests use the rest")]
#[path = "../../busd/core/tests/bus/policy.rs"]
mod policy;
#[path = "../../bpf/shared/tests/properties/reference.rs"]
mod reference;
#[allow(unused, reason = "its tests use the rest")]
#[path = "../../bpf/shared/tests/samples/mod.rs"]
mod samples;
#[allow(unused, reason = "its tests use the rest")]
#[path = "../../bpf/shared/tests/properties/validator.rs"]
mod validator;
#[allow(unused, reason = "busdctl uses the rest")]
#[path = "../../busd/ctl/src/notation/value.rs"]
mod value;
#[allow(unused, reason = "busdctl uses the rest")]
#[path = "../../busd/ctl/src/notation/words.rs"]
mod words;

pub struct Target {
    pub name: &'static str,
    /// Panics at a fault. Otherwise it says whether the parser accepted the input.
    pub check: fn(&[u8]) -> bool,
    /// The parser accepts each of these.
    pub seeds: fn() -> Vec<Vec<u8>>,
}

pub const TARGETS: [Target; 15] = [
    message::TARGET,
    session::TARGET,
    rule::TARGET,
    handshake::TARGET,
    address::TARGET,
    service::TARGET,
    configuration::TARGET,
    helper::TARGET,
    packet::TARGET,
    description::TARGET,
    stream::TARGET,
    datagram::TARGET,
    arguments::TARGET,
    keyring::TARGET,
    capture::TARGET,
];

fn texts(texts: &[&str]) -> Vec<Vec<u8>> {
    texts.iter().map(|&text| text.into()).collect()
}

/// A directory that holds one file.
fn directory_with(name: &str, content: &[u8]) -> tempfile::TempDir {
    let directory = tempfile::tempdir().unwrap();
    std::fs::write(directory.path().join(name), content).unwrap();
    directory
}

/// A text as a Windows editor saves it, unless it has such marks already.
fn from_windows(input: &[u8]) -> Option<String> {
    let text = str::from_utf8(input).ok().filter(|text| !text.contains(['\r', '\u{feff}']))?;
    Some(format!("\u{feff}{}", text.replace('\n', "\r\n")))
}
