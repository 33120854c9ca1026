//! The page. maud escapes every value, and the page's own policy forbids scripts and anything from the network.

use std::time::Duration;

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::activity::Activity;
use super::{Findings, ROWS};
use crate::figures::methods::addressee;
use crate::figures::summary::{Name, Spread, Summary};
use crate::figures::words;
use crate::output::{UNKNOWN, printable};

const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'";

pub(super) fn page(capture: &str, findings: &Findings<'_>) -> String {
    let (capture, summary) = (printable(capture), findings.summary);
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta http-equiv="Content-Security-Policy" content=(POLICY);
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { "D-Bus traffic in " (capture) }
                style { (PreEscaped(include_str!("page.css"))) }
            }
            body {
                h1 { "D-Bus traffic in " (capture) }
                (overview(summary))
                (activity(findings.activity))
                div.pair {
                    (histogram("Size in bytes", &summary.sizes))
                    (histogram("Recipients of a message", &summary.recipients))
                }
                (senders(summary))
                (signals(findings))
                (methods(findings))
                (calls(findings))
                (members(summary))
                footer { "Written by busdctl " (env!("CARGO_PKG_VERSION")) ". A dash is a figure that the capture does not tell." }
            }
        }
    };
    page.into_string() + "\n"
}

fn overview(summary: &Summary<'_>) -> Markup {
    let (total, extent) = (&summary.total, &summary.extent);
    let rate = (u128::from(total.messages) * 1_000_000_000).checked_div(extent.duration.as_nanos());
    // Rounded down, so that 100% is all.
    let inline = total.inline.map(|inline| format!("{}%", percent(inline, total.messages).floor()));
    let cards = [
        ("messages", count(total.messages)),
        ("a second", count(rate.and_then(|rate| u64::try_from(rate).ok()))),
        ("in all", words::bytes(total.bytes)),
        ("recipients", count(total.recipients)),
        ("wake-ups", count(total.wakeups)),
        ("on the inline lane", inline.unwrap_or(UNKNOWN.into())),
        ("lost", count(extent.lost)),
    ];
    html! {
        @if let Some(start) = &extent.start { p.note { (words::time(extent.duration)) " from " (start) } }
        @if !extent.complete { p.warning { "The file is cut off or damaged. This page has the whole messages before that." } }
        @if let Some(lost @ 1..) = extent.lost {
            p.warning { "Messages lost while capturing: " (count(lost)) ". Counts are too low, and a call may seem unanswered." }
        }
        dl { @for (label, figure) in cards { div { dt { (label) } dd { (figure) } } } }
    }
}

fn activity(activity: &Activity) -> Markup {
    let most = activity.messages.iter().copied().max().unwrap_or(0);
    let time = |slots: usize| words::time(activity.slot.saturating_mul(slots.try_into().unwrap_or(u32::MAX)));
    html! { @if most > 0 { section {
        h2 { "Messages over time" }
        p.note { "A bar is " (time(1)) ". The highest has " (count(most)) "." }
        div.activity { @for (slot, &messages) in activity.messages.iter().enumerate() {
            i style={ "height:" (bar(messages, most)) } title={ (count(messages)) " at " (time(slot)) } {}
        } }
        div.axis { span { "0" } span { (time(activity.messages.len())) } }
    } } }
}

fn histogram(title: &str, spread: &Spread) -> Markup {
    let rows = spread.rows();
    let most = rows.iter().map(|&(_, messages)| messages).max().unwrap_or(0);
    html! { section {
        h2 { (title) }
        table.histogram { @for (index, (label, messages)) in rows.into_iter().enumerate() {
            tr.unknown[index == spread.buckets.len()] {
                th { (label) }
                td.bar { i style={ "width:" (bar(messages, most)) } {} }
                td.figure { (count(messages)) }
            }
        } }
        @if spread.buckets.is_empty() && spread.unknown > 0 {
            p.note { "This capture does not say who got each message. One from " code { "busdctl capture" } " does." }
        }
    } }
}

fn senders(summary: &Summary<'_>) -> Markup {
    let rows = summary.peers.iter().filter(|row| row.sent.messages > 0).map(|row| {
        html! {
            td.name { (printable(&row.party.label())) }
            td { (row.party.name.and(row.party.connection).unwrap_or_default()) }
            td.figure { (row.party.pid.map_or(UNKNOWN.into(), |pid| pid.to_string())) }
            (share(count(row.sent.messages), row.sent.messages, summary.total.messages))
            (figures([words::bytes(row.sent.bytes), count(row.sent.recipients), count(row.sent.wakeups)]))
        }
    });
    let headings = ["Sender", "", ">PID", ">Messages", ">Bytes", ">Recipients", ">Wake-ups caused"];
    table("Busiest senders", &headings, rows)
}

fn signals(findings: &Findings<'_>) -> Markup {
    let widest = findings.widest_signals.iter().find_map(|row| row.figures.peak_recipients);
    let rows = findings.widest_signals.iter().map(|row| {
        let it = &row.figures;
        html! {
            (name(row.name))
            (share(count(it.peak_recipients), it.peak_recipients.unwrap_or(0), widest.unwrap_or(0)))
            (figures([count(it.messages), count(it.recipients), count(it.wakeups), words::bytes(it.peak_size)]))
        }
    });
    let title =
        if widest.is_some() { "Widest signals" } else { "Widest signals: not known, so the most frequent" };
    table(title, &["Signal", ">Peak recipients", ">Messages", ">Recipients", ">Wake-ups", ">Peak size"], rows)
}

fn methods(findings: &Findings<'_>) -> Markup {
    let most = findings.methods.iter().find_map(|row| row.replies).map_or(0, |replies| micros(replies.total));
    let rows = findings.methods.iter().map(|row| {
        let (total, replies) = (row.replies.map(|replies| replies.total), row.replies);
        let times = [replies.map(|replies| replies.mean), replies.map(|replies| replies.longest)];
        html! {
            (name(row.name))
            td.name { (printable(&addressee(row.destination, row.callee))) }
            (share(time(total), total.map_or(0, micros), most))
            (figures(times.map(time)))
            td.figure { (count(row.calls)) }
            @for failed in [row.errors, row.unanswered] { td.figure.bad[failed > 0] { (count(failed)) } }
        }
    });
    let headings =
        ["Method", "Callee", ">Total wait", ">Mean", ">Longest", ">Calls", ">Errors", ">Unanswered"];
    table("Methods that kept callers waiting", &headings, rows)
}

fn calls(findings: &Findings<'_>) -> Markup {
    let most = findings.slowest_calls.first().map_or(0, |row| micros(row.waited));
    let rows = findings.slowest_calls.iter().map(|row| {
        html! {
            (name(row.name))
            td.name { (printable(&addressee(row.destination, row.callee))) }
            td.name { (printable(&row.caller.label())) }
            (share(row.took(), micros(row.waited), most))
            td.figure { (format!("{:.3}s", row.at.as_secs_f64())) }
            td { (row.lane.unwrap_or(UNKNOWN)) }
            td.name[row.error.is_some()].bad[row.outcome != "return"] {
                (row.error.unwrap_or(row.outcome))
                @if let Some(text) = row.error_text { div.note { (printable(text)) } }
            }
        }
    });
    table("Slowest calls", &["Method", "Callee", "Caller", ">Took", ">At", "Lane", "Outcome"], rows)
}

fn members(summary: &Summary<'_>) -> Markup {
    let rows = summary.members.iter().map(|row| {
        let it = &row.figures;
        html! {
            (name(row.name))
            td { (row.kind.unwrap_or(UNKNOWN)) }
            (share(count(it.messages), it.messages, summary.total.messages))
            (figures([words::bytes(it.bytes), words::bytes(it.peak_size), count(it.wakeups)]))
        }
    });
    table("Busiest members", &["Member", "Type", ">Messages", ">Bytes", ">Peak size", ">Wake-ups"], rows)
}

/// The first of `rows`. A heading that begins with `>` is that of a column of figures.
fn table(title: &str, headings: &[&str], rows: impl Iterator<Item = Markup>) -> Markup {
    let rows: Vec<_> = rows.take(ROWS).collect();
    html! { section {
        h2 { (title) }
        @if rows.is_empty() { p.note { "None in this capture." } } @else {
            div.scroll { table.list {
                thead { tr { @for heading in headings {
                    th.figure[heading.starts_with('>')] { (heading.trim_start_matches('>')) }
                } } }
                tbody { @for row in rows { tr { (row) } } }
            } }
        }
    } }
}

fn name(name: Name<'_>) -> Markup {
    html! { td.name {
        @if let Some(interface) = name.interface { span.note { (interface) "." } wbr; }
        (name.member.unwrap_or(UNKNOWN))
    } }
}

fn figures(figures: impl IntoIterator<Item = String>) -> Markup {
    html! { @for figure in figures { td.figure { (figure) } } }
}

/// A figure in front of a bar.
fn share(figure: String, part: u64, whole: u64) -> Markup {
    html! { td.figure.share style={ "background-size:" (bar(part, whole)) " 1.3rem" } { (figure) } }
}

/// A bar's length, which shows unless there is nothing.
fn bar(part: u64, whole: u64) -> String {
    if part == 0 { "0".into() } else { format!("{:.1}%", percent(part, whole).max(1.0)) }
}

fn percent(part: u64, whole: u64) -> f64 {
    100.0 * part as f64 / whole.max(1) as f64
}

fn micros(time: Duration) -> u64 {
    time.as_micros().try_into().unwrap_or(u64::MAX)
}

fn time(time: Option<Duration>) -> String {
    time.map_or(UNKNOWN.into(), words::time)
}

fn count(count: impl Into<Option<u64>>) -> String {
    count.into().map_or(UNKNOWN.into(), |count| indicatif::HumanCount(count).to_string())
}
