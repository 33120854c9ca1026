//! What can go wrong with a message: an [`Error`] is answered, a [`Violation`] ends the connection.
//!
//! Errors get their D-Bus names here and nowhere else. Most texts follow dbus-daemon's, since programs
//! show them and people search for them.

use std::fmt;

use busway_shared::validate::{Fault, Syntax};

use crate::quota::{Excess, Shortage};
use crate::rule::Malformed;

/// Text from a client, cut short so that an error that quotes it stays small.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Quote(Box<str>);

impl From<&str> for Quote {
    fn from(text: &str) -> Self {
        const MAX_LEN: usize = 1024;
        let start = text.get(..text.floor_char_boundary(MAX_LEN)).unwrap_or_default();
        Self(if start.len() < text.len() { format!("{start}...").into() } else { start.into() })
    }
}

impl fmt::Display for Quote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Why the bus did not do what a valid message asked.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("Client tried to send a message other than Hello without being registered")]
    NoHello,
    #[error("Already handled an Hello message")]
    SecondHello,
    #[error("Message bus will not accept messages of unknown type\n")]
    UnknownType,
    #[error("The name {0} was not provided by any .service files")]
    NotActivatable(Quote),
    #[error("Name \"{0}\" does not exist")]
    NoDestination(Quote),
    /// The policy forbids the message.
    #[error("{0}")]
    Rejected(String),
    #[error("Message has the same reply serial as a currently-outstanding existing method call")]
    DuplicateSerial,
    #[error("Tried to send message with Unix file descriptors to a client that doesn't support that.")]
    DescriptorsUnsupported,
    #[error("Message recipient disconnected from message bus without replying")]
    CalleeLeft,
    #[error("Message did not receive a reply (timeout by message bus)")]
    ReplyTimedOut,
    /// What the host or systemd reported.
    #[error("{text}")]
    Foreign { name: Box<str>, text: Quote },

    #[error("Failed to activate service '{0}': timed out (service_start_timeout={1}ms)")]
    StartTimedOut(Quote, u128),
    #[error("Cannot do system-bus activation with no user\n")]
    NoUser,
    #[error("Cannot change activation environment on a system bus.")]
    FixedEnvironment,

    #[error("The maximum number of active connections has been reached (max_completed_connections={0})")]
    TooManyPeers(usize),
    #[error(
        "The maximum number of active connections for UID {0} has been reached (max_connections_per_user={1})"
    )]
    TooManyPeersOfUser(u32, usize),
    #[error(
        "Connection \"{0}\" is not allowed to own more services (increase limits in configuration file if \
         required; max_names_per_connection={1})"
    )]
    TooManyNames(Quote, usize),
    #[error(
        "Connection \"{0}\" is not allowed to add more match rules (increase limits in configuration file if \
         required; max_match_rules_per_connection={1})"
    )]
    TooManyRules(Quote, usize),
    #[error(
        "The maximum number of pending replies per connection has been reached (max_replies_per_connection={0})"
    )]
    TooManyCalls(usize),
    #[error("Rejected: destination has a full message queue ({0}={1})")]
    QueueFull(&'static str, usize),
    #[error("Rejected: this user has filled its share of the destination's message queue ({0}={1})")]
    QueueShareFull(&'static str, usize),
    #[error("Rejected: {0}")]
    OverQuota(#[from] Excess),
    #[error("Rejected: with its SENDER field the message would be longer than D-Bus allows")]
    MessageTooLong,
    #[error("The reply would be longer than D-Bus allows")]
    ReplyTooLong,
    #[error("Match rule text is {0} bytes, maximum is {1}")]
    RuleTooLong(usize, usize),
    #[error("This {0} already has {1} feeds, which is the most: close one, or give one several rules")]
    TooManyFeeds(&'static str, usize),
    #[error(
        "A feed takes at most {0} rules, of {1} bytes together when encoded: spread them over several feeds"
    )]
    FeedTooLarge(usize, usize),
    #[error("The bus has no socket for the feed: {0}")]
    NoFeedSocket(String),
    #[error("A feed is a descriptor, which this connection cannot receive: use a unix socket, or AddMatch")]
    FeedWithoutDescriptors,
    #[error("The bus has no tap for this connection, since {0}; use BecomeMonitor")]
    NoTap(String),
    #[error("This {0} has no room for another tap (the most is {1}); use BecomeMonitor")]
    TooManyTaps(&'static str, usize),
    #[error("This connection has no feed {0}")]
    NoSuchFeed(u64),
    #[error(
        "A feed carries only broadcast signals: take eavesdrop, destination and other types out of \"{0}\""
    )]
    NoFeedRule(Quote),
    #[error(
        "The maximum number of pending activations has been reached, activation of {0} failed \
         (max_pending_service_starts={1})"
    )]
    TooManyStarts(Quote, usize),
    #[error(
        "This user already has {0} messages waiting for services to start (set max_pending_service_starts to \
         allow more)"
    )]
    TooManyStartsOfUser(usize),
    #[error("Rejected: too much is waiting for services to start ({0}={1})")]
    TooMuchWaiting(&'static str, usize),
    #[error("The activation environment would be larger than {0} bytes")]
    EnvironmentTooLarge(usize),

    #[error("org.freedesktop.DBus does not understand message {0}")]
    UnknownInterface(Quote),
    #[error("org.freedesktop.DBus does not understand message {0}")]
    UnknownMethod(Quote),
    #[error("Unknown method invoked on org.freedesktop.DBus.Peer interface")]
    UnknownPeerMethod,
    #[error(
        "Method \"{member}\" with signature \"{signature}\" on interface \"{interface}\" doesn't exist\n"
    )]
    UnaddressedCall { member: Quote, signature: Quote, interface: Quote },
    #[error("Call to {method} has wrong args ({found}, expected {expected})\n")]
    WrongSignature { method: &'static str, found: Quote, expected: String },
    #[error("Method '{0}' is only available at the canonical object path '/org/freedesktop/DBus'")]
    WrongPath(&'static str),
    #[error("rejected attempt to call {method} by connection {caller} ({process}) with {user}")]
    Unprivileged { method: &'static str, caller: Quote, process: String, user: String },
    #[error("The bus is being re-executed already; ask again when that has ended")]
    Reexecuting,
    #[error("BecomeMonitor does not support any flags yet")]
    MonitorFlags,
    #[error("GetConnectionStats is not meaningful for the message bus \"org.freedesktop.DBus\" itself")]
    DriverStatistics,

    #[error("Requested bus name \"{0}\" is not valid")]
    RequestInvalid(Quote),
    #[error("Cannot acquire a service starting with ':' such as \"{0}\"")]
    RequestUnique(Quote),
    #[error(
        "Connection \"{0}\" is not allowed to own the service \"org.freedesktop.DBus\" because it is reserved \
         for D-Bus' use only"
    )]
    RequestDriver(Quote),
    #[error(
        "Connection \"{0}\" is not allowed to own the service \"{1}\" due to security policies in the \
         configuration file"
    )]
    MayNotOwn(Quote, Quote),
    #[error("Given bus name \"{0}\" is not valid")]
    ReleaseInvalid(Quote),
    #[error("Cannot release a service starting with ':' such as \"{0}\"")]
    ReleaseUnique(Quote),
    #[error("Cannot release the org.freedesktop.DBus service because it is owned by the bus")]
    ReleaseDriver,
    #[error("Could not get {0} of name '{1}': no such name")]
    NoOwner(&'static str, Quote),

    #[error("Could not determine UID for '{0}'")]
    NoUserId(Quote),
    #[error("Could not determine PID for '{0}'")]
    NoProcessId(Quote),
    #[error("Could not determine security context for '{0}'")]
    NoSecurityContext(Quote),
    #[error("Could not determine audit session data for '{0}'")]
    NoAuditData(Quote),
    #[error("This machine had no id when the bus started: create /etc/machine-id and restart the bus")]
    NoMachineId,

    #[error(transparent)]
    MalformedRule(#[from] Malformed),
    #[error("The given match rule wasn't found and can't be removed")]
    NoSuchRule,

    #[error("Interface \"{0}\" not found")]
    NoSuchInterface(Quote),
    #[error("Property \"{0}.{1}\" not found")]
    NoSuchProperty(&'static str, Quote),
    #[error("Property '{0}.{1}' cannot be set")]
    ReadOnlyProperty(&'static str, &'static str),
}

pub(crate) const DISCONNECTED: &str = "org.freedesktop.DBus.Error.Disconnected";
pub(crate) const FAILED: &str = "org.freedesktop.DBus.Error.Failed";
pub(crate) const INVALID_ARGS: &str = "org.freedesktop.DBus.Error.InvalidArgs";
pub(crate) const LIMITS_EXCEEDED: &str = "org.freedesktop.DBus.Error.LimitsExceeded";

impl Error {
    /// Takes any name and text, and makes of them what a valid message can carry.
    pub fn foreign(name: &str, text: &str) -> Self {
        let name = if Syntax::ErrorName.accepts(name.as_bytes()) { name } else { FAILED };
        Self::Foreign { name: name.into(), text: text.replace('\0', " ").as_str().into() }
    }

    /// The D-Bus error name.
    pub fn name(&self) -> &str {
        match self {
            Self::Foreign { name, .. } => name,
            Self::NoHello
            | Self::UnknownType
            | Self::Rejected(_)
            | Self::MayNotOwn(..)
            | Self::FixedEnvironment
            | Self::DuplicateSerial
            | Self::WrongPath(_)
            | Self::Unprivileged { .. } => "org.freedesktop.DBus.Error.AccessDenied",
            Self::TooManyPeers(_)
            | Self::TooManyPeersOfUser(..)
            | Self::TooManyNames(..)
            | Self::TooManyRules(..)
            | Self::TooManyFeeds(..)
            | Self::TooManyTaps(..)
            | Self::Reexecuting
            | Self::FeedTooLarge(..)
            | Self::NoFeedSocket(_)
            | Self::TooManyCalls(_)
            | Self::QueueFull(..)
            | Self::QueueShareFull(..)
            | Self::OverQuota(_)
            | Self::MessageTooLong
            | Self::ReplyTooLong
            | Self::TooManyStarts(..)
            | Self::TooManyStartsOfUser(_)
            | Self::TooMuchWaiting(..)
            | Self::EnvironmentTooLarge(_)
            | Self::RuleTooLong(..) => LIMITS_EXCEEDED,
            Self::WrongSignature { .. }
            | Self::MonitorFlags
            | Self::NoSuchFeed(_)
            | Self::DriverStatistics
            | Self::RequestInvalid(_)
            | Self::RequestUnique(_)
            | Self::RequestDriver(_)
            | Self::ReleaseInvalid(_)
            | Self::ReleaseUnique(_)
            | Self::ReleaseDriver => INVALID_ARGS,
            Self::UnknownMethod(_) | Self::UnknownPeerMethod | Self::UnaddressedCall { .. } => {
                "org.freedesktop.DBus.Error.UnknownMethod"
            }
            Self::UnknownInterface(_) | Self::NoSuchInterface(_) => {
                "org.freedesktop.DBus.Error.UnknownInterface"
            }
            Self::NoDestination(_) | Self::NoOwner(..) => "org.freedesktop.DBus.Error.NameHasNoOwner",
            Self::SecondHello | Self::NoUserId(_) => FAILED,
            Self::StartTimedOut(..) => "org.freedesktop.DBus.Error.TimedOut",
            Self::NoUser => "org.freedesktop.DBus.Error.Spawn.FileInvalid",
            Self::NotActivatable(_) => "org.freedesktop.DBus.Error.ServiceUnknown",
            Self::DescriptorsUnsupported | Self::FeedWithoutDescriptors | Self::NoTap(_) => {
                "org.freedesktop.DBus.Error.NotSupported"
            }
            Self::CalleeLeft | Self::ReplyTimedOut => "org.freedesktop.DBus.Error.NoReply",
            Self::NoProcessId(_) => "org.freedesktop.DBus.Error.UnixProcessIdUnknown",
            Self::NoSecurityContext(_) => "org.freedesktop.DBus.Error.SELinuxSecurityContextUnknown",
            Self::NoAuditData(_) => "org.freedesktop.DBus.Error.AdtAuditDataUnknown",
            Self::NoMachineId => "org.freedesktop.DBus.Error.FileNotFound",
            Self::MalformedRule(_) | Self::NoFeedRule(_) => "org.freedesktop.DBus.Error.MatchRuleInvalid",
            Self::NoSuchRule => "org.freedesktop.DBus.Error.MatchRuleNotFound",
            Self::NoSuchProperty(..) => "org.freedesktop.DBus.Error.UnknownProperty",
            Self::ReadOnlyProperty(..) => "org.freedesktop.DBus.Error.PropertyReadOnly",
        }
    }

    /// Whether the administrator should hear of it. No such error quotes text that a client chose.
    pub fn is_limit(&self) -> bool {
        self.name() == LIMITS_EXCEEDED
    }

    /// The text of a limit's error, and how to raise the limit if that can be done.
    pub fn for_log(&self) -> impl fmt::Display {
        fmt::from_fn(move |out| {
            let limit = match self {
                Self::OverQuota(excess) => return write!(out, "{self}; {}", excess.remedy()),
                Self::TooManyPeers(_) => "max_completed_connections",
                Self::TooManyPeersOfUser(..) => "max_connections_per_user",
                Self::TooManyNames(..) => "max_names_per_connection",
                Self::TooManyRules(..) => "max_match_rules_per_connection",
                Self::TooManyCalls(_) => "max_replies_per_connection",
                Self::TooManyStarts(..) | Self::TooManyStartsOfUser(_) => "max_pending_service_starts",
                Self::QueueFull(limit, _)
                | Self::QueueShareFull(limit, _)
                | Self::TooMuchWaiting(limit, _) => limit,
                _ => return write!(out, "{self}; no setting changes that"),
            };
            write!(out, "{self}; to raise it, set <limit name=\"{limit}\"> in the bus's configuration")?;
            if limit == "max_outgoing_unix_fds" {
                out.write_str(", and see that the bus's limit on open files is many times that")?;
            }
            Ok(())
        })
    }
}

impl From<Shortage> for Error {
    fn from(shortage: Shortage) -> Self {
        match shortage {
            Shortage::Quota(excess) => Self::OverQuota(excess),
            Shortage::Queue(limit, most) => Self::QueueShareFull(limit, most),
        }
    }
}

/// Why a peer must be disconnected. Nothing of its message was delivered, and the text quotes none of it.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Violation {
    #[error("it sent an invalid message: {0}")]
    Invalid(Fault),
    #[error("it sent a message to other peers before it said Hello")]
    NoHello,
    #[error("it sent a message with {0} descriptors, more than one write to a socket can carry")]
    TooManyDescriptors(usize),
    #[error("it sent a message that declares {declared} descriptors, but only {received} came with it")]
    MissingDescriptors { declared: usize, received: usize },
    #[error("it sent descriptors without NEGOTIATE_UNIX_FD")]
    DescriptorsNotNegotiated,
    #[error("its queue is full, and it keeps making calls without reading the answers")]
    UnreadAnswers,
    #[error("the policy does not let its user connect: {0}")]
    Unwelcome(String),
    #[error("it is a monitor, and monitors may not send messages")]
    MonitorSpoke,
    #[error("it is not connected to the bus")]
    NotConnected,
}
