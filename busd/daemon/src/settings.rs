//! From the configuration to the numbers that the bus runs with.

use crate::descriptors::Budget;
use crate::sys;
use anyhow::{Context, Result};
use busway_config::{Config, History, Limit};
use busway_core::{Backlog, Credentials, Limits};
use busway_shared::frame::MAX_MESSAGE;
use std::collections::BTreeMap;
use std::time::Duration;

/// The daemon's own settings, beside the core's. A reload replaces them.
#[derive(Clone, Debug)]
pub struct Settings {
    pub max_message: usize,
    pub max_message_descriptors: usize,
    /// A peer is not read while this much of what it sent waits in the queues of others.
    pub max_incoming: Backlog,
    /// How long descriptors may wait for the rest of their message.
    pub pending_fd_timeout: Duration,
    /// How long a connection may take to say Hello, and how many may be at it.
    pub auth_timeout: Duration,
    pub max_incomplete: usize,
    /// Of the configuration in force.
    pub history: History,
}

/// What dbus-daemon passes unless told otherwise, and libdbus accepts: more would disconnect such a recipient.
const DEFAULT_MESSAGE_DESCRIPTORS: usize = 16;

/// The `<limit>`s that a configuration sets.
struct Configured<'a>(&'a BTreeMap<Limit, u64>);

impl Configured<'_> {
    fn count(&self, limit: Limit, default: usize) -> usize {
        self.0.get(&limit).map_or(default, |&set| set.try_into().unwrap_or(usize::MAX))
    }

    fn time(&self, limit: Limit) -> Option<Duration> {
        self.0.get(&limit).copied().map(Duration::from_millis)
    }
}

/// A new id for addresses and the handshake, or for GetId.
pub fn guid() -> Result<String> {
    Ok(hex::encode(sys::random::<16>().context("cannot get random bytes")?))
}

/// The bus must be its final user by now.
pub fn derive(config: &Config, systemd_activation: bool) -> Result<(Settings, busway_core::Settings)> {
    let (daemon, limits) = reloadable(config);
    let core = busway_core::Settings {
        id: guid()?,
        machine_id: machine_id(),
        credentials: own_credentials()?,
        limits,
        policy: config.policy.clone(),
        services: config.services.clone(),
        systemd_activation,
        service_helper: config.servicehelper.is_some(),
        hash_seed: u64::from_ne_bytes(sys::random()?),
    };
    Ok((daemon, core))
}

pub fn reloadable(config: &Config) -> (Settings, Limits) {
    let (set, default) = (Configured(&config.limits), Limits::default());
    let max_message = usize::try_from(MAX_MESSAGE).unwrap_or(usize::MAX);
    let daemon = Settings {
        max_message: set.count(Limit::MaxMessageSize, max_message).min(max_message),
        max_message_descriptors: set
            .count(Limit::MaxMessageUnixFds, DEFAULT_MESSAGE_DESCRIPTORS)
            .min(busway_shared::wire::MAX_DESCRIPTORS),
        // Unless told to, the bus lets no client that does not read stop a sender. Each queue has its own bound.
        max_incoming: Backlog {
            bytes: set.count(Limit::MaxIncomingBytes, usize::MAX),
            descriptors: set.count(Limit::MaxIncomingUnixFds, usize::MAX),
        },
        pending_fd_timeout: set.time(Limit::PendingFdTimeout).unwrap_or(Duration::from_secs(150)),
        auth_timeout: set.time(Limit::AuthTimeout).unwrap_or(Duration::from_secs(30)),
        max_incomplete: set.count(Limit::MaxIncompleteConnections, 1024),
        history: config.history.clone(),
    };
    let core = Limits {
        max_names_per_connection: set.count(Limit::MaxNamesPerConnection, default.max_names_per_connection),
        max_match_rules_per_connection: set
            .count(Limit::MaxMatchRulesPerConnection, default.max_match_rules_per_connection),
        max_replies_per_connection: set
            .count(Limit::MaxRepliesPerConnection, default.max_replies_per_connection),
        max_outgoing_bytes: set.count(Limit::MaxOutgoingBytes, default.max_outgoing_bytes),
        max_outgoing_unix_fds: set
            .count(Limit::MaxOutgoingUnixFds, default.max_outgoing_unix_fds)
            .min(Budget::of_this_process().queued(0)),
        max_completed_connections: set
            .count(Limit::MaxCompletedConnections, default.max_completed_connections),
        max_connections_per_user: set.count(Limit::MaxConnectionsPerUser, default.max_connections_per_user),
        max_pending_service_starts: set
            .count(Limit::MaxPendingServiceStarts, default.max_pending_service_starts),
        // As in dbus-daemon, one user may take all of a configured limit.
        max_pending_starts_per_user: set
            .count(Limit::MaxPendingServiceStarts, default.max_pending_starts_per_user),
        service_start_timeout: set.time(Limit::ServiceStartTimeout).unwrap_or(default.service_start_timeout),
        reply_timeout: set.time(Limit::ReplyTimeout),
    };
    (daemon, core)
}

/// The bus is to itself what a client would be, but like dbus-daemon it does not tell its groups.
fn own_credentials() -> Result<Credentials> {
    let (socket, _other) = std::os::unix::net::UnixStream::pair()?;
    let credentials = sys::credentials(&socket).context("cannot read the bus's own credentials")?;
    Ok(Credentials { groups: None, ..credentials })
}

fn machine_id() -> Option<String> {
    ["/var/lib/dbus/machine-id", "/etc/machine-id"].into_iter().find_map(|path| {
        let id = std::fs::read_to_string(path).ok()?.trim().to_owned();
        (id.len() == 32 && id.bytes().all(|digit| digit.is_ascii_hexdigit())).then_some(id)
    })
}
