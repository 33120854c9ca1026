//! The `<limit>` element: every name that dbus-daemon knows, and the range that it accepts for each.

use crate::Error;
use crate::element::Element;

macro_rules! limits {
    ($($variant:ident $name:literal,)*) => {
        /// The name of a `<limit>`. Sizes are in bytes and times in milliseconds.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
        pub enum Limit {
            $(#[doc = concat!("`", $name, "`")] $variant,)*
        }

        impl Limit {
            fn named(name: &str) -> Option<Self> {
                match name {
                    $($name => Some(Self::$variant),)*
                    _ => None,
                }
            }
        }
    };
}

limits! {
    MaxMessageSize "max_message_size",
    MaxMessageUnixFds "max_message_unix_fds",
    MaxIncomingBytes "max_incoming_bytes",
    MaxIncomingUnixFds "max_incoming_unix_fds",
    MaxOutgoingBytes "max_outgoing_bytes",
    MaxOutgoingUnixFds "max_outgoing_unix_fds",
    AuthTimeout "auth_timeout",
    PendingFdTimeout "pending_fd_timeout",
    ReplyTimeout "reply_timeout",
    ServiceStartTimeout "service_start_timeout",
    MaxCompletedConnections "max_completed_connections",
    MaxIncompleteConnections "max_incomplete_connections",
    MaxConnectionsPerUser "max_connections_per_user",
    MaxPendingServiceStarts "max_pending_service_starts",
    MaxNamesPerConnection "max_names_per_connection",
    MaxMatchRulesPerConnection "max_match_rules_per_connection",
    MaxRepliesPerConnection "max_replies_per_connection",
    MaxContainers "max_containers",
    MaxContainersPerUser "max_containers_per_user",
    MaxContainerMetadataBytes "max_container_metadata_bytes",
    MaxConnectionsPerContainer "max_connections_per_container",
}

impl Limit {
    /// Reads a `<limit>` element. A `reply_timeout` of 0 means "never".
    pub(crate) fn read(element: Element, warnings: &mut Vec<String>) -> Result<(Self, u64), Error> {
        element.check_attributes(&["name"])?;
        let name =
            element.attribute("name").ok_or_else(|| element.error("<limit> needs a name attribute"))?;
        let limit = Self::named(name).ok_or_else(|| {
            element.error(format!("no limit is called {name:?}; dbus-daemon(1) lists them"))
        })?;
        match element.text()?.as_str() {
            "-1" if limit == Self::ReplyTimeout => Ok((limit, 0)),
            text => Ok((limit, element.number(name, text, limit.most(), warnings)?)),
        }
    }

    fn most(self) -> u64 {
        match self {
            Self::MaxMessageSize
            | Self::MaxMessageUnixFds
            | Self::MaxIncomingBytes
            | Self::MaxIncomingUnixFds
            | Self::MaxOutgoingBytes
            | Self::MaxOutgoingUnixFds => i64::MAX.unsigned_abs(),
            _ => i32::MAX.unsigned_abs().into(),
        }
    }
}
