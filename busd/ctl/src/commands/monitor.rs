//! `busdctl monitor`: prints the messages on the bus, a line each, as they come.

use std::io::{self, BufWriter, Write};
use std::process::ExitCode;
use std::time::SystemTime;

use anyhow::{Result, ensure};
use busway_capture::{Header, Lane, Recipient, Record, unique_name};

use crate::bus::Bus;
use crate::notation::render::{message_json, terse_text};
use crate::notation::value::{Body, Value};
use crate::output::{self, STRONG, UNKNOWN};
use crate::tap::MAX_KEPT;
use crate::watch::{Selection, Watch, type_name};

/// Without --full, a line has at most so many recipients, and so many characters of arguments.
const MOST_RECIPIENTS: usize = 8;
const MOST_TEXT: usize = 200;

#[derive(clap::Args)]
pub struct Monitor {
    #[command(flatten)]
    selection: Selection,
}

impl Monitor {
    pub fn execute(self, bus: &Bus) -> Result<ExitCode> {
        let Selection { rules, limits } = &self.selection;
        output::until_closed(bus.with_connection(async |connection| {
            let mut watch = Watch::open(bus, connection, rules, MAX_KEPT, limits).await?;
            let (mut out, mut told) = (BufWriter::new(io::stdout().lock()), 0);
            let describe = if output::wants_json() { json } else { text };
            loop {
                let print = |record: Record<'_>| Ok(out.write_all(describe(&record)?.as_bytes())?);
                let has_more = watch.next_batch(print).await?;
                if let Some(lost) = watch.lost().filter(|&lost| lost > told) {
                    out.write_all(output::loss(lost - told, "message")?.as_bytes())?;
                    told = lost;
                }
                out.flush()?;
                if !has_more {
                    watch.warn_of_losses();
                    return Ok(());
                }
            }
        }))?;
        Ok(ExitCode::SUCCESS)
    }
}

fn body(record: &Record<'_>, header: &Header<'_>) -> Result<Body> {
    ensure!(record.is_whole(), "too long to show");
    Body::from_bytes(header.signature.unwrap_or_default(), header.body, header.big_endian)
}

fn text(record: &Record<'_>) -> Result<String> {
    let header = record.header().unwrap_or_default();
    let time = humantime::format_rfc3339_micros(SystemTime::UNIX_EPOCH + record.time).to_string();
    let mut words = vec![time, header.kind.name().into(), header.sender.unwrap_or(UNKNOWN).into()];
    words.extend(header.destination.map(|name| format!("-> {name}")));
    words.push(format!(
        "#{}",
        header.reply_serial.filter(|_| header.kind.is_reply()).unwrap_or(header.serial)
    ));
    words.extend(header.path.map(output::printable));
    words.extend(header.member.map(|_| output::paint(STRONG, &header.to_member().to_string())));
    words.extend(header.error_name.map(|name| output::paint(output::BAD, name)));
    words.push(format!("[{}]", delivery(record).join(", ")));
    if let Some(signature) = header.signature.filter(|signature| !signature.is_empty()) {
        words.push(output::printable(signature));
        words.push(match body(record, &header) {
            Ok(Body(values)) => shortened(values.iter().map(terse_text).collect::<Vec<_>>().join(" ")),
            Err(error) => output::printable(&format!("({})", error.root_cause())),
        });
    }
    Ok(words.join(" ") + "\n")
}

/// What is known of a message's size, lane and recipients. A star marks those that it woke.
fn delivery(record: &Record<'_>) -> Vec<String> {
    let recipients = record.delivery.map(|delivery| {
        let most = if output::wants_full() { usize::MAX } else { MOST_RECIPIENTS };
        let name =
            |recipient: &Recipient| unique_name(recipient.peer) + if recipient.woken { "*" } else { "" };
        let names = delivery.recipients.iter().take(most).map(name).collect::<Vec<_>>().join(" ");
        match delivery.recipients.len() {
            0 => "to no peer".to_owned(),
            count if count > most => format!("to {names} and {} more", count - most),
            _ => format!("to {names}"),
        }
    });
    [Some(format!("{} B", record.len)), record.lane().map(Into::into), recipients]
        .into_iter()
        .flatten()
        .collect()
}

fn shortened(mut text: String) -> String {
    if text.len() > MOST_TEXT && !output::wants_full() {
        text.truncate(text.floor_char_boundary(MOST_TEXT));
        text.push('…');
    }
    text
}

/// The keys of `busctl monitor --json`, and then ours.
fn json(record: &Record<'_>) -> Result<String> {
    let header = record.header().unwrap_or_default();
    let mut fields = vec![
        ("type", Some(type_name(header.kind).into())),
        ("endian", Some(if header.big_endian { "B" } else { "l" }.into())),
        ("flags", Some(Value::Byte(header.flags))),
        ("cookie", Some(Value::U32(header.serial))),
        ("reply_cookie", header.reply_serial.map(Value::U32)),
        ("timestamp-realtime", record.time.as_micros().try_into().ok().map(Value::U64)),
        ("sender", header.sender.map(Value::from)),
        ("destination", header.destination.map(Value::from)),
        ("path", header.path.map(Value::from)),
        ("interface", header.interface.map(Value::from)),
        ("member", header.member.map(Value::from)),
        ("error_name", header.error_name.map(Value::from)),
    ];
    fields.retain(|(_, value)| value.is_some());
    let names = |recipients: &[Recipient], all: bool| {
        let chosen = recipients.iter().filter(|recipient| all || recipient.woken);
        Value::Array("s".into(), chosen.map(|recipient| Value::Str(unique_name(recipient.peer))).collect())
    };
    let tapped = record.delivery.filter(|delivery| delivery.lane != Lane::Unknown);
    fields.extend([
        ("size", Some(Value::U64(record.len as u64))),
        ("lane", record.lane().map(Value::from)),
        ("recipients", record.delivery.map(|delivery| names(delivery.recipients, true))),
        ("woken", tapped.map(|delivery| names(delivery.recipients, false))),
    ]);
    message_json(&fields, body(record, &header).ok().as_ref())
}
