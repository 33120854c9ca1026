//! The tables of `stats` as CSV. A peer's text is never a formula, a number or a second cell in a spreadsheet.

use anyhow::Result;
use busway_capture::Figures;

use crate::figures::summary::{Spread, Summary};
use crate::output;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Sheet {
    Members,
    Peers,
    Sizes,
    Recipients,
}

const FIGURES: &str = "messages,bytes,peak_size,recipients,peak_recipients,wakeups,inline";

impl Sheet {
    pub fn text(self, summary: &Summary<'_>) -> Result<String> {
        let (headings, rows): (String, Vec<Vec<String>>) = match self {
            Self::Members => {
                let rows = summary.members.iter().map(|row| {
                    let names = [row.kind, row.name.interface, row.name.member].map(text);
                    [&names[..], &figures(&row.figures)].concat()
                });
                (format!("type,interface,member,{FIGURES}"), rows.collect())
            }
            Self::Peers => {
                let rows = summary.peers.iter().map(|row| {
                    let (party, got) = (row.party, row.received);
                    let who = [
                        text(party.connection),
                        text(party.name),
                        number(party.pid.map(u64::from)),
                        text(party.process),
                    ];
                    let got = [
                        got.map(|got| got.messages),
                        got.map(|got| got.bytes),
                        got.and_then(|got| got.wakeups),
                    ];
                    [&who[..], &figures(&row.sent), &got.map(number)].concat()
                });
                let received = "received_messages,received_bytes,received_wakeups";
                (format!("connection,name,pid,process,{FIGURES},{received}"), rows.collect())
            }
            Self::Sizes => buckets(&summary.sizes),
            Self::Recipients => buckets(&summary.recipients),
        };
        let mut sheet = csv::Writer::from_writer(Vec::new());
        if output::wants_legend() {
            sheet.write_record(headings.split(','))?;
        }
        rows.iter().try_for_each(|row| sheet.write_record(row))?;
        Ok(String::from_utf8(sheet.into_inner()?)?)
    }
}

fn figures(it: &Figures) -> [String; 7] {
    let known = [it.messages, it.bytes, it.peak_size].map(Some);
    [known[0], known[1], known[2], it.recipients, it.peak_recipients, it.wakeups, it.inline].map(number)
}

fn buckets(spread: &Spread) -> (String, Vec<Vec<String>>) {
    let known = spread.buckets.iter().map(|bucket| [bucket.from, bucket.to, bucket.count].map(Some));
    let rows = known.chain((spread.unknown > 0).then_some([None, None, Some(spread.unknown)]));
    ("from,to,messages".into(), rows.map(|row| row.map(number).into()).collect())
}

fn number(number: Option<u64>) -> String {
    number.map(|number| number.to_string()).unwrap_or_default()
}

fn text(text: Option<&str>) -> String {
    // Where the comma is the decimal mark, a spreadsheet splits at semicolons, even within these quotes.
    let text = output::printable(text.unwrap_or_default()).replace(';', "\\u{3b}");
    let is_plain =
        text.chars().next().is_none_or(|first| first.is_alphabetic() || matches!(first, ':' | '_'))
            && !["true", "false"].iter().any(|word| text.eq_ignore_ascii_case(word));
    if is_plain { text } else { format!("'{text}") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_a_spreadsheet_would_interpret_is_marked_as_text() {
        for marked in ["=1+1", "+1", "-a.b", "@SUM(A1)", " =1", "1e5", "True", "＝1"] {
            assert_eq!(text(Some(marked)), format!("'{marked}"));
        }
        for plain in ["", ":1.5", "org.example.Name", "_private"] {
            assert_eq!(text(Some(plain)), plain);
        }
        assert_eq!(text(Some("a;=1\t=2")), "a\\u{3b}=1\\t=2");
    }
}
