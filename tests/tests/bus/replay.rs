//! `busdctl replay`. What it reports is checked against a monitor on the bus that it plays to.

mod guards;
mod script;
mod stock;
mod stories;

use std::path::Path;
use std::process::Command;

use busway_tests::*;

use crate::monitors::MONITORING;

pub fn register(suite: &mut Suite) {
    suite.full_only(|suite| {
        for register in [stock::register, stories::register, guards::register] {
            register(suite);
        }
    });
}

/// Neither of the default buses exists for it.
fn replay(capture: &Path, options: &[&str]) -> Command {
    let mut command = Command::new(binary("busdctl"));
    command.arg("replay").arg(capture).args(options).env_remove("LD_PRELOAD").env_remove("BUSWAY_INLINE");
    let nowhere = format!("unix:path={}", capture.with_file_name("no-bus").display());
    command.env("DBUS_SESSION_BUS_ADDRESS", &nowhere).env("DBUS_SYSTEM_BUS_ADDRESS", &nowhere);
    command
}

/// Runs a replay, whose report must account for every record.
#[track_caller]
fn report(command: &mut Command) -> serde_json::Value {
    let report: serde_json::Value = serde_json::from_str(&run(command.arg("--json")).success()).unwrap();
    let messages = &report["messages"];
    let skipped = messages["skipped"].as_object().unwrap().values();
    let counts = skipped.chain([&messages["sent"], &messages["expected_from_bus"]]);
    assert_eq!(messages["recorded"], counts.map(|count| count.as_u64().unwrap()).sum::<u64>(), "{report}");
    report
}

fn become_monitor(rule: &str) -> Message {
    Message::driver("BecomeMonitor").interface(MONITORING).arg(Value::array("s", [rule.into()])).arg(0_u32)
}

/// A monitor. It has no name, so a replay does not take it for a user of the bus.
struct Witness {
    address: String,
    monitor: Client,
}

impl Witness {
    fn new(bus: &Bus) -> Self {
        let mut monitor = Client::connect(bus.address(), Via::Unix);
        assert_eq!(monitor.call(become_monitor("")).kind, kind::RETURN);
        Self { address: bus.address().into(), monitor }
    }

    /// Leaves the bus without peers: its observer becomes a monitor of nothing.
    fn alone(bus: &Bus) -> Self {
        assert_eq!(bus.ask(become_monitor("member='Nothing'")).kind, kind::RETURN);
        Self::new(bus)
    }

    /// All that has crossed the bus since the last time.
    fn seen(&mut self) -> Vec<Message> {
        let mut last = Client::connect(&self.address, Via::Unix);
        last.send(Message::signal("End"));
        let name = last.name();
        let mut last = Some(last);
        let mut seen = Vec::new();
        loop {
            let message = self.monitor.recv();
            match (message.member(), message.args.first()) {
                ("End", _) => last = None,
                ("NameOwnerChanged", Some(who)) if last.is_none() && who.text() == name => return seen,
                _ => seen.push(message),
            }
        }
    }

    /// Plays a capture, and gives the report and what crossed the bus.
    #[track_caller]
    fn watch(&mut self, capture: &Path) -> (serde_json::Value, Vec<Message>) {
        (report(&mut replay(capture, &["--address", &self.address])), self.seen())
    }
}

/// dbus-broker's launcher calls systemd when it pleases.
fn is_between_peers(message: &Message) -> bool {
    message.sender() != DRIVER
        && ![DRIVER, "org.freedesktop.systemd1"].contains(&message.text(field::DESTINATION))
}
