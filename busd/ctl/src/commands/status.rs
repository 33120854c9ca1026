//! `busdctl status`: whether the bus is accelerated, and what each lane carried; or all about one peer.
//!
//! A count that the bus does not keep is absent or null, never zero.

mod peer;

use std::collections::BTreeMap;
use std::process::ExitCode;

use anyhow::{Result, anyhow};
use serde::Serialize;
use zbus::{DeserializeDict, Type};

use crate::bus::{BUSWAY, Bus, DRIVER, ask_busway};
use crate::{output, survey};

#[derive(clap::Args)]
pub struct Status {
    /// Show this peer instead: a unique or a well-known name
    #[arg(value_parser = survey::peer_name)]
    peer: Option<String>,
}

impl Status {
    pub fn execute(self, bus: &Bus) -> Result<ExitCode> {
        if let Some(name) = self.peer.filter(|name| name != DRIVER) {
            return peer::show(bus, &name).map(|()| ExitCode::SUCCESS);
        }
        let reply = bus.with_connection(async |connection| {
            let reply = ask_busway::<Reply>(connection, BUSWAY, "GetStatus", &()).await;
            reply.map_err(|error| anyhow!("cannot get the bus's status: {error}"))
        })?;
        let report = reply.map_or_else(Report::of_another_bus, Report::from);
        output::show(&report, || report.text())?;
        Ok(ExitCode::SUCCESS)
    }
}

/// The reply to GetStatus. A later bus may add keys.
#[derive(DeserializeDict, Type)]
#[zbus(signature = "a{sv}", rename_all = "PascalCase")]
struct Reply {
    accelerated: bool,
    cause: Option<String>,
    kernel_messages: u64,
    daemon_messages: u64,
    relayed_messages: u64,
    declines: BTreeMap<String, u64>,
    peers: u32,
    inline_peers: u32,
    version: Option<String>,
    reexecutions: Option<u64>,
    feeds: Option<BTreeMap<String, u64>>,
    framer: Option<BTreeMap<String, u64>>,
    taps: Option<BTreeMap<String, u64>>,
    multicast: Option<BTreeMap<String, u64>>,
    pools: Option<BTreeMap<String, u64>>,
}

/// What the command prints, in the shape of its JSON.
#[derive(Default, Serialize)]
struct Report {
    accelerated: bool,
    cause: Option<String>,
    messages: Messages,
    declines: Option<BTreeMap<String, u64>>,
    peers: Peers,
    #[serde(skip_serializing_if = "Option::is_none")]
    version: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reexecutions: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    feeds: Option<BTreeMap<String, u64>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    framer: Option<BTreeMap<String, u64>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    taps: Option<BTreeMap<String, u64>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    multicast: Option<BTreeMap<String, u64>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pools: Option<BTreeMap<String, u64>>,
}

#[derive(Default, Serialize)]
struct Messages {
    kernel: Option<u64>,
    daemon: Option<u64>,
    /// Those of the daemon's that were for other clients, and not for the bus itself.
    relayed: Option<u64>,
}

#[derive(Default, Serialize)]
struct Peers {
    total: Option<u32>,
    inline: Option<u32>,
}

impl From<Reply> for Report {
    fn from(reply: Reply) -> Self {
        Self {
            accelerated: reply.accelerated,
            cause: reply.cause,
            messages: Messages {
                kernel: Some(reply.kernel_messages),
                daemon: Some(reply.daemon_messages),
                relayed: Some(reply.relayed_messages),
            },
            declines: Some(reply.declines),
            peers: Peers { total: Some(reply.peers), inline: Some(reply.inline_peers) },
            version: reply.version,
            reexecutions: reply.reexecutions,
            feeds: reply.feeds,
            framer: reply.framer,
            taps: reply.taps,
            multicast: reply.multicast,
            pools: reply.pools,
        }
    }
}

impl Report {
    fn of_another_bus() -> Self {
        Self { cause: Some("this bus is not Busway".to_owned()), ..Self::default() }
    }

    fn text(&self) -> String {
        let mut rows =
            vec![("Accelerated".to_owned(), if self.accelerated { "yes" } else { "no" }.to_owned())];
        rows.extend(self.cause.clone().map(|cause| ("Cause".to_owned(), cause)));
        rows.extend(self.version.clone().map(|version| ("Version".to_owned(), version)));
        let mut counts: Vec<_> = [
            ("Re-executions", self.reexecutions),
            ("Kernel messages", self.messages.kernel),
            ("Daemon messages", self.messages.daemon),
            ("Relayed messages", self.messages.relayed),
            ("Peers", self.peers.total.map(u64::from)),
            ("Inline peers", self.peers.inline.map(u64::from)),
        ]
        .into_iter()
        .filter_map(|(label, count)| Some((label.to_owned(), count?)))
        .collect();
        for (label, totals) in [
            ("Declined", &self.declines),
            ("Feeds", &self.feeds),
            ("Framer", &self.framer),
            ("Taps", &self.taps),
            ("Multicast", &self.multicast),
            ("Pools", &self.pools),
        ] {
            let happened = totals.iter().flatten().filter(|&(_, &count)| count != 0);
            counts.extend(happened.map(|(what, &count)| (format!("{label} ({what})"), count)));
        }
        let width = counts.iter().map(|(_, count)| count.to_string().len()).max().unwrap_or(0);
        rows.extend(counts.into_iter().map(|(label, count)| (label, format!("{count:width$}"))));
        output::fields(&rows)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use zbus::{Message, Variant};

    use super::*;

    fn reply_without(key: &str) -> zbus::Result<Report> {
        let mut status = HashMap::from([
            ("Accelerated", Variant::from(true)),
            ("KernelMessages", 12_345_u64.into()),
            ("DaemonMessages", 67_u64.into()),
            ("RelayedMessages", 9_u64.into()),
            ("Declines", HashMap::from([("turn", 8_u64), ("busy", 0)]).into()),
            ("Peers", 3_u32.into()),
            ("InlinePeers", 2_u32.into()),
            ("Version", "1.2.3".into()),
            ("Reexecutions", 5_u64.into()),
            ("Feeds", HashMap::from([("open", 1_u64), ("lost", 0)]).into()),
            ("Framer", HashMap::from([("dropped", 4_u64)]).into()),
            ("FromALaterBus", "ignored".into()),
        ]);
        status.remove(key);
        let message = Message::signal("/", BUSWAY, "Status").build(&status)?;
        Ok(message.body().deserialize::<Reply>()?.into())
    }

    #[test]
    fn the_text_is_aligned_and_lists_only_declines_that_happened() {
        let expected = "\
Accelerated:      yes
Version:          1.2.3
Re-executions:        5
Kernel messages:  12345
Daemon messages:     67
Relayed messages:     9
Peers:                3
Inline peers:         2
Declined (turn):      8
Feeds (open):         1
Framer (dropped):     4
";
        assert_eq!(reply_without("Cause").unwrap().text(), expected);
    }

    #[test]
    fn the_json_lists_every_decline() {
        let expected = concat!(
            r#"{"accelerated":true,"cause":null,"messages":{"kernel":12345,"daemon":67,"relayed":9},"#,
            r#""declines":{"busy":0,"turn":8},"peers":{"total":3,"inline":2},"#,
            r#""version":"1.2.3","reexecutions":5,"feeds":{"lost":0,"open":1},"framer":{"dropped":4}}"#,
            "\n"
        );
        assert_eq!(output::json(&reply_without("Cause").unwrap()).unwrap(), expected);
    }

    #[test]
    fn a_missing_count_is_an_error_and_not_zero() {
        assert!(reply_without("KernelMessages").is_err());
    }

    #[test]
    fn another_bus_has_a_cause_and_no_counts() {
        assert_eq!(Report::of_another_bus().text(), "Accelerated: no\nCause:       this bus is not Busway\n");
    }
}
