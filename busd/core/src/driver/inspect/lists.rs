//! The lists of rules, peers and calls.

use std::collections::HashMap;
use std::num::NonZeroU64;

use super::page::{Page, Place};
use crate::driver::Call;
use crate::error::Error;
use crate::index::{DRIVER_SENDER, RuleId, Subscription};
use crate::marshal::{Value, Writer, wire_len};
use crate::peer::Peer;
use crate::rule::Rule;
use crate::{Bus, CallNote, Filed, Host, PeerId};

/// The first word of a rule's place.
const ADDED: u64 = 0;
const OF_MONITOR: u64 = 1;
const OF_FEED: u64 = 2;

/// The first word of a call's place.
const ACTIVATION: u64 = 0;
const INLINE: u64 = 1;
const DAEMON: u64 = 2;

enum Listed<'a> {
    Added(RuleId, &'a Subscription),
    /// With its hits, and its code.
    Other(&'a Rule, u64, &'static str),
}

pub(super) fn rules(bus: &mut Bus, call: &mut Call<'_>) -> Result<Writer, Error> {
    let page = Page::asked_for(bus, call)?;
    let (bus, host) = (&*bus, &*call.host);
    let rows = |peer, _, first: Place| {
        let start = (first[0] == ADDED).then(|| (first[1], first[2].try_into().unwrap_or(RuleId::MAX)));
        let added = start.into_iter().flat_map(move |start| bus.matches.listed(peer, start));
        let added = added.map(|(key, id, it)| ([ADDED, key, id as u64], Listed::Added(id, it)));
        let of_monitor = (0..).zip(bus.watchers.monitors.get(&peer).into_iter().flatten());
        let of_monitor =
            of_monitor.map(|(at, (rule, hits))| ([OF_MONITOR, 0, at], Listed::Other(rule, *hits, "monitor")));
        let of_feeds = bus.feeds.rules_of(peer).scan((0, 0), |(latest, at), (feed, rule)| {
            (*latest, *at) = (feed, if *latest == feed { *at + 1 } else { 0 });
            Some(([OF_FEED, feed, *at], Listed::Other(rule, 0, "feed")))
        });
        added.chain(of_monitor.chain(of_feeds).skip_while(move |(place, _)| *place < first))
    };
    Ok(page.fill(bus, 8, rows, |body, name, row| {
        let (rule, count, hits, kernel) = match row {
            Listed::Added(id, it) => {
                (&it.rule, it.count, it.hits + host.inline_hits(id), holding(id, it, host))
            }
            Listed::Other(rule, hits, code) => (rule, 1, hits, code),
        };
        body.string(name);
        body.string(&rule.to_string());
        body.u32(wire_len(count));
        body.u64(hits);
        body.string(kernel);
    }))
}

/// Whether the kernel holds a rule, or why not.
fn holding(number: RuleId, subscription: &Subscription, host: &dyn Host) -> &'static str {
    let Subscription { peer, ref rule, .. } = *subscription;
    match subscription.place() {
        _ if !host.is_accelerated() => "off",
        None if rule.selects_broadcasts() => "no-owner",
        None => "unicast",
        Some((bucket, _)) if bucket.sender == DRIVER_SENDER => "driver",
        Some((bucket, position)) => {
            host.read_back(Filed { bucket, position, number, peer, conditions: &rule.conditions })
        }
    }
}

pub(super) fn peers(bus: &mut Bus, call: &mut Call<'_>) -> Result<Writer, Error> {
    let page = Page::asked_for(bus, call)?;
    let rows = |id, peer, _| std::iter::once((Place::default(), (id, peer)));
    Ok(page.fill(bus, 4, rows, |body, name, (id, peer)| describe(bus, body, (id, name, peer), call.host)))
}

fn describe(bus: &Bus, body: &mut Writer, (id, name, peer): (PeerId, &str, &Peer), host: &dyn Host) {
    let (report, limits, uid) = (host.report(id), &bus.settings.limits, peer.credentials.uid);
    let mut names: Vec<_> = bus.names.of(id).filter(|&other| other != name).collect();
    names.sort_unstable();
    let (owned, queued): (Vec<_>, Vec<_>) = names.into_iter().partition(|it| bus.names.is_owner(it, id));
    let calls = bus.replies.count(id) + host.inline_calls(id);
    let own_limits = [
        ("max_names_per_connection", bus.names.count(id), limits.max_names_per_connection),
        ("max_match_rules_per_connection", bus.matches.count(id), limits.max_match_rules_per_connection),
        ("max_replies_per_connection", calls, limits.max_replies_per_connection),
        ("max_outgoing_bytes", report.queue.bytes, limits.max_outgoing_bytes),
        ("max_outgoing_unix_fds", report.queue.descriptors, limits.max_outgoing_unix_fds),
        ("max_connections_per_user", bus.peers.named_of(uid), limits.max_connections_per_user),
    ];
    let write_limits = |body: &mut Writer| {
        let own = own_limits.map(|(name, used, most)| (name, used as u64, most as u64));
        body.array(8, own.iter().chain(&report.limits), |body, &(name, used, most)| {
            body.string(name);
            body.u64(used);
            body.u64(most);
        });
    };
    let monitor = || ("monitor", "It is a monitor, which sends nothing and gets its copies from the daemon");
    let reason = report.not_inline.as_ref().map(|(code, why)| (*code, why.as_str()));
    let reason = peer.monitors.then(monitor).or(reason);
    body.entries([
        ("UniqueName", Some(Value::Str(name))),
        ("Names", Some(Value::Strs(&owned))),
        ("QueuedNames", Some(Value::Strs(&queued))),
        ("ProcessID", peer.credentials.pid.map(Value::U32)),
        ("UnixUserID", uid.map(Value::U32)),
        ("Monitor", Some(Value::Bool(peer.monitors))),
        ("Lane", Some(Value::Str(if reason.is_some() { "daemon" } else { "inline" }))),
        ("Reason", reason.map(|(code, _)| Value::Str(code))),
        ("Why", reason.map(|(_, why)| Value::Str(why))),
        ("QueuedMessages", Some(Value::U64(report.queued_messages as u64))),
        ("QueuedBytes", Some(Value::U64(report.queue.bytes as u64))),
        ("QueuedDescriptors", Some(Value::U64(report.queue.descriptors as u64))),
        ("Limits", Some(Value::Other("a{s(tt)}", &write_limits))),
        ("KernelMessages", report.carried.map(Value::U64)),
        ("Declines", report.carried.map(|_| Value::Counts(&report.declines))),
    ]);
}

pub(super) fn calls(bus: &mut Bus, call: &mut Call<'_>) -> Result<Writer, Error> {
    let page = Page::asked_for(bus, call)?;
    let (bus, host) = (&*bus, &*call.host);
    let mut held = bus.activation.calls();
    // A callee that has left is without a name, and its caller is about to be told.
    let between_peers = |lane, (callee, serial, note): (PeerId, u32, CallNote)| {
        Some(([lane, callee.0.get(), serial.into()], (bus.unique_name(callee)?, serial, note, lane)))
    };
    let rows = |caller, _, first: Place| {
        // Nothing refuses a serial that is used twice until its service has come, so that is no place by itself.
        let mut uses = HashMap::new();
        let held = held.remove(&caller).into_iter().flatten().map(|(name, serial, note)| {
            let nth = *uses.entry(serial).and_modify(|count| *count += 1).or_insert(0);
            ([ACTIVATION, serial.into(), nth], (name, serial, note, ACTIVATION))
        });
        let inline = host.inline_waits(caller).into_iter().filter_map(|it| between_peers(INLINE, it));
        let mut few: Vec<_> = held.chain(inline).filter(|(place, _)| *place >= first).collect();
        few.sort_unstable_by_key(|(place, _)| *place);
        let callee = NonZeroU64::new(first[1]).filter(|_| first[0] == DAEMON).map(PeerId);
        let start =
            callee.map_or((PeerId::MIN, 0), |callee| (callee, first[2].try_into().unwrap_or(u32::MAX)));
        few.into_iter()
            .chain(bus.replies.listed(caller, start).filter_map(move |it| between_peers(DAEMON, it)))
    };
    let now = host.now();
    Ok(page.fill(bus, 8, rows, |body, caller, (callee, serial, note, lane)| {
        body.string(caller);
        body.string(callee);
        body.u32(serial);
        body.u64(now.saturating_sub(note.since).as_micros().try_into().unwrap_or(u64::MAX));
        body.string(&note.member());
        body.string(match lane {
            ACTIVATION => "activation",
            INLINE => "inline",
            _ => "daemon",
        });
    }))
}
