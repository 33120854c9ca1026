//! What the bus changes about its own process, and must undo for the services that it starts.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// What dbus-daemon asks for when it may exceed the hard limit.
const WANTED_DESCRIPTORS: u64 = 65_536;

/// How the bus was started.
#[derive(Clone, Copy, Debug)]
pub struct Inherited {
    /// A program that uses select() breaks under a higher one.
    pub descriptor_limit: Rlimit,
}

/// Returns how many descriptors the bus may now have.
pub fn raise_descriptor_limit() -> (Inherited, u64) {
    let descriptor_limit = getrlimit(Resource::Nofile);
    let [soft, hard] =
        [descriptor_limit.current, descriptor_limit.maximum].map(|one| one.unwrap_or(u64::MAX));
    let set = |&limit: &u64| {
        setrlimit(Resource::Nofile, Rlimit { current: Some(limit), maximum: Some(limit) }).is_ok()
    };
    (
        Inherited { descriptor_limit },
        [hard.max(WANTED_DESCRIPTORS), hard].into_iter().find(set).unwrap_or(soft),
    )
}

/// How many descriptors the bus may have.
pub fn descriptor_limit() -> u64 {
    getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX)
}
