//! The answer to `GetStatus`. Rates become bit/s here.

use super::steering::shaped;
use super::streams::{Caller, Stream, Streams};
use crate::control::{Policy, State};
use crate::{GuardCounts, Hook, Protocol, Report, StreamId};
use std::collections::HashMap;
use std::net::IpAddr;
use zbus::Variant;

pub type Dictionary = HashMap<&'static str, Variant<'static>>;

/// Makes a dictionary. An entry after the `;` is an `Option`, and is left out if that is `None`.
macro_rules! dictionary {
    ($($key:literal: $value:expr),* $(; $($optional:literal: $maybe:expr),*)?) => {{
        let entries = [$(($key, Some(Variant::from($value))),)* $($(($optional, $maybe.map(Variant::from))),*)?];
        entries.into_iter().filter_map(|(key, value)| Some((key, value?))).collect::<Dictionary>()
    }};
}

fn bits(bytes: u64) -> u64 {
    bytes.saturating_mul(8)
}

pub fn describe(streams: &Streams, report: &Report, caller: Caller<'_>) -> Dictionary {
    let visible = streams.all.iter().filter(|(_, stream)| caller.sees_all() || stream.uid == caller.uid);
    dictionary! {
        "Interfaces": interfaces(streams, report),
        "Streams": visible.map(|(&id, one)| stream(id, one, streams, report)).collect::<Vec<_>>();
        "Guard": report.guard.map(|counts| guard(counts, report))
    }
}

fn interfaces(streams: &Streams, report: &Report) -> Vec<Dictionary> {
    let pairs = shaped(report).zip(&streams.steering.interfaces).enumerate();
    let described = pairs.map(|(position, (now, known))| {
        let rates = streams.steering.controller.rates(position);
        // A limit counts once the kernel has it.
        let limit = now.background_rate.and(rates.limit);
        let class = |name: &'static str, bytes: u64, rate, limit: Option<u64>| {
            dictionary! { "Name": name, "Bytes": bytes, "Rate": bits(rate); "Limit": limit.map(bits) }
        };
        dictionary! {
            "Name": now.name.clone(),
            "Present": now.hook.is_some(),
            "LinkRate": bits(rates.link),
            "Classes": vec![
                class("streams", known.stream_bytes(now), rates.streams, None),
                class("background", now.background_bytes, rates.background, limit),
                class("interactive", now.floor_bytes, rates.interactive, None),
            ];
            "Problem": now.problem.clone(),
            "Counting": now.hook.map(|hook| if hook == Hook::Xdp { "xdp" } else { "tc" })
        }
    });
    described.collect()
}

fn stream(id: StreamId, stream: &Stream, streams: &Streams, report: &Report) -> Dictionary {
    let seen = streams.steering.controller.stream(id);
    let (state, bitrate, fill) = match stream.wanted.policy {
        Policy::Adaptive { bitrate, fill } => {
            (seen.map_or(State::Idle, |(_, state, _)| state), bitrate, fill)
        }
        Policy::Fixed { .. } => (State::Fixed, None, None),
    };
    let address = |address: Option<IpAddr>| address.map(|address| address.to_string()).unwrap_or_default();
    let flow = stream.wanted.flow;
    dictionary! {
        "Id": id.0,
        "Client": stream.client.clone(),
        "User": stream.uid,
        "Name": stream.name.clone(),
        "Protocol": if flow.protocol == Protocol::Tcp { "tcp" } else { "udp" },
        "LocalAddress": address(flow.local),
        "LocalPort": flow.local_port,
        "RemoteAddress": address(flow.remote),
        "RemotePort": flow.remote_port,
        "State": match state {
            State::Idle => "idle",
            State::Filling => "filling",
            State::Steady => "steady",
            State::Fixed => "fixed",
        },
        "Bytes": shaped(report).filter_map(|one| one.stream_bytes.get(&id)).sum::<u64>(),
        "Rate": seen.map_or(0, |(_, _, rate)| bits(rate));
        "Interface": seen.and_then(|(position, ..)| Some(shaped(report).nth(position)?.name.clone())),
        "Bitrate": bitrate,
        "BufferFill": fill,
        "Limit": stream.wanted.rate.map(bits)
    }
}

fn guard(counts: GuardCounts, report: &Report) -> Dictionary {
    let guarded = report.interfaces.iter().filter(|one| one.is_guarded && one.hook.is_some());
    let drops = [
        ("prefix", counts.dropped_prefix),
        ("rate", counts.dropped_rate),
        ("malformed", counts.dropped_malformed),
    ];
    dictionary! {
        "Interfaces": guarded.map(|one| one.name.clone()).collect::<Vec<_>>(),
        "Admitted": counts.admitted,
        "Drops": HashMap::from(drops)
    }
}
