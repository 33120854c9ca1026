//! The `<limit>` element: every name that dbus-daemon knows, and the range that it accepts for each.

use crate::Error;
use crate::element::Element;

macro_rules! limits {
    ($($variant:ident $name:literal,)*) => {
        /// The name of a `<limit>`. Sizes are in bytes and times in milliseconds.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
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

            pub(crate) fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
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
    /// Reads a `<limit>` element.
    pub(crate) fn read(element: Element) -> Result<(Self, u64), Error> {
        element.check_attributes(&["name"])?;
        let name =
            element.attribute("name").ok_or_else(|| element.error("<limit> needs a name attribute"))?;
        let limit = Self::named(name).ok_or_else(|| {
            element.error(format!("no limit is called {name:?}; dbus-daemon(1) lists them"))
        })?;
        let text = element.text()?;
        let most = limit.most();
        // dbus-daemon would read a leading zero as octal, which its author may or may not have meant.
        let plain = text == "0" || !text.starts_with('0');
        let value = text.parse().ok().filter(|&value| plain && value <= most).ok_or_else(|| {
            element.error(format!(
                "{name} is {text:?}; write a decimal number from 0 to {most}, without unit or leading zero"
            ))
        })?;
        Ok((limit, value))
    }

    /// Whether the daemon applies this limit.
    pub(crate) fn is_applied(self) -> bool {
        matches!(
            self,
            Self::MaxMessageSize
                | Self::MaxMessageUnixFds
                | Self::MaxIncomingUnixFds
                | Self::MaxOutgoingBytes
                | Self::MaxOutgoingUnixFds
                | Self::AuthTimeout
                | Self::MaxCompletedConnections
                | Self::MaxIncompleteConnections
                | Self::MaxConnectionsPerUser
                | Self::MaxNamesPerConnection
                | Self::MaxMatchRulesPerConnection
                | Self::MaxRepliesPerConnection
        )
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
