//! Unique names. All three buses call their peers `:1.N`, so a record keeps only the N.

pub(crate) const PREFIX: &str = ":1.";

pub fn unique_name(peer: u64) -> String {
    format!("{PREFIX}{peer}")
}

/// The N of a unique name. `None` for any other name.
pub fn peer_number(name: &str) -> Option<u64> {
    name.strip_prefix(PREFIX)?.parse().ok()
}
