//! From the configuration to the numbers that the bus runs with.

use crate::sys;
use anyhow::{Context, Result};
use busway_config::{Config, Limit};
use busway_core::{Credentials, Limits};
use busway_shared::frame::MAX_MESSAGE;
use std::time::Duration;

/// The daemon's own settings, beside the core's.
#[derive(Clone, Debug)]
pub struct Settings {
    /// The server's id in addresses and in the handshake.
    pub guid: String,
    /// The only user who may connect, unless all may.
    pub only_user: Option<u32>,
    pub max_message: usize,
    pub max_message_descriptors: usize,
    /// How long a connection may take to say Hello, and how many may be at it.
    pub auth_timeout: Duration,
    pub max_incomplete: usize,
}

/// What dbus-daemon passes unless told otherwise, and libdbus accepts: more would disconnect such a recipient.
const DEFAULT_MESSAGE_DESCRIPTORS: usize = 16;

pub fn derive(config: &Config) -> Result<(Settings, busway_core::Settings)> {
    let limit = |limit, default| {
        config.limits.get(&limit).map_or(default, |&set| set.try_into().unwrap_or(usize::MAX))
    };
    let uid = rustix::process::geteuid().as_raw();
    let max_message = usize::try_from(MAX_MESSAGE)?;
    let daemon = Settings {
        guid: hex::encode(sys::random::<16>()?),
        only_user: (!config.any_user).then_some(uid),
        max_message: limit(Limit::MaxMessageSize, max_message).min(max_message),
        max_message_descriptors: limit(Limit::MaxMessageUnixFds, DEFAULT_MESSAGE_DESCRIPTORS)
            .min(sys::MAX_DESCRIPTORS),
        auth_timeout: Duration::from_millis(
            config.limits.get(&Limit::AuthTimeout).copied().unwrap_or(30_000),
        ),
        max_incomplete: limit(Limit::MaxIncompleteConnections, 1024).min(1 << 20),
    };

    let default = Limits::default();
    let limits = Limits {
        max_names_per_connection: limit(Limit::MaxNamesPerConnection, default.max_names_per_connection),
        max_match_rules_per_connection: limit(
            Limit::MaxMatchRulesPerConnection,
            default.max_match_rules_per_connection,
        ),
        max_replies_per_connection: limit(Limit::MaxRepliesPerConnection, default.max_replies_per_connection),
        max_outgoing_bytes: limit(Limit::MaxOutgoingBytes, default.max_outgoing_bytes),
        max_outgoing_unix_fds: limit(Limit::MaxOutgoingUnixFds, default.max_outgoing_unix_fds),
        max_completed_connections: limit(Limit::MaxCompletedConnections, default.max_completed_connections),
        max_connections_per_user: limit(Limit::MaxConnectionsPerUser, default.max_connections_per_user),
    };
    let core = busway_core::Settings {
        id: hex::encode(sys::random::<16>()?),
        machine_id: machine_id(),
        credentials: own_credentials()?,
        limits,
        unrequested_replies: config.unrequested_replies,
        hash_seed: u64::from_ne_bytes(sys::random()?),
    };
    Ok((daemon, core))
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
