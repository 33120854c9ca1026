//! The security policy, as the configuration states it.
//!
//! These types are plain data, with users and groups as numbers. Of the rules that apply to a peer and match,
//! the last one decides, and what no rule allows is denied. In every text, `None` stands for the wildcard.

pub(crate) mod judge;
pub(crate) mod rules;

use serde::{Deserialize, Serialize};
use std::fmt;
use std::path::Path;
use std::sync::Arc;

/// Every `<policy>` element, in the order of the configuration.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Policy {
    pub sections: Vec<Section>,
}

/// One `<policy>` element.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Section {
    pub context: Context,
    pub rules: Vec<Rule>,
}

/// Whom a section applies to. Sections apply in the order of these variants, and groups by rising number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Context {
    Default,
    Group(u32),
    User(u32),
    /// Nobody is at the console: `true` applies to no peer, and `false` to every peer that has a uid.
    AtConsole(bool),
    Mandatory,
}

/// One `<allow>` or `<deny>` element.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rule {
    pub allow: bool,
    pub action: Action,
    pub origin: Origin,
}

/// Where a rule is written.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Origin {
    pub file: Arc<Path>,
    pub line: u32,
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file.display(), self.line)
    }
}

/// What a rule allows or denies.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Action {
    /// `user`: connecting as this user. It counts only in the default and mandatory contexts.
    User(Option<u32>),
    /// `group`: connecting as a member of this group. It counts only in the default and mandatory contexts.
    Group(Option<u32>),
    /// `own` or `own_prefix`.
    Own(Option<Name>),
    Send(Filter),
    Receive(Filter),
}

/// One bus name, or a family of them.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Name {
    Exact(String),
    /// This name, and all that continue it with a dot.
    Prefix(String),
}

/// The attributes of a send or receive rule. The default is a rule that has none of them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Filter {
    /// `send_destination`, `send_destination_prefix` or `receive_sender`: a name that the other peer owns or
    /// queues for.
    pub peer: Option<Name>,
    pub kind: Option<Kind>,
    pub path: Option<String>,
    pub interface: Option<String>,
    pub member: Option<String>,
    pub error: Option<String>,
    /// `send_broadcast`.
    pub broadcast: Option<bool>,
    /// If absent, it is true in an `<allow>` and false in a `<deny>`.
    pub requested_reply: Option<bool>,
    pub eavesdrop: bool,
    pub min_fds: u32,
    pub max_fds: Option<u32>,
    /// Has an effect only in a send rule.
    pub log: bool,
}

/// A message type, with its number on the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    MethodCall = 1,
    MethodReturn = 2,
    Error = 3,
    Signal = 4,
}
