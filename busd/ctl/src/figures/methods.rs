//! Calls and their sums by method, in the shape of their JSON.
//!
//! A method has a row for each destination, since `Properties.Get` alone names no service.

use std::time::Duration;

use busway_capture::{Ended, Ledger, Member, Outcome, Row};
use serde::Serialize;

use super::roster::Party;
use super::source::Seen;
use super::summary::{Name, in_microseconds};
use super::words;

#[derive(Serialize)]
pub struct CallRow<'a> {
    pub time: Option<String>,
    /// Since the first message.
    #[serde(skip)]
    pub at: Duration,
    pub outcome: &'static str,
    /// Until the reply, or for as long as none was seen.
    #[serde(rename = "waited_microseconds", serialize_with = "in_microseconds")]
    pub waited: Duration,
    pub caller: Party<'a>,
    pub callee: Party<'a>,
    pub destination: &'a str,
    pub serial: u32,
    pub path: &'a str,
    #[serde(flatten)]
    pub name: Name<'a>,
    pub lane: Option<&'static str>,
    pub reply_lane: Option<&'static str>,
    pub error: Option<&'a str>,
    pub error_text: Option<&'a str>,
}

impl<'a> CallRow<'a> {
    pub fn of(Ended { call, outcome }: &'a Ended, seen: &'a Seen) -> Self {
        let (word, reply) = match outcome {
            Outcome::Answered(reply) => (if reply.error.is_some() { "error" } else { "return" }, Some(reply)),
            Outcome::Unanswered(_) => ("unanswered", None),
            Outcome::Forgotten(_) => ("forgotten", None),
        };
        Self {
            time: words::date(call.time),
            at: call.time.saturating_sub(seen.start),
            outcome: word,
            waited: outcome.waited(),
            caller: seen.roster.party(&call.caller),
            callee: seen.roster.party(call.callee.as_deref().unwrap_or_default()),
            destination: &call.destination,
            serial: call.serial,
            path: &call.path,
            name: Name::of(&call.member),
            lane: call.lane,
            reply_lane: reply.and_then(|reply| reply.lane),
            error: reply.and_then(|reply| reply.error.as_deref()),
            error_text: reply.and_then(|reply| reply.text.as_deref()),
        }
    }

    /// The time to the reply, or a lower bound on it.
    pub fn took(&self) -> String {
        let bound = if matches!(self.outcome, "return" | "error") { "" } else { ">" };
        format!("{bound}{}", words::time(self.waited))
    }
}

/// A call's addressee for people: by the name that the caller used, unless that is only a number.
pub fn addressee(destination: &str, callee: Party<'_>) -> String {
    let name = Some(destination).filter(|name| !name.is_empty() && !name.starts_with(':'));
    Party { name: name.or(callee.name), ..callee }.label()
}

#[derive(Default)]
pub struct Methods(Ledger<(String, Member), Times>);

#[derive(Default)]
struct Times {
    calls: u64,
    errors: u64,
    unanswered: u64,
    /// Of the calls that were answered.
    total: Duration,
    longest: Duration,
    /// The latest peer known to have got one.
    callee: Option<String>,
}

#[derive(Serialize)]
pub struct MethodRow<'a> {
    pub destination: &'a str,
    pub callee: Party<'a>,
    #[serde(flatten)]
    pub name: Name<'a>,
    pub calls: u64,
    pub errors: u64,
    pub unanswered: u64,
    /// `None` if no call was answered.
    #[serde(rename = "reply_microseconds")]
    pub replies: Option<Replies>,
}

#[derive(Clone, Copy, Serialize)]
pub struct Replies {
    #[serde(serialize_with = "in_microseconds")]
    pub total: Duration,
    #[serde(serialize_with = "in_microseconds")]
    pub mean: Duration,
    #[serde(serialize_with = "in_microseconds")]
    pub longest: Duration,
}

impl Row for Times {
    fn weight(&self) -> u64 {
        self.calls
    }

    fn absorb(&mut self, other: &Self) {
        self.calls += other.calls;
        self.errors += other.errors;
        self.unanswered += other.unanswered;
        self.total = self.total.saturating_add(other.total);
        self.longest = self.longest.max(other.longest);
    }
}

impl Methods {
    pub fn add(&mut self, Ended { call, outcome }: &Ended) {
        let one = match outcome {
            Outcome::Answered(reply) => Times {
                errors: reply.error.is_some().into(),
                total: reply.after,
                longest: reply.after,
                ..Times::default()
            },
            _ => Times { unanswered: 1, ..Times::default() },
        };
        self.0.update(&(call.destination.clone(), call.member.clone()), |row| {
            row.absorb(&Times { calls: 1, ..one });
            if call.callee.is_some() {
                row.callee.clone_from(&call.callee);
            }
        });
    }

    /// Those that kept their callers waiting longest come first.
    pub fn rows<'a>(&'a self, seen: &'a Seen) -> Vec<MethodRow<'a>> {
        let row = |destination, name, times: &'a Times| MethodRow {
            destination,
            callee: seen.roster.party(times.callee.as_deref().unwrap_or_default()),
            name,
            calls: times.calls,
            errors: times.errors,
            unanswered: times.unanswered,
            replies: times.total.as_nanos().checked_div((times.calls - times.unanswered).into()).map(
                |mean| Replies {
                    total: times.total,
                    mean: Duration::from_nanos_u128(mean),
                    longest: times.longest,
                },
            ),
        };
        let rows = self.0.rows().into_iter();
        let mut rows: Vec<_> = rows.map(|((to, member), times)| row(to, Name::of(member), times)).collect();
        rows.sort_by_key(|row| std::cmp::Reverse(row.replies.map(|replies| replies.total)));
        rows.extend(self.0.rest().map(|times| row("", Name::REST, times)));
        rows
    }
}
