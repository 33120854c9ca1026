//! `busdctl status PEER`.

use anyhow::{Context, Result};
use serde::Serialize;

use crate::bus::Bus;
use crate::output::{self, Table, UNKNOWN};
use crate::survey::{self, Peer};

#[derive(Serialize)]
struct Report<'a> {
    complete: bool,
    #[serde(flatten)]
    peer: &'a Peer,
    command: Option<Vec<String>>,
}

pub fn show(bus: &Bus, name: &str) -> Result<()> {
    let peers = bus.with_connection(async |connection| {
        survey::peers(connection, survey::resolve(connection, Some(name)).await?.as_deref()).await
    })?;
    let peer = peers.rows.first().with_context(|| format!("{name} has just left the bus"))?;
    let report = Report { complete: peers.is_complete, peer, command: survey::command_line(&peer.process) };
    output::show(&report, || report.text())?;
    peers.warn_if_partial("figures");
    Ok(())
}

fn known(value: Option<impl ToString>) -> String {
    value.map_or_else(|| UNKNOWN.into(), |value| value.to_string())
}

impl Report<'_> {
    fn text(&self) -> String {
        let Self { peer, command, .. } = self;
        let mut rows = vec![("Connection", peer.connection.clone())];
        rows.extend(peer.names.iter().map(|name| ("Name", name.clone())));
        rows.extend(peer.queued_names.iter().flatten().map(|name| ("Waits for", name.clone())));
        rows.extend([
            ("PID", known(peer.process.pid)),
            ("Process", known(peer.process.name.as_ref())),
            ("Command", known(command.as_ref().map(|words| words.join(" ")))),
            ("User", known(peer.user.clone().or(peer.uid.map(|uid| uid.to_string())))),
            ("Unit", known(peer.process.unit.as_ref())),
            ("Lane", known(peer.lane.as_ref())),
        ]);
        rows.extend(peer.why.clone().map(|why| ("Not inline", why)));
        rows.extend([
            ("Queued messages", known(peer.queue.messages)),
            ("Queued bytes", known(peer.queue.bytes)),
            ("Queued descriptors", known(peer.queue.descriptors)),
            ("Kernel messages", known(peer.kernel_messages)),
        ]);
        let mut rows: Vec<_> = rows.into_iter().map(|(label, value)| (label.to_owned(), value)).collect();
        let declines = peer.declines.iter().flatten().filter(|&(_, &count)| count != 0);
        rows.extend(declines.map(|(reason, count)| (format!("Declined ({reason})"), count.to_string())));

        let mut limits = Table::new(["LIMIT", ">USED", ">MAXIMUM"]);
        for (name, limit) in &peer.limits {
            limits.row([name.into(), limit.used.into(), limit.max.into()]);
        }
        let fields = output::fields(&rows);
        if peer.limits.is_empty() { fields } else { format!("{fields}\n{}", limits.text()) }
    }
}
