//! A timeline in the Trace Event Format, which Perfetto opens. Events go to the file as they come.
//!
//! Each peer is a process. A message is a slice of no length on its sender, with an arrow to one on each recipient,
//! and a call is also a span on its caller. Perfetto sorts the events, so a span can be written when it ends.

use std::collections::HashSet;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::time::Duration;

use anyhow::Result;
use busway_capture::{BUS, Ended, Outcome, Record, peer_number, unique_name};
use serde::Serialize;
use serde_json::json;

use crate::figures::methods::CallRow;
use crate::figures::source::Seen;
use crate::figures::words;
use crate::output;

/// The processes that stand for the bus, for peers with no number, and for `:1.0`.
const BUS_ID: u32 = 1;
const UNKNOWN_ID: u32 = 2;
const FIRST_ID: u32 = 100;

/// So many peers are remembered to have a title. Beyond that, one may get it twice.
const MAX_TITLED: usize = 8192;

pub struct Timeline {
    file: BufWriter<File>,
    titled: HashSet<u32>,
    spans: u64,
}

#[derive(Serialize)]
struct Event<'a, Args> {
    ph: &'static str,
    name: &'a str,
    cat: &'static str,
    ts: f64,
    pid: u32,
    tid: u32,
    #[serde(flatten)]
    args: Args,
}

/// One end of an arrow.
#[derive(Serialize)]
struct Slice<'a, Args> {
    dur: u8,
    bind_id: &'a str,
    flow_out: bool,
    flow_in: bool,
    args: Args,
}

#[derive(Serialize)]
struct Sent<'a> {
    #[serde(rename = "type")]
    kind: &'static str,
    sender: Option<&'a str>,
    destination: Option<&'a str>,
    path: Option<&'a str>,
    serial: u32,
    bytes: usize,
    lane: Option<&'static str>,
    recipients: Option<u64>,
    error: Option<&'a str>,
}

#[derive(Serialize)]
struct Got<'a> {
    sender: Option<&'a str>,
    lane: Option<&'static str>,
    woken: Option<bool>,
}

fn id_of_number(number: u64) -> u32 {
    let id = u32::try_from(number).ok().and_then(|number| number.checked_add(FIRST_ID));
    id.unwrap_or(UNKNOWN_ID)
}

fn id_of(name: &str) -> u32 {
    peer_number(name).map_or(if name == BUS { BUS_ID } else { UNKNOWN_ID }, id_of_number)
}

/// The id of an arrow that is drawn once its call has ended. The others go by the message's number, since
/// dbus-broker gives all of its own messages one serial.
fn late_arrow(sender: &str, serial: u32) -> String {
    format!("0x{:x}", 1 << 63 | u64::from(id_of(sender)) << 32 | u64::from(serial))
}

fn since(start: Duration, time: Duration) -> f64 {
    words::microseconds(time.saturating_sub(start))
}

impl Timeline {
    pub fn new(file: File) -> Result<Self> {
        let mut timeline =
            Self { file: BufWriter::with_capacity(1 << 16, file), titled: HashSet::new(), spans: 0 };
        timeline.file.write_all(b"[")?;
        serde_json::to_writer(&mut timeline.file, &title(UNKNOWN_ID, "unknown peers"))?;
        Ok(timeline)
    }

    pub fn message(&mut self, record: &Record<'_>, ended: Option<&Ended>, seen: &Seen) -> Result<()> {
        let header = record.header().unwrap_or_default();
        let name = match ended {
            Some(Ended { call, outcome: Outcome::Answered(_) }) => call.member.to_string(),
            _ => header.to_member().to_string(),
        };
        let name = format!("{} {name}", header.kind.name());
        let (sender, lane, ts) = (header.sender, record.lane(), since(seen.start, record.time));
        let pid = id_of(sender.unwrap_or_default());
        // Who owned the name shows when the reply comes.
        let is_to_a_name = header.destination.is_some_and(|name| !name.starts_with(':') && name != BUS);
        let is_late = is_to_a_name && lane.is_none() && header.expects_reply();
        let bind_id = &match sender.filter(|_| is_late) {
            Some(caller) => late_arrow(caller, header.serial),
            None => format!("0x{:x}", seen.tally.total.messages),
        };
        self.meet(pid)?;
        let sent = Sent {
            kind: header.kind.name(),
            sender,
            destination: header.destination,
            path: header.path,
            serial: header.serial,
            bytes: record.len,
            lane,
            recipients: record.recipients(),
            error: header.error_name,
        };
        let args = Slice { dur: 0, bind_id, flow_out: true, flow_in: false, args: sent };
        self.write(&Event { ph: "X", name: &name, cat: "sent", ts, pid, tid: pid, args })?;

        let mut arrive = |pid, woken| self.arrival(&name, ts, pid, bind_id, Got { sender, lane, woken });
        match (record.delivery, header.destination) {
            (_, Some(BUS)) => arrive(BUS_ID, None),
            _ if is_late => Ok(()),
            (Some(delivery), _) => delivery.recipients.iter().try_for_each(|recipient| {
                arrive(id_of_number(recipient.peer), lane.map(|_| recipient.woken))
            }),
            (None, Some(name)) if name.starts_with(':') => arrive(id_of(name), None),
            (None, _) => Ok(()),
        }
    }

    pub fn call(&mut self, ended: &Ended, seen: &Seen) -> Result<()> {
        let (call, name) = (&ended.call, &ended.call.member.to_string());
        let ts = since(seen.start, call.time);
        if let Some(callee) =
            call.callee.as_ref().filter(|&callee| call.lane.is_none() && *callee != call.destination)
        {
            let got = Got { sender: Some(&call.caller), lane: None, woken: None };
            self.arrival(
                &format!("call {name}"),
                ts,
                id_of(callee),
                &late_arrow(&call.caller, call.serial),
                got,
            )?;
        }

        self.spans += 1;
        let (row, pid, id) = (CallRow::of(ended, seen), id_of(&call.caller), json!({ "local": self.spans }));
        let details = json!({
            "destination": row.destination,
            "callee": row.callee.connection,
            "outcome": row.outcome,
            "error": row.error,
            "lane": row.lane,
            "reply_lane": row.reply_lane,
        });
        let args = json!({ "id2": id, "args": details });
        let begin = Event { ph: "b", name, cat: "waiting", ts, pid, tid: pid, args };
        self.write(&begin)?;
        let ts = since(seen.start, call.time.saturating_add(row.waited));
        self.write(&Event { ph: "e", ts, args: json!({ "id2": id }), ..begin })
    }

    /// Names the peers, whose names are best known now.
    pub fn finish(mut self, seen: &Seen) -> Result<()> {
        for (connection, _) in seen.tally.peers.rows() {
            let (party, pid) = (seen.roster.party(connection), id_of(connection));
            let words = [party.connection, party.name, party.process].into_iter().flatten();
            if pid != UNKNOWN_ID {
                self.write(&title(pid, &output::printable(&words.collect::<Vec<_>>().join(" "))))?;
            }
        }
        self.file.write_all(b"]\n")?;
        Ok(self.file.flush()?)
    }

    /// Gives a peer a title when it first appears, since the tally may have no row for it at the end.
    fn meet(&mut self, pid: u32) -> Result<()> {
        if self.titled.len() >= MAX_TITLED {
            self.titled.clear();
        }
        if !self.titled.insert(pid) {
            return Ok(());
        }
        match pid.checked_sub(FIRST_ID) {
            Some(number) => self.write(&title(pid, &unique_name(number.into())))?,
            None if pid == BUS_ID => self.write(&title(pid, BUS))?,
            None => {}
        }
        self.write(&Event { name: "thread_name", ..title(pid, "messages") })
    }

    fn arrival(&mut self, name: &str, ts: f64, pid: u32, bind_id: &str, got: Got<'_>) -> Result<()> {
        self.meet(pid)?;
        let args = Slice { dur: 0, bind_id, flow_out: false, flow_in: true, args: got };
        self.write(&Event { ph: "X", name: &format!("got {name}"), cat: "got", ts, pid, tid: pid, args })
    }

    fn write(&mut self, event: &impl Serialize) -> Result<()> {
        self.file.write_all(b",\n")?;
        Ok(serde_json::to_writer(&mut self.file, event)?)
    }
}

fn title(pid: u32, name: &str) -> Event<'static, serde_json::Value> {
    let args = json!({ "args": { "name": name } });
    Event { ph: "M", name: "process_name", cat: "__metadata", ts: 0.0, pid, tid: pid, args }
}
