//! `org.busway.Tap1`: a ring with the bus's messages, for whoever may be a monitor.

use busway_shared::tap::KEPT;

use super::inspect::invalid;
use super::{Call, Interface, Sequel, method, monitoring};
use crate::Bus;
use crate::error::Error;
use crate::marshal::Writer;

pub(super) const INTERFACE: Interface = Interface {
    name: "org.busway.Tap1",
    any_path: false,
    optional: true,
    methods: &[method("Open", &["as", "u"], "h", open)],
    signals: &[],
    properties: &[],
};

fn open(bus: &mut Bus, call: &mut Call<'_>) -> Result<Writer, Error> {
    bus.check_oversight(call.from, "the bus's messages")?;
    let texts = monitoring::texts(bus, call)?;
    let kept = call.arguments.u32() as usize;
    if !KEPT.contains(&kept) {
        return Err(invalid(&format!("A tap keeps {} to {} bytes of a message", KEPT.start(), KEPT.end())));
    }
    bus.open_tap(call.asker, (monitoring::rules(bus, texts)?, kept), call.host)?;
    call.sequel = Sequel::AnswerLater;
    Ok(Writer::default())
}
