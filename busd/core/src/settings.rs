//! What a bus is told when it is made. A reload replaces the policy, the limits and the services.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::policy::Policy;
use crate::{Credentials, Service};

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
    pub policy: Policy,
    /// By bus name.
    pub services: BTreeMap<String, Service>,
    /// Whether systemd starts the services that have a `SystemdService`.
    pub systemd_activation: bool,
    /// Whether the configuration has a `<servicehelper>`, as a system bus's does. Then a service that the bus
    /// starts needs a `User`, and nobody may change the activation environment.
    pub service_helper: bool,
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
    /// A peer with more than this queued is sent nothing new. The same goes for a name that is being started,
    /// and for what one user has waiting for all such names.
    pub max_outgoing_bytes: usize,
    /// The same, for descriptors.
    pub max_outgoing_unix_fds: usize,
    /// How many peers may have said Hello.
    pub max_completed_connections: usize,
    pub max_connections_per_user: usize,
    /// How many messages may wait for services to start.
    pub max_pending_service_starts: usize,
    /// How many of them may be one user's. No `<limit>` has this name.
    pub max_pending_starts_per_user: usize,
    pub service_start_timeout: Duration,
    /// How long a call may wait for its reply, if not for ever.
    pub reply_timeout: Option<Duration>,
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
            max_pending_service_starts: 16_384,
            max_pending_starts_per_user: 4096,
            service_start_timeout: Duration::from_secs(25),
            reply_timeout: None,
        }
    }
}
