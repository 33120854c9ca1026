//! Who gets a message, which a monitor is not told: worked out from names and match rules, without the policy.
//!
//! The rules are a copy of the bus's list, kept current from the calls that change it. To see those, a monitor
//! that was given rules asks for more than they select, and [`Audience::is_wanted`] takes the rest out again.

use std::collections::BTreeMap;

use busway_capture::{Header, Kind, Recipient, peer_number};
use busway_shared::validate::{ARGUMENTS, Validator};
use zbus::Connection;

use super::roster::Roster;
use crate::bus::DRIVER;
use crate::survey::{self, Keys, Subject};

/// What the copy needs to see.
pub const BOOKKEEPING: [&str; 5] = [
    "type='method_call',member='AddMatch'",
    "type='method_call',member='RemoveMatch'",
    "type='method_call',member='GetAllMatchRules'",
    "type='error',sender='org.freedesktop.DBus'",
    "type='signal',sender='org.freedesktop.DBus',member='NameOwnerChanged'",
];

/// With more bytes of rules than this, the copy is given up.
const MAX_WEIGHT: usize = 32 << 20;

pub struct Audience {
    /// The rules that the user gave.
    wanted: Vec<Keys<'static>>,
    /// `None` if the bus does not list them.
    rules: Option<Rules>,
    validator: Box<Validator>,
    recipients: Vec<Recipient>,
}

#[derive(Default)]
struct Rules {
    by_peer: BTreeMap<u64, Vec<Keys<'static>>>,
    weight: usize,
    /// Whether the traffic has reached the call that listed them. What comes before that is in the list already.
    is_current: bool,
    /// The latest change. If the bus refuses it, that error is the next that the caller gets.
    latest: Option<Change>,
}

struct Change {
    peer: u64,
    serial: u32,
    rule: Keys<'static>,
    is_addition: bool,
}

impl Audience {
    /// Call it once the monitor listens, so that it sees this question.
    pub async fn read(connection: &Connection, wanted: &[String]) -> Self {
        let rules = survey::rules_at_once(connection).await.ok().map(|listed| {
            let mut rules = Rules::default();
            for rule in listed {
                if let Some((peer, keys)) = peer_number(&rule.connection).zip(Keys::parse(&rule.text)) {
                    (0..rule.count).for_each(|_| _ = rules.change(peer, &keys.canonical(), true));
                }
            }
            rules
        });
        // A monitor's rules eavesdrop without saying so.
        let parse = |text: &String| Some(Keys::parse(text)?.with("eavesdrop", "true").canonical());
        let wanted = wanted.iter().filter_map(parse).collect();
        Self { wanted, rules, validator: Validator::new(0).into(), recipients: Vec::new() }
    }

    pub fn knows_rules(&self) -> bool {
        self.rules.is_some()
    }

    /// `is_own` says that the message is this program's question, or the answer to one.
    pub fn see(&mut self, header: &Header<'_>, is_own: bool) {
        let Some(rules) = &mut self.rules else { return };
        if rules.is_current {
            rules.see(header);
        } else {
            rules.is_current = is_own && header.member == Some("GetAllMatchRules");
        }
        self.rules.take_if(|rules| rules.weight > MAX_WEIGHT);
    }

    /// Whether the user's rules select a message that the bus has passed on.
    pub fn is_wanted(&mut self, message: &[u8], header: &Header<'_>, roster: &Roster) -> bool {
        let may_be_extra = header.sender == Some(DRIVER)
            || matches!(header.member, Some("AddMatch" | "RemoveMatch" | "GetAllMatchRules"));
        let is_selected = |subject: &Subject| self.wanted.iter().any(|rule| rule.matches(subject));
        self.wanted.is_empty()
            || !may_be_extra
            || judge(&mut self.validator, message, header, roster, is_selected).unwrap_or(true)
    }

    /// `None` if that cannot be known.
    pub fn recipients(
        &mut self,
        message: &[u8],
        header: &Header<'_>,
        roster: &Roster,
    ) -> Option<&[Recipient]> {
        let recipient = |peer| Recipient { peer, woken: false };
        self.recipients.clear();
        match header.destination {
            Some(DRIVER) => {}
            // The reply to Hello comes before the news of its caller.
            Some(name) if header.sender == Some(DRIVER) => {
                self.recipients.push(recipient(peer_number(name)?))
            }
            Some(name) => match roster.owner(name) {
                Some(peer) => self.recipients.push(recipient(peer)),
                None if name.starts_with(':') => {}
                // The bus may start a service for it.
                None => return None,
            },
            None if header.kind == Kind::Signal => {
                let rules = self.rules.as_ref().filter(|rules| rules.is_current)?;
                judge(&mut self.validator, message, header, roster, |subject| {
                    let listeners =
                        rules.by_peer.iter().filter(|(_, own)| own.iter().any(|rule| rule.matches(subject)));
                    self.recipients.extend(listeners.map(|(&peer, _)| recipient(peer)));
                })?;
            }
            None => {}
        }
        Some(&self.recipients)
    }
}

impl Rules {
    fn see(&mut self, header: &Header<'_>) -> Option<()> {
        match header.kind {
            Kind::Call if header.destination == Some(DRIVER) => {
                let is_addition =
                    header.member.filter(|&it| it == "AddMatch" || it == "RemoveMatch")? == "AddMatch";
                // The bus refuses a longer one, and this is not to be copied first.
                let text =
                    header.strings().next().filter(|text| text.len() <= busway_shared::index::MAX_RULE)?;
                let (peer, rule) = (peer_number(header.sender?)?, Keys::parse(text)?.canonical());
                self.change(peer, &rule, is_addition)?;
                self.latest = Some(Change { peer, serial: header.serial, rule, is_addition });
            }
            Kind::Error if header.sender == Some(DRIVER) => {
                let call = (peer_number(header.destination?)?, header.reply_serial?);
                let refused = self.latest.take_if(|latest| (latest.peer, latest.serial) == call)?;
                self.change(refused.peer, &refused.rule, !refused.is_addition);
            }
            _ => {
                let (name, _) = header.change_of_owner().filter(|(_, owner)| owner.is_empty())?;
                self.weight -=
                    self.by_peer.remove(&peer_number(name)?)?.iter().map(Keys::weight).sum::<usize>();
            }
        }
        Some(())
    }

    /// `None` if there is no such rule to remove.
    fn change(&mut self, peer: u64, rule: &Keys<'static>, is_addition: bool) -> Option<()> {
        if is_addition {
            self.weight += rule.weight();
            self.by_peer.entry(peer).or_default().push(rule.clone());
        } else {
            let own = self.by_peer.get_mut(&peer)?;
            self.weight -= own.swap_remove(own.iter().rposition(|held| held == rule)?).weight();
        }
        Some(())
    }
}

/// Puts a message before `rules` as they can ask about it, unless it is not valid.
fn judge<T>(
    validator: &mut Validator,
    message: &[u8],
    header: &Header<'_>,
    roster: &Roster,
    rules: impl FnOnce(&Subject) -> T,
) -> Option<T> {
    let summary = validator.check(message).ok()?;
    let argument = |index| {
        let (code, span) = summary.text_argument(index)?;
        Some((char::from(code), String::from_utf8_lossy(message.get(span.range())?).into_owned()))
    };
    let count = header.signature.map_or(0, str::len).min(ARGUMENTS);
    let aliases = |name: Option<&str>| name.map(|name| roster.aliases(name)).unwrap_or_default();
    Some(rules(&Subject {
        kind: super::type_name(header.kind),
        senders: &aliases(header.sender),
        destinations: &aliases(header.destination),
        path: header.path,
        interface: header.interface,
        member: header.member,
        arguments: &(0..count).map(|index| argument(index).unwrap_or_default()).collect::<Vec<_>>(),
    }))
}
