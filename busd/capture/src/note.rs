//! What Busway adds to pcapng: comments, which Wireshark shows and its tools keep.
//!
//! This is a stored format, which docs/captures.md describes. A new key needs no new version, since readers pass
//! over those that they do not know. A new meaning for an old key does.

use std::fmt::Write;

use busway_shared::validate::{MAX_NAME, Syntax};

use crate::{Delivery, Identity, Lane, Recipient};

const ANY_VERSION: &str = "busway/";
const VERSION: &str = "busway/1 ";

/// So many of the longest numbers fit in an option's 65,535 bytes.
const RECIPIENTS_A_NOTE: usize = 2048;

pub(crate) fn is_of_another_version(comment: &str) -> bool {
    comment.starts_with(ANY_VERSION) && !comment.starts_with(VERSION)
}

pub(crate) fn of_delivery(delivery: Delivery<'_>) -> impl Iterator<Item = String> {
    let nobody = delivery.recipients.is_empty().then_some(delivery.recipients);
    delivery.recipients.chunks(RECIPIENTS_A_NOTE).chain(nobody).map(move |recipients| {
        let mut note = String::with_capacity(40);
        note.extend([VERSION, "lane=", delivery.lane.name().unwrap_or("unknown"), " to="]);
        for (recipient, index) in recipients.iter().zip(0..) {
            let comma = if index == 0 { "" } else { "," };
            // Writing to a string does not fail.
            let _ = write!(note, "{comma}{}{}", recipient.peer, if recipient.woken { "*" } else { "" });
        }
        note
    })
}

/// Adds the recipients in a packet's comments to `recipients`. Gives `None` unless all notes make sense.
pub(crate) fn read_delivery<'a>(
    comments: impl Iterator<Item = &'a str>,
    recipients: &mut Vec<Recipient>,
) -> Option<Lane> {
    let mut lane = None;
    for note in comments.filter_map(|comment| comment.strip_prefix(VERSION)) {
        lane = Some(match value(note, "lane=")? {
            "inline" => Lane::Inline,
            "daemon" => Lane::Daemon,
            _ => Lane::Unknown,
        });
        for word in value(note, "to=")?.split_terminator(',') {
            let woken = word.strip_suffix('*');
            recipients.push(Recipient { peer: woken.unwrap_or(word).parse().ok()?, woken: woken.is_some() });
        }
    }
    lane
}

pub(crate) fn of_identity(identity: &Identity) -> String {
    let mut note = format!("{VERSION}peer={}", identity.connection);
    note.extend(identity.name.iter().map(|name| format!(" name={name}")));
    note.extend(identity.pid.map(|pid| format!(" pid={pid}")));
    note.extend(identity.process.iter().map(|process| format!(" process={}", clip(process))));
    note
}

pub(crate) fn read_identity(comment: &str) -> Option<Identity> {
    let note = comment.strip_prefix(VERSION)?;
    // The process's name may hold anything, so it comes last and runs to the end.
    let (note, process) =
        note.split_once(" process=").map_or((note, None), |(note, rest)| (note, Some(rest)));
    let name =
        |key| value(note, key).filter(|name| Syntax::BusName.accepts(name.as_bytes())).map(String::from);
    Some(Identity {
        connection: name("peer=")?,
        name: name("name="),
        pid: value(note, "pid=").and_then(|pid| pid.parse().ok()),
        process: process.map(clip),
    })
}

fn value<'a>(note: &'a str, key: &str) -> Option<&'a str> {
    note.split(' ').find_map(|word| word.strip_prefix(key))
}

/// Text of no more than a name's length and an ellipsis.
pub(crate) fn clip(text: &str) -> String {
    let (kept, rest) = text.split_at(text.floor_char_boundary(MAX_NAME));
    [kept, if rest.is_empty() { "" } else { "…" }].concat()
}
