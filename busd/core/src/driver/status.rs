//! `org.busway.Bus1`: whether the bus is accelerated, what each lane has carried, and its re-execution.

use super::{Call, Interface, Sequel, method};
use crate::Bus;
use crate::error::Error;
use crate::marshal::{Value, Writer};

pub(super) const INTERFACE: Interface = Interface {
    name: "org.busway.Bus1",
    any_path: false,
    optional: true,
    methods: &[
        method("GetStatus", &[], "a{sv}", status),
        method("Reexecute", &[], "", reexecute).privileged(),
    ],
    signals: &[],
    properties: &[],
};

fn status(bus: &mut Bus, call: &mut Call<'_>) -> Result<Writer, Error> {
    let status = call.host.status();
    // The cause may quote the kernel, and a NUL in a string would make the reply invalid.
    let cause = status.cause.map(|cause| cause.replace('\0', " "));
    let members = bus.pools.active.iter().map(|name| bus.names.owners(name).count() as u64).sum();
    let pools = [
        ("active", bus.pools.active.len() as u64),
        ("members", members),
        ("kernel-calls", status.dispatched),
        ("daemon-calls", bus.pools.total),
    ];
    Ok(Writer::dictionary([
        ("Accelerated", Some(Value::Bool(cause.is_none()))),
        ("Cause", cause.as_deref().map(Value::Str)),
        ("KernelMessages", Some(Value::U64(status.kernel_messages))),
        ("DaemonMessages", Some(Value::U64(status.daemon_messages))),
        ("RelayedMessages", Some(Value::U64(bus.relayed))),
        ("Declines", Some(Value::Counts(&status.declines))),
        ("Peers", Some(Value::U32(bus.peers.named().try_into().unwrap_or(u32::MAX)))),
        ("InlinePeers", Some(Value::U32(status.inline_peers))),
        ("Version", Some(Value::Str(env!("CARGO_PKG_VERSION")))),
        ("Reexecutions", Some(Value::U64(bus.reexecution.count))),
        ("Feeds", Some(Value::Counts(&status.feeds))),
        ("Taps", Some(Value::Counts(&status.taps))),
        ("Multicast", Some(Value::Counts(&status.multicast))),
        ("Pools", Some(Value::Counts(&pools))),
        ("Framer", status.framer.as_deref().map(Value::Counts)),
    ]))
}

fn reexecute(bus: &mut Bus, call: &mut Call<'_>) -> Result<Writer, Error> {
    bus.request_reexecution(call.asker, call.host)?;
    call.sequel = Sequel::AnswerLater;
    Ok(Writer::default())
}
