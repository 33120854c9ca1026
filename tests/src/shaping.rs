//! Calls to the shaper's service, and what it says of itself.

use std::net::SocketAddr;

use crate::{Bus, Message, Value};

/// Both a bus name and an interface.
pub const SHAPER: &str = "org.busway.Shaper1";
pub const SHAPER_PATH: &str = "/org/busway/Shaper1";

pub const TCMMD: &str = "org.tcmmd";
pub const TCMMD_PATH: &str = "/org/tcmmd/ManagedConnections";
pub const TCMMD_INTERFACE: &str = "org.tcmmd.ManagedConnections";

/// The application's own end of a flow, and the other.
pub type Ends = [SocketAddr; 2];

pub fn shaper(member: &str) -> Message {
    Message::call(SHAPER, member).path(SHAPER_PATH).interface(SHAPER)
}

pub fn tcmmd(member: &str) -> Message {
    Message::call(TCMMD, member).path(TCMMD_PATH).interface(TCMMD_INTERFACE)
}

fn with_ends(call: Message, ends: Ends, port: fn(u16) -> Value) -> Message {
    call.args(ends.into_iter().flat_map(|end| [Value::Str(end.ip().to_string()), port(end.port())]))
}

pub fn set_policy(ends: Ends, bitrate: u32, fill: f64) -> Message {
    with_ends(tcmmd("SetPolicy"), ends, |port| Value::U32(port.into())).arg(bitrate).arg(Value::Double(fill))
}

pub fn set_fixed_policy(ends: Ends, stream: u32, background: u32) -> Message {
    with_ends(tcmmd("SetFixedPolicy"), ends, |port| Value::U32(port.into())).arg(stream).arg(background)
}

pub fn set_stream(name: &str, protocol: &str, ends: Ends, bitrate: u64, fill: f64) -> Message {
    with_ends(shaper("SetStream").arg(name).arg(protocol), ends, Value::U16)
        .args([Value::U64(bitrate), Value::Double(fill)])
}

/// The answer to `GetStatus`.
pub struct Shaping(pub Value);

impl Shaping {
    pub fn of(bus: &Bus) -> Self {
        Self(bus.ask(shaper("GetStatus")).value())
    }

    pub fn streams(&self) -> &[Value] {
        self.0.get("Streams").expect("Streams").items()
    }

    pub fn interface(&self, name: &str) -> &Value {
        named(self.0.get("Interfaces"), name)
    }

    /// The limit of an interface's background, in bit/s.
    pub fn limit(&self, interface: &str) -> Option<u64> {
        named(self.interface(interface).get("Classes"), "background").get("Limit").map(Value::number)
    }
}

fn named<'a>(list: Option<&'a Value>, name: &str) -> &'a Value {
    let found = list.into_iter().flat_map(Value::items).find(|item| item.get("Name") == Some(&name.into()));
    found.unwrap_or_else(|| panic!("there is no {name} in {list:?}"))
}
