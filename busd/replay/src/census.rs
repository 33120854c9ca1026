//! The first pass: who owned which well-known name when the capture began.
//!
//! A capture does not say, but its traffic gives it away. For each name, the earliest evidence decides.

use std::collections::{BTreeMap, BTreeSet};

use busway_capture::{BUS, Header, Identity, Kind, Recipient, Record, unique_name};
use busway_shared::validate::Syntax;
use lru::LruCache;

use crate::{TABLE, is_unique};

pub struct Census {
    names: BTreeMap<String, Start>,
    /// The unique names of which the bus said that they do not exist.
    absent: BTreeSet<String>,
    /// The calls whose answers will tell about a name, by caller and serial.
    questions: LruCache<(String, u32), Question>,
}

enum Start {
    /// It has been addressed, and nothing shows that this failed.
    Unknown,
    /// This peer owned it at some time.
    Likely(String),
    Free,
    Owned(String),
}

enum Question {
    CallTo(String),
    OwnerOf(String),
}

impl Default for Census {
    fn default() -> Self {
        Self { names: BTreeMap::new(), absent: BTreeSet::new(), questions: LruCache::sparse(TABLE) }
    }
}

impl Census {
    /// Takes each record in turn.
    pub fn note(&mut self, record: &Record) {
        let Some(message @ Header { sender: Some(sender), .. }) = Header::parse(record.bytes) else { return };
        let mut strings = message.strings();
        match (message.kind, message.destination, message.member) {
            (Kind::Return | Kind::Error, ..) => self.note_answer(sender, &message),
            (Kind::Signal, _, Some("NameOwnerChanged")) if sender == BUS => {
                if let (Some(name), Some(old)) = (strings.next(), strings.next()) {
                    self.learn(name, if old.is_empty() { Start::Free } else { Start::Owned(old.into()) });
                }
            }
            (Kind::Call, Some(BUS), Some("GetNameOwner")) => {
                if let Some(name) = strings.next().filter(|name| is_name(name)) {
                    self.questions.put((sender.into(), message.serial), Question::OwnerOf(name.into()));
                }
            }
            (_, Some(name), _) if name != BUS && sender != BUS => {
                let start = match record.delivery.map(|delivery| delivery.recipients) {
                    Some([Recipient { peer, .. }]) => Start::Owned(unique_name(*peer)),
                    _ => Start::Unknown,
                };
                self.learn(name, start);
                if message.expects_reply() {
                    self.questions.put((sender.into(), message.serial), Question::CallTo(name.into()));
                }
            }
            _ => {}
        }
    }

    /// Takes what a capture says of a peer. That tells of owners who only ever send signals.
    pub fn meet(&mut self, identity: Identity) {
        if let Some(name) = identity.name {
            self.learn(&name, Start::Likely(identity.connection));
        }
    }

    fn note_answer(&mut self, sender: &str, answer: &Header) {
        let Some((caller, serial)) = answer.destination.zip(answer.reply_serial) else { return };
        let Some(question) = self.questions.pop(&(caller.into(), serial)) else { return };
        let error = answer.error_name.and_then(|name| name.strip_prefix("org.freedesktop.DBus.Error."));
        match (question, error) {
            (Question::CallTo(name), _) if sender != BUS => self.learn(&name, Start::Owned(sender.into())),
            (Question::CallTo(name) | Question::OwnerOf(name), Some("ServiceUnknown" | "NameHasNoOwner")) => {
                self.learn(&name, Start::Free);
                if is_unique(&name) && self.absent.len() < TABLE.get() {
                    self.absent.insert(name);
                }
            }
            (Question::OwnerOf(name), _) if answer.kind == Kind::Return => {
                if let Some(owner) = answer.strings().next() {
                    self.learn(&name, Start::Owned(owner.into()));
                }
            }
            // The bus, or systemd for it, failed to start the service.
            (Question::CallTo(name), _) if is_failed_start(answer) => self.learn(&name, Start::Free),
            _ => {}
        }
    }

    fn learn(&mut self, name: &str, start: Start) {
        let has_bad_owner = matches!(&start, Start::Owned(owner) | Start::Likely(owner) if !is_unique(owner) || !is_name(owner));
        if is_unique(name) || name == BUS || has_bad_owner {
            return;
        }
        let has_room = self.names.len() < TABLE.get();
        match self.names.get_mut(name) {
            Some(known @ Start::Unknown) => *known = start,
            Some(known @ Start::Likely(_)) if matches!(start, Start::Free | Start::Owned(_)) => {
                *known = start
            }
            None if has_room && is_name(name) => _ = self.names.insert(name.into(), start),
            _ => {}
        }
    }

    /// Each name that had an owner, and that owner if it is known.
    pub(crate) fn owners(&self) -> impl Iterator<Item = (&str, Option<&str>)> {
        self.names.iter().filter_map(|(name, start)| match start {
            Start::Free => None,
            Start::Unknown => Some((name.as_str(), None)),
            Start::Owned(owner) | Start::Likely(owner) => Some((name.as_str(), Some(owner.as_str()))),
        })
    }

    pub(crate) fn absent(&self) -> impl Iterator<Item = &str> {
        self.absent.iter().map(String::as_str)
    }
}

fn is_name(text: &str) -> bool {
    Syntax::BusName.accepts(text.as_bytes())
}

fn is_failed_start(answer: &Header) -> bool {
    let families = ["org.freedesktop.DBus.Error.Spawn.", "org.freedesktop.systemd1."];
    answer.error_name.is_some_and(|name| families.iter().any(|family| name.starts_with(family)))
}
