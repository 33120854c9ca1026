//! The policy in the form that is evaluated.
//!
//! A send or receive rule never sees a text. It sees atoms, which stand for the values of header fields, and
//! labels, which stand for the other peer's names. So messages that agree in those get the same verdict.

use std::collections::HashMap;

use busway_shared::frame::field;
use busway_shared::lane::maps::Decision;

use super::{Action, Context, Filter, Name, Origin, Policy, Rule};
use crate::marshal::wire_len;
use crate::message::Header;
use crate::{Credentials, Ground};

/// The header fields that rules can ask about, in the order of every `atoms`.
const FIELDS: [u8; 4] = [field::PATH, field::INTERFACE, field::MEMBER, field::ERROR_NAME];

/// Stands for a [`Name`] that a send or receive rule mentions.
pub(crate) type Label = usize;

/// All that a rule can ask about a message.
#[derive(Clone, Copy)]
pub(crate) struct Facts {
    pub kind: u8,
    pub atoms: [u32; 4],
    pub broadcast: bool,
    /// If it has a REPLY_SERIAL, whether the recipient waits for it.
    pub requested: Option<bool>,
    pub descriptors: u32,
    pub eavesdropped: bool,
}

/// What a list of rules says.
#[derive(Clone, Copy)]
pub(crate) struct Verdict<'a> {
    pub allow: bool,
    pub log: bool,
    /// How many rules matched.
    pub matched: usize,
    pub ground: Ground<'a>,
}

/// The send and receive rules that apply to a peer, as positions among all such rules.
#[derive(Default, PartialEq, Eq, Hash)]
pub(crate) struct Profile {
    pub send: Vec<usize>,
    pub receive: Vec<usize>,
}

/// A send or receive rule.
struct Test {
    context: Context,
    sends: bool,
    allow: bool,
    label: Option<Label>,
    atoms: [Option<u32>; 4],
    filter: Filter,
    origin: Origin,
}

impl Test {
    /// `other` has the sorted labels of the peer at the message's other end.
    fn matches(&self, facts: &Facts, other: &[Label]) -> bool {
        let (filter, allow) = (&self.filter, self.allow);
        // A field that the message lacks matches, except that an <allow> does not waive the interface.
        let field_matches = |((wanted, found), code): ((Option<u32>, u32), u8)| match wanted {
            Some(_) if found == Decision::ABSENT => !(allow && code == field::INTERFACE),
            wanted => wanted.is_none_or(|wanted| wanted == found),
        };
        let requested_reply = filter.requested_reply.unwrap_or(allow);
        self.label.is_none_or(|label| other.binary_search(&label).is_ok())
            && filter.kind.is_none_or(|kind| kind as u8 == facts.kind)
            && self.atoms.into_iter().zip(facts.atoms).zip(FIELDS).all(field_matches)
            && filter.broadcast.is_none_or(|broadcast| broadcast == facts.broadcast)
            && (filter.min_fds..=filter.max_fds.unwrap_or(u32::MAX)).contains(&facts.descriptors)
            && match facts.requested {
                Some(false) if allow => !requested_reply || filter.eavesdrop,
                Some(true) if !allow => requested_reply,
                _ => true,
            }
            && match (self.sends, allow, facts.eavesdropped) {
                (false, true, true) => filter.eavesdrop,
                (false, false, false) => !filter.eavesdrop,
                _ => true,
            }
    }

    /// Whether it names no type, field or peer.
    fn is_blanket(&self) -> bool {
        self.label.is_none() && self.filter.kind.is_none() && self.atoms == [None; 4]
    }
}

#[derive(Default)]
pub(crate) struct Rules {
    /// Both lists are in the order in which the rules apply.
    tests: Vec<Test>,
    others: Vec<(Context, Rule)>,
    /// For each of [`FIELDS`], the texts that are mentioned.
    atoms: [HashMap<String, u32>; 4],
    names: HashMap<String, Label>,
    prefixes: HashMap<String, Label>,
}

impl Rules {
    pub fn new(mut policy: Policy) -> Self {
        policy.sections.sort_by_key(|section| section.context);
        let mut rules = Self::default();
        for section in policy.sections {
            for rule in section.rules {
                let sends = matches!(rule.action, Action::Send(_));
                let (Action::Send(filter) | Action::Receive(filter)) = rule.action else {
                    rules.others.push((section.context, rule));
                    continue;
                };
                let (label, atoms) = rules.intern(&filter);
                let (context, allow, origin) = (section.context, rule.allow, rule.origin);
                rules.tests.push(Test { context, sends, allow, label, atoms, filter, origin });
            }
        }
        rules
    }

    fn intern(&mut self, filter: &Filter) -> (Option<Label>, [Option<u32>; 4]) {
        let next = self.names.len() + self.prefixes.len();
        let label = filter.peer.as_ref().map(|name| match name {
            Name::Exact(name) => *self.names.entry(name.clone()).or_insert(next),
            Name::Prefix(prefix) => *self.prefixes.entry(prefix.clone()).or_insert(next),
        });
        let texts = [&filter.path, &filter.interface, &filter.member, &filter.error];
        let atoms = std::array::from_fn(|field| {
            let next = Decision::FIRST_ATOM + wire_len(self.atoms.iter().map(HashMap::len).sum());
            texts[field].clone().map(|text| *self.atoms[field].entry(text).or_insert(next))
        });
        (label, atoms)
    }

    /// Every atom's field and text, by rising id.
    pub fn atoms(&self) -> Vec<(u8, &str)> {
        let mut all = Vec::new();
        for (code, atoms) in FIELDS.into_iter().zip(&self.atoms) {
            all.extend(atoms.iter().map(|(text, id)| (id, code, text.as_str())));
        }
        all.sort_unstable();
        all.into_iter().map(|(_, code, text)| (code, text)).collect()
    }

    pub fn atoms_of(&self, header: &Header<'_>) -> [u32; 4] {
        let texts = [header.path, header.interface, header.member, header.error];
        std::array::from_fn(|field| match texts[field] {
            Some(text) => self.atoms[field].get(text).copied().unwrap_or(Decision::UNMENTIONED),
            None => Decision::ABSENT,
        })
    }

    /// The labels that a name gives to those who own it or queue for it.
    pub fn labels(&self, name: &str) -> impl Iterator<Item = Label> {
        let prefixed = prefixes(name).filter_map(|prefix| self.prefixes.get(prefix));
        self.names.get(name).into_iter().chain(prefixed).copied()
    }

    pub fn profile(&self, credentials: &Credentials) -> Profile {
        let mut profile = Profile::default();
        for (position, test) in self.tests.iter().enumerate() {
            if applies(test.context, credentials) {
                let list = if test.sends { &mut profile.send } else { &mut profile.receive };
                // dbus-daemon forgets what precedes such a rule, even one that is limited to broadcasts, to
                // eavesdropping, or to some numbers of descriptors.
                if test.is_blanket() {
                    list.clear();
                }
                list.push(position);
            }
        }
        profile
    }

    /// Whether a list of a [`Profile`] quietly allows every message that the router may carry.
    pub fn allows_all(&self, list: &[usize]) -> bool {
        let mut tests = list.iter().map(|&position| &self.tests[position]);
        let quiet = |test: &Test| test.allow && !test.filter.log;
        let unlimited = |test: &Test| test.filter.broadcast.is_none() && test.filter.min_fds == 0;
        tests.next().is_some_and(|first| quiet(first) && first.is_blanket() && unlimited(first))
            && tests.all(|test| quiet(test) || test.filter.min_fds > 0)
    }

    pub fn verdict(&self, list: &[usize], facts: &Facts, other: &[Label]) -> Verdict<'_> {
        let tests = list.iter().map(|&position| &self.tests[position]);
        match tests.filter(|test| test.matches(facts, other)).zip(1..).last() {
            Some((Test { allow, filter, origin, .. }, matched)) => {
                Verdict { allow: *allow, log: filter.log, matched, ground: Ground::Rule(origin) }
            }
            None => Verdict { allow: false, log: false, matched: 0, ground: Ground::Default },
        }
    }

    pub fn check_own(&self, credentials: &Credentials, name: &str) -> Result<(), Ground<'_>> {
        self.decide(false, |context, action| {
            applies(context, credentials)
                && match action {
                    Action::Own(None) => true,
                    Action::Own(Some(Name::Exact(exact))) => exact == name,
                    Action::Own(Some(Name::Prefix(prefix))) => prefixes(name).any(|start| start == prefix),
                    _ => false,
                }
        })
    }

    /// Rules about users say nothing of anonymous peers: the configuration has a switch for those.
    pub fn check_connect(&self, credentials: &Credentials, bus_user: Option<u32>) -> Result<(), Ground<'_>> {
        let Some(uid) = credentials.uid else { return Ok(()) };
        self.decide(Some(uid) == bus_user, |context, action| {
            matches!(context, Context::Default | Context::Mandatory)
                && match *action {
                    Action::User(user) => user.is_none_or(|user| user == uid),
                    Action::Group(group) => group.is_none_or(|gid| applies(Context::Group(gid), credentials)),
                    _ => false,
                }
        })
    }

    fn decide(&self, default: bool, matches: impl Fn(Context, &Action) -> bool) -> Result<(), Ground<'_>> {
        match self.others.iter().rfind(|(context, rule)| matches(*context, &rule.action)) {
            Some((_, rule)) => rule.allow.then_some(()).ok_or(Ground::Rule(&rule.origin)),
            None => default.then_some(()).ok_or(Ground::Default),
        }
    }
}

fn applies(context: Context, credentials: &Credentials) -> bool {
    match context {
        Context::Default | Context::Mandatory => true,
        Context::Group(gid) => credentials.groups.as_ref().is_some_and(|groups| groups.contains(&gid)),
        Context::User(uid) => credentials.uid == Some(uid),
        Context::AtConsole(at_console) => !at_console && credentials.uid.is_some(),
    }
}

/// A name's leading elements: `a`, `a.b` and `a.b.c`.
fn prefixes(name: &str) -> impl Iterator<Item = &str> {
    name.match_indices('.').filter_map(|(dot, _)| name.get(..dot)).chain([name])
}
