//! Looking up users, groups and hosts before the system bus serves.
//!
//! An NSS module may ask the bus, or PID 1, which may be waiting for the bus. With socket activation such a call
//! does not fail: it waits for us. So for the time being, the environment steers the modules away.

use crate::options::Source;
use crate::sys::process::set_variable;
use std::env;

const DETOURS: [(&str, &str); 3] = [
    // nss-systemd asked over the bus before version 245, and asks PID 1 directly since.
    ("SYSTEMD_NSS_BYPASS_BUS", "1"),
    ("SYSTEMD_NSS_DYNAMIC_BYPASS", "1"),
    // Any other module's connection is refused at once.
    ("DBUS_SYSTEM_BUS_ADDRESS", "unix:path=/dev/null"),
];

/// Runs `look_up`, and leaves the environment as it was.
pub fn without_the_bus<T>(source: &Source, look_up: impl FnOnce() -> T) -> T {
    let detours = if *source == Source::System { &DETOURS[..] } else { &[] };
    let former: Vec<_> = detours.iter().map(|&(name, _)| (name, env::var_os(name))).collect();
    detours.iter().for_each(|(name, value)| set_variable(name, Some(value.as_ref())));
    let found = look_up();
    former.iter().for_each(|(name, value)| set_variable(name, value.as_deref()));
    found
}
