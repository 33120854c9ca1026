//! The `<policy>` element, read only to prove that it denies nothing.
//!
//! dbus-daemon denies whatever no rule allows. So a policy passes only without any `<deny>`, and with rules
//! for everybody that allow sending, receiving and owning without condition. When in doubt, it fails.

use crate::Error;
use crate::element::Element;

const ATTRIBUTES: &[&str] = &[
    "send_broadcast",
    "send_destination",
    "send_destination_prefix",
    "send_error",
    "send_interface",
    "send_member",
    "send_path",
    "send_requested_reply",
    "send_type",
    "receive_error",
    "receive_interface",
    "receive_member",
    "receive_path",
    "receive_requested_reply",
    "receive_sender",
    "receive_type",
    "eavesdrop",
    "min_fds",
    "max_fds",
    "own",
    "own_prefix",
    "user",
    "group",
    "log",
];
const BOOLEAN: &[&str] = &["true", "false"];
const MESSAGE_TYPES: &[&str] = &["method_call", "method_return", "error", "signal", "*"];

/// The most descriptors that the specification lets a message carry.
const MAX_FDS: u32 = 1 << 25;

/// Whom a policy is for, in the order in which dbus-daemon applies them.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Scope {
    Default,
    /// One user, one group, or those at the console or away from it.
    Some,
    Mandatory,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Action {
    Send,
    Receive,
    Own,
    Connect,
}

/// An `<allow>` for sending or receiving.
struct MessageRule {
    scope: Scope,
    action: Action,
    message_type: Option<&'static str>,
    /// It names a peer, path, interface, member or error.
    names_something: bool,
    /// It depends on the number of descriptors, or on whether the message is a broadcast.
    conditional: bool,
    unrequested_replies: bool,
}

#[derive(Default)]
pub(crate) struct Policy {
    rules: Vec<MessageRule>,
    any_name: bool,
    pub any_user: bool,
    /// Some rule lets a particular user or group connect.
    pub names_users: bool,
}

impl Policy {
    /// Takes in a `<policy>` element.
    pub fn read(&mut self, policy: Element) -> Result<(), Error> {
        policy.check_attributes(&["context", "user", "group", "at_console"])?;
        if policy.attributes().count() != 1 {
            return Err(policy.error("<policy> needs exactly one of context, user, group and at_console"));
        }
        policy.choice("at_console", BOOLEAN)?;
        let scope = match policy.choice("context", &["default", "mandatory"])? {
            Some("default") => Scope::Default,
            Some(_) => Scope::Mandatory,
            None => Scope::Some,
        };
        policy.children()?.try_for_each(|rule| match rule.name() {
            "allow" => self.allow(rule, scope),
            "deny" => Err(rule.error(
                "busd enforces no policy, and will not ignore a <deny>; \
                 remove it, or use dbus-daemon for this bus",
            )),
            _ => Err(rule.misplaced()),
        })
    }

    fn allow(&mut self, rule: Element, scope: Scope) -> Result<(), Error> {
        rule.check_attributes(ATTRIBUTES)?;
        rule.check_empty()?;
        let is_wildcard = |name| rule.attribute(name) == Some("*");
        match action(rule)? {
            Action::Own => self.any_name |= scope != Scope::Some && is_wildcard("own"),
            Action::Connect if scope == Scope::Some => {
                return Err(
                    rule.error("a rule on who may connect belongs in a default or mandatory <policy>")
                );
            }
            Action::Connect if is_wildcard("user") || is_wildcard("group") => self.any_user = true,
            Action::Connect => self.names_users = true,
            action => self.rules.push(MessageRule::read(rule, scope, action)?),
        }
        Ok(())
    }

    /// Something that the policy denies for want of a rule, and the rule that would allow it.
    pub fn gap(&self) -> Option<(&'static str, &'static str)> {
        let allows_all = |action| {
            let mut types = MESSAGE_TYPES.iter().filter(|&&name| name != "*");
            types.all(|message_type| self.allows(action, message_type, false))
        };
        if !allows_all(Action::Send) {
            Some(("send every message", r#"<allow send_destination="*"/>"#))
        } else if !allows_all(Action::Receive) {
            Some(("receive every message", r#"<allow receive_sender="*"/>"#))
        } else if !self.any_name {
            Some(("own every name", r#"<allow own="*"/>"#))
        } else {
            None
        }
    }

    /// Whether everybody may send and receive replies that nobody is waiting for.
    pub fn unrequested_replies(&self) -> bool {
        let both_ways =
            |kind| self.allows(Action::Send, kind, true) && self.allows(Action::Receive, kind, true);
        both_ways("method_return") && both_ways("error")
    }

    /// Whether everybody is allowed `action` on all messages of one type.
    fn allows(&self, action: Action, message_type: &str, unrequested: bool) -> bool {
        let mut rules: Vec<_> = self.rules.iter().filter(|rule| rule.action == action).collect();
        rules.sort_by_key(|rule| rule.scope);
        rules.iter().fold(false, |allowed, rule| {
            let covers = !rule.names_something
                && !rule.conditional
                && rule.message_type.is_none_or(|only| only == message_type)
                && (rule.unrequested_replies || !unrequested);
            // At a rule that names nothing, dbus-daemon forgets those before it, even if they allowed more.
            let replaces = !rule.names_something && rule.message_type.is_none();
            let kept = allowed && (covers || !replaces);
            kept || (covers && rule.scope != Scope::Some)
        })
    }
}

/// The one thing that a rule is about.
fn action(rule: Element) -> Result<Action, Error> {
    let has = |prefix| rule.attributes().any(|(name, _)| name.starts_with(prefix));
    let count = rule.attributes().filter(|&(name, _)| name != "log").count();
    let alone = has("own") || has("user") || has("group");
    match (has("send_"), has("receive_"), alone) {
        (true, false, false) => Ok(Action::Send),
        (false, true, false) => Ok(Action::Receive),
        (false, false, false) if has("eavesdrop") => Ok(Action::Receive),
        (false, false, true) if count == 1 => Ok(if has("own") { Action::Own } else { Action::Connect }),
        _ => {
            Err(rule
                .error("an <allow> is about exactly one of: send_*, receive_*, own, own_prefix, user, group"))
        }
    }
}

impl MessageRule {
    fn read(rule: Element, scope: Scope, action: Action) -> Result<Self, Error> {
        let prefix = if action == Action::Send { "send" } else { "receive" };
        let message_type = rule.choice(&format!("{prefix}_type"), MESSAGE_TYPES)?;
        let requested_only = rule.choice(&format!("{prefix}_requested_reply"), BOOLEAN)? != Some("false");
        let eavesdrop = rule.choice("eavesdrop", BOOLEAN)? == Some("true");
        let broadcast = rule.choice("send_broadcast", BOOLEAN)?;
        let fds = |name| {
            let parse = |text: &str| text.parse().ok().filter(|&count: &u32| count <= MAX_FDS);
            let fault = || rule.error(format!("{name} must be a number from 0 to {MAX_FDS}"));
            rule.attribute(name).map(|text| parse(text).ok_or_else(fault)).transpose()
        };
        let range = (fds("min_fds")?.unwrap_or(0), fds("max_fds")?.unwrap_or(MAX_FDS));
        let names_something = rule.attributes().any(|(name, value)| match name.split_once('_') {
            // A prefix has no wildcard.
            Some((_, "destination_prefix")) => true,
            Some((_, "destination" | "sender" | "path" | "interface" | "member" | "error")) => value != "*",
            _ => false,
        });
        Ok(Self {
            scope,
            action,
            message_type: MESSAGE_TYPES
                .iter()
                .copied()
                .find(|&name| name != "*" && Some(name) == message_type),
            names_something,
            conditional: broadcast.is_some() || range != (0, MAX_FDS),
            // To dbus-daemon, a rule that allows eavesdropping allows any reply.
            unrequested_replies: eavesdrop || !requested_only,
        })
    }
}
