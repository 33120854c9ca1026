//! What a bus is told once, when it is made.

use crate::Credentials;

/// How a bus behaves.
#[derive(Clone, Debug)]
pub struct Settings {
    /// The answer to GetId.
    pub id: String,
    /// The answer to GetMachineId, if the machine has an id.
    pub machine_id: Option<String>,
    /// The bus's own.
    pub credentials: Credentials,
    pub limits: Limits,
    /// Whether a reply that nobody waits for is delivered. If not, its sender gets AccessDenied.
    pub unrequested_replies: bool,
    /// Seeds the hashes of the validator and of the index of match rules. The router must use the same.
    pub hash_seed: u64,
}

/// The `<limit>`s of the bus's configuration that the state machine enforces.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// Counts the unique name, and names that a peer only queues for.
    pub max_names_per_connection: usize,
    pub max_match_rules_per_connection: usize,
    /// How many of a peer's calls may wait for their replies, on both lanes together.
    pub max_replies_per_connection: usize,
    /// A peer with more than this queued is sent nothing new.
    pub max_outgoing_bytes: usize,
    /// The same, for descriptors.
    pub max_outgoing_unix_fds: usize,
    /// How many peers may have said Hello.
    pub max_completed_connections: usize,
    pub max_connections_per_user: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            max_names_per_connection: 4096,
            max_match_rules_per_connection: 16_384,
            max_replies_per_connection: 16_384,
            max_outgoing_bytes: 127 << 20,
            max_outgoing_unix_fds: 1024,
            max_completed_connections: 32_768,
            max_connections_per_user: 16_384,
        }
    }
}
