//! Sums by member and by peer, and histograms. A figure that no record told stays `None`.

use std::fmt::Write;
use std::time::Duration;

use crate::name::PREFIX;
use crate::{Calls, Ended, Histogram, Kind, Lane, Ledger, Member, Outcome, Record, Row};

/// Recipients and wake-ups cover those of the messages for which they are known.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
pub struct Figures {
    pub messages: u64,
    pub bytes: u64,
    pub recipients: Option<u64>,
    pub wakeups: Option<u64>,
    /// How many of the messages the kernel carried.
    pub inline: Option<u64>,
    pub peak_size: u64,
    pub peak_recipients: Option<u64>,
    /// Whether some of the messages did not tell their recipients, and whether some did not tell their lane.
    #[serde(skip)]
    pub lacks: (bool, bool),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PeerFigures {
    pub sent: Figures,
    /// Of the messages whose recipients are known. `wakeups` are this peer's own.
    pub received: Figures,
}

#[derive(Clone, Debug, Default)]
pub struct Tally {
    pub total: Figures,
    /// A reply counts under its own kind and the method that it answers, which is empty if the call was not seen.
    pub members: Ledger<(Kind, Member), Figures>,
    /// By unique name, or the bus's own. The name is empty for messages without a sender.
    pub peers: Ledger<String, PeerFigures>,
    pub sizes: Histogram,
    /// Of the messages whose recipients are known.
    pub recipients: Histogram,
    /// The earliest and the latest time.
    pub span: Option<(Duration, Duration)>,
    pub calls: Calls,
    /// Keys to look up with, which saves allocating for each message.
    member: (Kind, Member),
    peer: String,
}

impl Figures {
    fn of(record: &Record<'_>, kind: Kind) -> Self {
        Self {
            messages: 1,
            bytes: record.len as u64,
            recipients: record.recipients(),
            wakeups: record.wakeups(),
            inline: record.lane().and(record.delivery).map(|delivery| (delivery.lane == Lane::Inline).into()),
            peak_size: record.len as u64,
            peak_recipients: record.recipients(),
            // A monitor cannot tell who gets a call to a name without an owner. That need not void every sum.
            lacks: (record.delivery.is_none() && kind != Kind::Call, record.lane().is_none()),
        }
    }

    /// Without the figures that cover only some of the messages, and would pass for those of all.
    pub fn exact(&self) -> Self {
        let (recipients, lane) = (|_: &u64| !self.lacks.0, |_: &u64| !self.lacks.1);
        Self {
            recipients: self.recipients.filter(recipients),
            peak_recipients: self.peak_recipients.filter(recipients),
            wakeups: self.wakeups.filter(lane),
            inline: self.inline.filter(lane),
            ..*self
        }
    }
}

impl Row for Figures {
    fn weight(&self) -> u64 {
        self.messages
    }

    fn absorb(&mut self, other: &Self) {
        let sum = |a: Option<u64>, b: Option<u64>| a.into_iter().chain(b).reduce(u64::saturating_add);
        *self = Self {
            messages: self.messages.saturating_add(other.messages),
            bytes: self.bytes.saturating_add(other.bytes),
            recipients: sum(self.recipients, other.recipients),
            wakeups: sum(self.wakeups, other.wakeups),
            inline: sum(self.inline, other.inline),
            peak_size: self.peak_size.max(other.peak_size),
            peak_recipients: self.peak_recipients.max(other.peak_recipients),
            lacks: (self.lacks.0 || other.lacks.0, self.lacks.1 || other.lacks.1),
        };
    }
}

impl Row for PeerFigures {
    fn weight(&self) -> u64 {
        self.sent.messages.saturating_add(self.received.messages)
    }

    fn absorb(&mut self, other: &Self) {
        self.sent.absorb(&other.sent);
        self.received.absorb(&other.received);
    }
}

impl Tally {
    /// Counts a record, and gives the call that it ended, if any.
    pub fn add(&mut self, record: &Record<'_>) -> Option<Ended> {
        let header = record.header().unwrap_or_default();
        let ended = self.calls.see(record, &header);
        let figures = Figures::of(record, header.kind);

        self.total.absorb(&figures);
        self.sizes.add(figures.bytes);
        figures.recipients.into_iter().for_each(|count| self.recipients.add(count));
        let (first, last) = self.span.unwrap_or((record.time, record.time));
        self.span = Some((first.min(record.time), last.max(record.time)));

        let (interface, name) = match &ended {
            Some(Ended { call, outcome: Outcome::Answered(_) }) => {
                (&*call.member.interface, &*call.member.name)
            }
            _ if header.kind.is_reply() => ("", ""),
            _ => (header.interface.unwrap_or_default(), header.member.unwrap_or_default()),
        };
        self.member.0 = header.kind;
        interface.clone_into(&mut self.member.1.interface);
        name.clone_into(&mut self.member.1.name);
        self.members.update(&self.member, |row| row.absorb(&figures));

        self.peers.update(header.sender.unwrap_or_default(), |row| row.sent.absorb(&figures));
        for recipient in record.delivery.iter().flat_map(|delivery| delivery.recipients) {
            let wakeups = figures.wakeups.map(|_| recipient.woken.into());
            let share = Figures { recipients: Some(1), wakeups, ..figures };
            self.peer.clear();
            // Writing to a string does not fail.
            let _ = write!(self.peer, "{PREFIX}{}", recipient.peer);
            self.peers.update(&*self.peer, |row| row.received.absorb(&share));
        }
        ended
    }

    /// Gives the figures so far, and starts again from nothing. The calls that wait stay here.
    pub fn take(&mut self) -> Self {
        let calls = std::mem::take(&mut self.calls);
        std::mem::replace(self, Self { calls, ..Self::default() })
    }

    /// From the earliest message to the latest.
    pub fn duration(&self) -> Duration {
        self.span.map_or(Duration::ZERO, |(first, last)| last.saturating_sub(first))
    }
}
