//! The figures by member and by peer, in the shape of their JSON.

use std::time::Duration;

use busway_capture::{Figures, Histogram, Member, PeerFigures};
use serde::{Serialize, Serializer};

use super::roster::Party;
use super::source::Seen;
use super::words;

/// Stands for the rows that did not fit in memory. No name has this syntax.
pub const REST: &str = "(others)";

#[derive(Serialize)]
pub struct Summary<'a> {
    #[serde(flatten)]
    pub extent: Extent,
    pub total: Figures,
    pub members: Vec<MemberRow<'a>>,
    pub peers: Vec<PeerRow<'a>>,
    pub sizes: Spread,
    pub recipients: Spread,
}

/// What the figures cover.
#[derive(Serialize)]
pub struct Extent {
    pub complete: bool,
    pub lost: Option<u64>,
    pub start: Option<String>,
    #[serde(rename = "duration_microseconds", serialize_with = "in_microseconds")]
    pub duration: Duration,
}

#[derive(Serialize)]
pub struct MemberRow<'a> {
    #[serde(rename = "type")]
    pub kind: Option<&'static str>,
    #[serde(flatten)]
    pub name: Name<'a>,
    #[serde(flatten)]
    pub figures: Figures,
}

/// A method's or a signal's.
#[derive(Clone, Copy, Serialize)]
pub struct Name<'a> {
    pub interface: Option<&'a str>,
    pub member: Option<&'a str>,
}

#[derive(Serialize)]
pub struct PeerRow<'a> {
    #[serde(flatten)]
    pub party: Party<'a>,
    pub sent: Figures,
    /// `None` unless the recipients of every message are known.
    pub received: Option<Received>,
}

#[derive(Clone, Copy, Serialize)]
pub struct Received {
    pub messages: u64,
    pub bytes: u64,
    pub wakeups: Option<u64>,
}

#[derive(Serialize)]
pub struct Spread {
    pub buckets: Vec<busway_capture::Bucket>,
    /// The messages that are in no bucket.
    pub unknown: u64,
}

pub fn in_microseconds<S: Serializer>(time: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
    words::microseconds(*time).serialize(serializer)
}

impl Extent {
    pub fn of(seen: &Seen) -> Self {
        Self {
            complete: seen.ending.is_complete,
            lost: seen.ending.lost,
            start: seen.tally.span.and_then(|(first, _)| words::date(first)),
            duration: seen.duration,
        }
    }
}

impl<'a> Name<'a> {
    pub const REST: Self = Self { interface: None, member: Some(REST) };

    pub fn of(member: &'a Member) -> Self {
        let known = |part: &'a String| Some(&**part).filter(|part| !part.is_empty());
        Self { interface: known(&member.interface), member: known(&member.name) }
    }

    pub fn text(&self) -> Option<String> {
        self.member.map(|member| self.interface.into_iter().chain([member]).collect::<Vec<_>>().join("."))
    }
}

impl<'a> Summary<'a> {
    pub fn of(seen: &'a Seen) -> Self {
        let (tally, total) = (&seen.tally, seen.tally.total.exact());
        let members = tally.members.rows().into_iter().map(|((kind, member), figures)| MemberRow {
            kind: Some(kind.name()),
            name: Name::of(member),
            figures: figures.exact(),
        });
        let rest = tally.members.rest().map(|rest| MemberRow {
            kind: None,
            name: Name::REST,
            figures: rest.exact(),
        });

        let peer = |(connection, &PeerFigures { sent, received }): (&'a str, _)| PeerRow {
            party: seen.roster.party(connection),
            // A peer that sent nothing caused nothing, which is known if it is of all the others.
            sent: match sent.messages {
                0 => Figures {
                    recipients: total.recipients.and(Some(0)),
                    wakeups: total.wakeups.and(Some(0)),
                    inline: total.inline.and(Some(0)),
                    ..sent
                },
                _ => sent.exact(),
            },
            received: total.recipients.map(|_| Received {
                messages: received.messages,
                bytes: received.bytes,
                wakeups: total.wakeups.map(|_| received.wakeups.unwrap_or(0)),
            }),
        };
        let mut peers: Vec<_> = tally.peers.rows().into_iter().map(|(name, row)| peer((name, row))).collect();
        peers.sort_by_key(|row| std::cmp::Reverse(row.sent.messages));
        peers.extend(tally.peers.rest().map(|row| peer((REST, row))));

        let spread = |histogram: &Histogram| Spread {
            buckets: histogram.buckets(),
            unknown: tally.total.messages.saturating_sub(histogram.count()),
        };
        Self {
            extent: Extent::of(seen),
            total,
            members: members.chain(rest).collect(),
            peers,
            sizes: spread(&tally.sizes),
            recipients: spread(&tally.recipients),
        }
    }
}

impl Spread {
    /// Each bucket's label and count, and then those of the messages in none.
    pub fn rows(&self) -> Vec<(String, u64)> {
        let row = |&busway_capture::Bucket { from, to, count }| {
            (if from == to { from.to_string() } else { format!("{from}-{to}") }, count)
        };
        let unknown = (self.unknown > 0).then(|| ("not known".to_owned(), self.unknown));
        self.buckets.iter().map(row).chain(unknown).collect()
    }
}
