//! One update of `top`: an interval's figures as rates, in the shape of its JSON, and as rows of text.

use std::time::{Duration, SystemTime};

use busway_capture::{Figures, Kind, Member, PeerFigures, Tally};
use serde::Serialize;

use crate::figures::summary::REST;
use crate::output::{self, Cell, Table, UNKNOWN};
use crate::survey::Process;
use crate::watch::Watch;

/// The rows of each table that text has without --full.
const ROWS: usize = 20;

/// A heading that begins with `>` is that of a column of figures.
pub const PEER_HEADINGS: [&str; 10] =
    [">MSGS", ">BYTES", ">RCPTS", ">WAKES", ">GOT", ">WOKEN", "PEER", ">PID", "PROCESS", "NAMES"];
pub const MEMBER_HEADINGS: [&str; 6] = [">MSGS", ">BYTES", ">RCPTS", ">WAKES", "TYPE", "MEMBER"];

/// In the order of the first five headings.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Order {
    Messages,
    Bytes,
    Recipients,
    Wakeups,
    /// The messages that a peer got
    Got,
}

/// Each is per second.
#[derive(Clone, Copy, Serialize)]
struct Rates {
    messages: f64,
    bytes: f64,
    recipients: Option<f64>,
    wakeups: Option<f64>,
}

#[derive(Clone, Copy, Serialize)]
struct Received {
    messages: f64,
    bytes: f64,
    wakeups: Option<f64>,
}

#[derive(Serialize)]
struct PeerRow {
    connection: String,
    #[serde(flatten)]
    process: Process,
    names: Vec<String>,
    sent: Rates,
    received: Option<Received>,
}

#[derive(Serialize)]
struct MemberRow {
    #[serde(rename = "type")]
    kind: &'static str,
    interface: Option<String>,
    member: Option<String>,
    #[serde(flatten)]
    rates: Rates,
}

#[derive(Serialize)]
pub struct Sample {
    time: String,
    seconds: f64,
    /// Since the start.
    pub lost: Option<u64>,
    total: Rates,
    /// The messages that the kernel carried.
    inline: Option<f64>,
    peers: Vec<PeerRow>,
    members: Vec<MemberRow>,
}

impl Rates {
    fn by(&self, order: Order) -> f64 {
        match order {
            Order::Messages | Order::Got => self.messages,
            Order::Bytes => self.bytes,
            Order::Recipients => self.recipients.unwrap_or(0.0),
            Order::Wakeups => self.wakeups.unwrap_or(0.0),
        }
    }

    fn cells(&self) -> [String; 4] {
        [Some(self.messages), Some(self.bytes), self.recipients, self.wakeups].map(brief)
    }
}

impl Sample {
    pub fn new(tally: &Tally, period: Duration, watch: &Watch) -> Self {
        let seconds = period.as_secs_f64().max(0.001);
        let rate = |count: u64| count as f64 / seconds;
        let rates = |figures: &Figures| Rates {
            messages: rate(figures.messages),
            bytes: rate(figures.bytes),
            recipients: figures.recipients.map(rate),
            wakeups: figures.wakeups.map(rate),
        };
        let total = watch.vouch(&tally.total);
        let peer = |(name, PeerFigures { sent, received }): (&str, &PeerFigures)| PeerRow {
            connection: name.into(),
            process: watch.peer(name).map(|known| known.process.clone()).unwrap_or_default(),
            names: watch.peer(name).map(|known| known.well_known_names().to_vec()).unwrap_or_default(),
            sent: rates(&watch.vouch(sent)),
            received: watch.knows_recipients().then(|| Received {
                messages: rate(received.messages),
                bytes: rate(received.bytes),
                wakeups: watch.vouch(received).wakeups.map(rate),
            }),
        };
        let part = |text: &str| (!text.is_empty()).then(|| text.to_owned());
        let member = |((kind, member), figures): (&(Kind, Member), &Figures)| MemberRow {
            kind: kind.name(),
            interface: part(&member.interface),
            member: part(&member.name),
            rates: rates(figures),
        };
        let others = (Kind::Unknown, Member { interface: String::new(), name: REST.into() });
        let peers = tally.peers.rows().into_iter().map(|(name, row)| (name.as_str(), row));
        let members =
            tally.members.rows().into_iter().chain(tally.members.rest().map(|rest| (&others, rest)));
        Self {
            time: humantime::format_rfc3339_millis(SystemTime::now()).to_string(),
            seconds,
            lost: watch.lost(),
            total: rates(&total),
            inline: total.inline.map(rate),
            peers: peers.chain(tally.peers.rest().map(|rest| (REST, rest))).map(peer).collect(),
            members: members.map(member).collect(),
        }
    }

    pub fn sort(&mut self, order: Order) {
        let figure = |peer: &PeerRow| match order {
            Order::Got => peer.received.map_or(0.0, |received| received.messages),
            _ => peer.sent.by(order),
        };
        self.peers.sort_by(|a, b| figure(b).total_cmp(&figure(a)));
        self.members.sort_by(|a, b| b.rates.by(order).total_cmp(&a.rates.by(order)));
    }

    pub fn summary(&self) -> String {
        let ([messages, bytes, recipients, wakeups], inline) = (self.total.cells(), brief(self.inline));
        format!(
            "Per second: {messages} messages ({inline} inline), {bytes} bytes, {recipients} recipients, {wakeups} wake-ups"
        )
    }

    pub fn losses(&self) -> String {
        format!("Lost so far: {}", self.lost.map_or(UNKNOWN.into(), |lost| lost.to_string()))
    }

    /// The cells hold peers' text as it is.
    pub fn peer_rows(&self) -> impl Iterator<Item = [String; 10]> {
        self.peers.iter().map(|peer| {
            let [messages, bytes, recipients, wakeups] = peer.sent.cells();
            let got = brief(peer.received.map(|received| received.messages));
            let woken = brief(peer.received.and_then(|received| received.wakeups));
            let [name, pid, process] = [
                Some(peer.connection.clone()).filter(|name| !name.is_empty()),
                peer.process.pid.map(|pid| pid.to_string()),
                peer.process.name.clone(),
            ]
            .map(|text| text.unwrap_or_else(|| UNKNOWN.into()));
            [messages, bytes, recipients, wakeups, got, woken, name, pid, process, peer.names.join(" ")]
        })
    }

    pub fn member_rows(&self) -> impl Iterator<Item = [String; 6]> {
        self.members.iter().map(|row| {
            let [messages, bytes, recipients, wakeups] = row.rates.cells();
            let [interface, name] =
                [&row.interface, &row.member].map(|part| part.clone().unwrap_or_default());
            [messages, bytes, recipients, wakeups, row.kind.into(), Member { interface, name }.to_string()]
        })
    }

    pub fn text(&self) -> String {
        let legend = format!("{}  {}\n{}\n\n", self.time, self.losses(), self.summary());
        let (peers, members) =
            (table(PEER_HEADINGS, self.peer_rows()), table(MEMBER_HEADINGS, self.member_rows()));
        format!("{}{peers}\n{members}\n", if output::wants_legend() { &legend } else { "" })
    }
}

fn table<const N: usize>(headings: [&'static str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let mut table = Table::new(headings);
    rows.take(if output::wants_full() { usize::MAX } else { ROWS })
        .for_each(|row| table.row(row.map(Cell::from)));
    table.text()
}

/// A rate in five characters at most.
fn brief(rate: Option<f64>) -> String {
    let Some(rate) = rate else { return UNKNOWN.into() };
    match rate {
        0.0 => "0".into(),
        ..9.95 => format!("{rate:.1}"),
        ..9999.5 => format!("{rate:.0}"),
        ..9999.5e3 => format!("{:.0}k", rate / 1e3),
        ..9999.5e6 => format!("{:.0}M", rate / 1e6),
        _ => format!("{:.0}G", rate / 1e9),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_is_brief_and_a_rare_message_is_not_zero() {
        let rates = [0.0, 0.2, 9.96, 9999.4, 9999.6, 12_345_678.0].map(Some);
        assert_eq!(rates.map(brief), ["0", "0.2", "10", "9999", "10k", "12M"]);
        assert_eq!(brief(None), "-");
    }
}
