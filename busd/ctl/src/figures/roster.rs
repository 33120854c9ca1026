//! Who is behind the unique names: what the bus or the capture says, and the names that the traffic gives away.

use std::collections::HashMap;

use busway_capture::{BUS, Ended, Identity, Record, Tally};
use serde::Serialize;
use zbus::names::{UniqueName, WellKnownName};

/// Twice the rows of a tally, so that making room is rare.
const MAX_PEERS: usize = 16_384;

#[derive(Default)]
pub struct Roster(HashMap<String, Identity>);

/// A peer, in the shape of its JSON.
#[derive(Clone, Copy, Default, Serialize)]
pub struct Party<'a> {
    pub connection: Option<&'a str>,
    pub name: Option<&'a str>,
    pub pid: Option<u32>,
    pub process: Option<&'a str>,
}

impl Roster {
    /// `connection` is empty if it is not known.
    pub fn party<'a>(&'a self, connection: &'a str) -> Party<'a> {
        let known = self.0.get(connection);
        Party {
            connection: Some(connection).filter(|name| !name.is_empty()),
            name: known.and_then(|known| known.name.as_deref()),
            pid: known.and_then(|known| known.pid),
            process: known.and_then(|known| known.process.as_deref()),
        }
    }

    /// Adds to what is known. When the roster is full, the peers that have no row in `tally` leave it.
    pub fn note(&mut self, identity: Identity, tally: &Tally) {
        if self.0.len() >= MAX_PEERS {
            self.0.retain(|connection, _| tally.peers.get(connection).is_some());
        }
        let known = self.0.entry(identity.connection).or_default();
        known.name = identity.name.or(known.name.take());
        known.pid = identity.pid.or(known.pid);
        known.process = identity.process.or(known.process.take());
    }

    /// A peer gets a name by taking it, or by answering a call to it.
    pub fn learn(&mut self, record: &Record<'_>, ended: Option<&Ended>, tally: &Tally) {
        let answered =
            ended.and_then(|Ended { call, .. }| Some((&*call.destination, call.callee.as_deref()?)));
        let Some((name, owner)) = answered.or_else(|| record.header()?.change_of_owner()) else { return };
        let is_news = self.party(owner).name.is_none();
        if is_news
            && owner != BUS
            && WellKnownName::try_from(name).is_ok()
            && UniqueName::try_from(owner).is_ok()
        {
            self.note(
                Identity { connection: owner.into(), name: Some(name.into()), ..Identity::default() },
                tally,
            );
        }
    }
}

impl Party<'_> {
    /// The most telling of its names, and its process: `org.example.Name (exampled)`.
    pub fn label(&self) -> String {
        let name = self.name.or(self.connection).unwrap_or(crate::output::UNKNOWN);
        self.process.map_or_else(|| name.to_owned(), |process| format!("{name} ({process})"))
    }
}
