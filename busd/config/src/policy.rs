//! The `<policy>` element and its rules.
//!
//! It takes exactly the combinations of attributes that dbus-daemon takes. What is about an unknown user or
//! group is checked like the rest, and then left out with a warning.

use busway_core::policy::{Action, Context, Filter, Kind, Name, Origin, Rule, Section};

use crate::account::{self, Ids};
use crate::element::Element;
use crate::error::Place;
use crate::{Config, Error, History};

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

/// The most descriptors that the specification lets a message carry.
const MAX_FDS: u64 = 1 << 25;

/// Adds a `<policy>` element to `config`.
pub(crate) fn read(
    policy: Element,
    ids: &mut Ids,
    previous: Option<&History>,
    config: &mut Config,
) -> Result<(), Error> {
    let mut reader = PolicyReader { ids, previous, warnings: &mut config.warnings };
    let context = reader.context(policy)?;
    let mut rules = Vec::new();
    for element in policy.children()? {
        let Some(rule) = reader.rule(element)? else { continue };
        if matches!(rule.action, Action::User(_) | Action::Group(_))
            && matches!(context, Some(Context::User(_) | Context::Group(_)))
        {
            return Err(element.error("a rule on who may connect belongs in a default or mandatory <policy>"));
        }
        rules.push(rule);
    }
    config.policy.sections.extend(context.map(|context| Section { context, rules }));
    Ok(())
}

/// Its methods give `None` for what is about an unknown user or group.
struct PolicyReader<'a> {
    ids: &'a mut Ids,
    previous: Option<&'a History>,
    warnings: &'a mut Vec<String>,
}

impl PolicyReader<'_> {
    fn context(&mut self, policy: Element) -> Result<Option<Context>, Error> {
        policy.check_attributes(&["context", "user", "group", "at_console"])?;
        policy.choice("context", &["default", "mandatory"])?;
        Ok(match policy.attributes().collect::<Vec<_>>()[..] {
            [("context", "default")] => Some(Context::Default),
            [("context", _)] => Some(Context::Mandatory),
            [("user", name)] => self.id(policy, account::Kind::User, name)?.map(Context::User),
            [("group", name)] => self.id(policy, account::Kind::Group, name)?.map(Context::Group),
            [("at_console", _)] => policy.boolean("at_console")?.map(Context::AtConsole),
            _ => {
                return Err(policy.error("<policy> needs exactly one of context, user, group and at_console"));
            }
        })
    }

    fn rule(&mut self, rule: Element) -> Result<Option<Rule>, Error> {
        let allow = match rule.name() {
            "allow" => true,
            "deny" => false,
            _ => return Err(rule.misplaced()),
        };
        rule.check_attributes(ATTRIBUTES)?;
        rule.check_empty()?;
        let Place { file, line } = rule.place();
        let origin = Origin { file, line: line.and_then(|line| line.try_into().ok()).unwrap_or_default() };
        Ok(self.action(rule)?.map(|action| Rule { allow, action, origin }))
    }

    fn action(&mut self, rule: Element) -> Result<Option<Action>, Error> {
        let attributes: Vec<_> = rule.attributes().filter(|&(name, _)| name != "log").collect();
        let has = |prefix| attributes.iter().any(|(name, _)| name.starts_with(prefix));
        let mixed = has("own") || has("user") || has("group") || (has("send_") && has("receive_"));
        Ok(Some(match attributes[..] {
            [("own", _)] => Action::Own(specific(rule, "own").map(Name::Exact)),
            [("own_prefix", prefix)] => Action::Own(Some(Name::Prefix(prefix.to_owned()))),
            [("user", "*")] => Action::User(None),
            [("group", "*")] => Action::Group(None),
            [("user", name)] => {
                return Ok(self.id(rule, account::Kind::User, name)?.map(|uid| Action::User(Some(uid))));
            }
            [("group", name)] => {
                return Ok(self.id(rule, account::Kind::Group, name)?.map(|gid| Action::Group(Some(gid))));
            }
            _ if !mixed && has("send_") => Action::Send(self.filter(rule, "send")?),
            _ if !mixed && (has("receive_") || has("eavesdrop")) => {
                Action::Receive(self.filter(rule, "receive")?)
            }
            _ => {
                return Err(rule.error(format!(
                    "<{}> must be about exactly one of: send_*, receive_*, own, own_prefix, user, group",
                    rule.name()
                )));
            }
        }))
    }

    /// `way` is `send` or `receive`.
    fn filter(&mut self, rule: Element, way: &str) -> Result<Filter, Error> {
        let key = |field| format!("{way}_{field}");
        let has = |field| rule.attribute(&key(field)).is_some();
        if has("member") && !has("interface") && !has("path") {
            return Err(rule.error(format!("{way}_member needs {way}_interface or {way}_path beside it")));
        }
        if has("error") && (has("interface") || has("member")) {
            return Err(rule.error(format!("{way}_error cannot stand with {way}_interface or {way}_member")));
        }
        if has("destination") && has("destination_prefix") {
            return Err(rule.error("send_destination cannot stand with send_destination_prefix"));
        }
        let exact = specific(rule, "send_destination").or_else(|| specific(rule, "receive_sender"));
        let broadcast = rule.boolean("send_broadcast")?;
        if exact.is_some() && broadcast == Some(true) {
            return Err(
                rule.error("a broadcast has no destination; remove send_broadcast or send_destination")
            );
        }
        let prefix = rule.attribute("send_destination_prefix").map(|prefix| Name::Prefix(prefix.to_owned()));
        Ok(Filter {
            peer: exact.map(Name::Exact).or(prefix),
            kind: match rule
                .choice(&key("type"), &["method_call", "method_return", "error", "signal", "*"])?
            {
                Some("method_call") => Some(Kind::MethodCall),
                Some("method_return") => Some(Kind::MethodReturn),
                Some("error") => Some(Kind::Error),
                Some("signal") => Some(Kind::Signal),
                _ => None,
            },
            path: specific(rule, &key("path")),
            interface: specific(rule, &key("interface")),
            member: specific(rule, &key("member")),
            error: specific(rule, &key("error")),
            broadcast,
            requested_reply: rule.boolean(&key("requested_reply"))?,
            eavesdrop: rule.boolean("eavesdrop")? == Some(true),
            min_fds: self.descriptors(rule, "min_fds")?.unwrap_or(0),
            max_fds: self.descriptors(rule, "max_fds")?,
            // dbus-daemon takes any other value for false.
            log: rule.attribute("log") == Some("true"),
        })
    }

    fn descriptors(&mut self, rule: Element, name: &str) -> Result<Option<u32>, Error> {
        let count = rule.attribute(name).map(|text| rule.number(name, text, MAX_FDS, self.warnings));
        Ok(count.transpose()?.and_then(|count| count.try_into().ok()))
    }

    /// A file gets one warning for each unknown name, at its first use.
    fn id(&mut self, element: Element, kind: account::Kind, name: &str) -> Result<Option<u32>, Error> {
        let cause = match self.ids.get(kind, name) {
            Ok(id) => return Ok(Some(*id)),
            Err(cause) if self.previous.is_some_and(|previous| previous.needs_name(kind, name, cause)) => {
                return Err(element.error(cause.to_string()).fatal_if(true));
            }
            Err(cause) => cause.to_string(),
        };
        let place = element.place();
        if self.ids.is_news(&place.file, &cause) {
            self.warnings.push(place.warning(format!("{cause}, so the rules for that name are ignored")));
        }
        Ok(None)
    }
}

/// The value of an attribute, unless it is absent or the wildcard.
fn specific(rule: Element, name: &str) -> Option<String> {
    rule.attribute(name).filter(|&value| value != "*").map(str::to_owned)
}
