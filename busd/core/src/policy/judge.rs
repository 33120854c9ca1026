//! Sorts peers into classes, and remembers what it has allowed between classes.
//!
//! A class's number keeps its meaning until [`Judge::forget`], even while no peer has it. So a program that
//! connects again and again finds its decisions made, here and in the kernel.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use busway_shared::frame::kind;
use busway_shared::lane::maps::Decision;

use super::Policy;
use super::rules::{Facts, Label, Profile, Rules, Verdict};
use crate::{Credentials, driver};

/// Clients choose what is decided, so the memory of it is bounded.
const MAX_REMEMBERED: usize = 1 << 14;

/// All that send and receive rules can tell of one end of a message.
#[derive(Default, PartialEq, Eq, Hash)]
struct Traits {
    /// No rules bind the driver, or a service that is not there yet.
    profile: Option<Profile>,
    /// Sorted.
    labels: Vec<Label>,
}

/// Where the policy puts one end of a message. The default is bound by no rule and has no label.
#[derive(Clone, Default)]
pub(crate) struct Standing {
    traits: Arc<Traits>,
    pub class: u32,
}

pub(crate) enum Ruling<'a> {
    /// With the decision, if the router needs one for such messages and may have it.
    Allowed(Option<Decision>),
    /// With the send rules' verdict, if it asks for the log, and the rejection, if there is one. There is at
    /// least one of the two.
    Contested { logged: Option<Verdict<'a>>, rejected: Option<(&'static str, Verdict<'a>)> },
}

#[derive(Default)]
pub(crate) struct Judge {
    pub rules: Rules,
    pub driver: Standing,
    classes: HashMap<Arc<Traits>, u32>,
    latest_class: u32,
    allowed: HashSet<Decision>,
}

impl Judge {
    pub fn new(policy: Policy) -> Self {
        let mut judge = Self { rules: Rules::new(policy), ..Self::default() };
        judge.forget();
        judge
    }

    /// Voids all classes and decisions.
    pub fn forget(&mut self) {
        self.classes.clear();
        self.allowed.clear();
        self.latest_class = Decision::UNRESTRICTED;
        self.driver = self.standing(None, [driver::NAME]);
    }

    pub fn classes(&self) -> usize {
        self.classes.len()
    }

    /// The standing of whoever has these names. Without credentials, no rules bind it.
    pub fn standing<'a>(
        &mut self,
        credentials: Option<&Credentials>,
        names: impl IntoIterator<Item = &'a str>,
    ) -> Standing {
        let mut labels: Vec<_> = names.into_iter().flat_map(|name| self.rules.labels(name)).collect();
        labels.sort_unstable();
        labels.dedup();
        let traits = Traits { profile: credentials.map(|it| self.rules.profile(it)), labels };
        if let Some((traits, &class)) = self.classes.get_key_value(&traits) {
            return Standing { traits: traits.clone(), class };
        }

        // Others' rules can tell a peer with a label from the rest, however free it is itself.
        let free = |it: &Profile| self.rules.allows_all(&it.send) && self.rules.allows_all(&it.receive);
        let class = if traits.labels.is_empty() && traits.profile.as_ref().is_none_or(free) {
            Decision::UNRESTRICTED
        } else {
            self.latest_class += 1;
            self.latest_class
        };
        let traits = Arc::new(traits);
        self.classes.insert(traits.clone(), class);
        Standing { traits, class }
    }

    pub fn rule(&mut self, sender: &Standing, recipient: &Standing, facts: &Facts) -> Ruling<'_> {
        let decision = decision(sender, recipient, facts);
        if let Some(decision) = decision {
            if [sender.class, recipient.class] == [Decision::UNRESTRICTED; 2] {
                return Ruling::Allowed(None);
            }
            if self.allowed.contains(&decision) {
                return Ruling::Allowed(Some(decision));
            }
        }

        let [send, receive] = verdicts(&self.rules, sender, recipient, facts);
        if let Some(verdict) = send.filter(|verdict| !verdict.allow) {
            return Ruling::Contested { logged: None, rejected: Some(("Rejected send message", verdict)) };
        }
        let logged = send.filter(|verdict| verdict.log);
        let rejected = receive.filter(|it| !it.allow).map(|verdict| ("Rejected receive message", verdict));
        if logged.is_some() || rejected.is_some() {
            return Ruling::Contested { logged, rejected };
        }
        if self.allowed.len() >= MAX_REMEMBERED {
            self.allowed.clear();
        }
        self.allowed.extend(decision);
        Ruling::Allowed(decision)
    }
}

/// What the sender's send rules say, and the recipient's receive rules. An end that no rules bind has no verdict.
pub(crate) fn verdicts<'a>(
    rules: &'a Rules,
    sender: &Standing,
    recipient: &Standing,
    facts: &Facts,
) -> [Option<Verdict<'a>>; 2] {
    let (sender, recipient) = (&sender.traits, &recipient.traits);
    [
        sender.profile.as_ref().map(|it| rules.verdict(&it.send, facts, &recipient.labels)),
        recipient.profile.as_ref().map(|it| rules.verdict(&it.receive, facts, &sender.labels)),
    ]
}

/// The key of a message's verdict, unless the verdict could depend on more than a key holds.
fn decision(sender: &Standing, recipient: &Standing, facts: &Facts) -> Option<Decision> {
    let Facts { kind, atoms: [path, interface, member, error_name], broadcast, .. } = *facts;
    let usual = matches!(kind, kind::RETURN | kind::ERROR).then_some(true);
    (facts.requested == usual && facts.descriptors == 0 && !facts.eavesdropped).then_some(Decision {
        sender_class: sender.class,
        recipient_class: recipient.class,
        path,
        interface,
        member,
        error_name,
        kind: kind.into(),
        broadcast: broadcast.into(),
    })
}
