//! `busdctl stats`, `trace` and `report`: on every bus, on the files of other tools, and on files made by hand.

mod buses;
mod files;
mod hostile;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use busway_tests::*;
use serde_json::Value as Json;

pub fn register(suite: &mut Suite) {
    for register in [buses::register, files::register, hostile::register] {
        register(suite);
    }
}

/// busdctl with a capture, and so with no bus to reach.
fn on_file(words: &str, file: &Path) -> Command {
    let mut command = Command::new(binary("busdctl"));
    command.args(["--address", "unix:path=/dev/null/absent"]).args(words.split(' ')).arg(file);
    command
}

#[track_caller]
fn shown(words: &str, file: &Path) -> String {
    run(&mut on_file(words, file)).success()
}

#[track_caller]
fn parsed(text: &str) -> Json {
    serde_json::from_str(text).expect(text)
}

/// The one of `rows` that has all of `wanted`'s values.
#[track_caller]
fn row(rows: &Json, wanted: Json) -> &Json {
    let fits = |row: &&Json| wanted.as_object().unwrap().iter().all(|(key, value)| row[key] == *value);
    let found: Vec<_> = rows.as_array().unwrap().iter().filter(fits).collect();
    assert_eq!(found.len(), 1, "{wanted} in {rows:#}");
    found[0]
}

/// The calls and the summary in the JSON of `trace`.
#[track_caller]
fn traced(text: &str) -> (Json, Json) {
    let mut lines: Vec<_> = text.lines().map(parsed).collect();
    let summary = lines.pop().unwrap();
    assert_eq!(summary["type"], "summary");
    (lines.into(), summary)
}

/// A pcap file made by hand, so that its times are known.
struct Pcap(Vec<u8>);

impl Pcap {
    fn new() -> Self {
        Self([0xa1b2_c3d4, 0x0004_0002, 0, 0, 1 << 27, 231].map(u32::to_le_bytes).concat())
    }

    fn add(&mut self, microseconds: u32, sender: &str, message: Message) {
        let serial = message.serial.max(1);
        let bytes = message.serial(serial).with(field::SENDER, sender).encode();
        let len = u32::try_from(bytes.len()).unwrap();
        let time = [1_000_000_000 + microseconds / 1_000_000, microseconds % 1_000_000];
        self.0.extend([time[0], time[1], len, len].map(u32::to_le_bytes).concat().into_iter().chain(bytes));
    }

    fn save(&self, directory: impl AsRef<Path>) -> PathBuf {
        let file = directory.as_ref().join("made.pcap");
        fs::write(&file, &self.0).unwrap();
        file
    }
}

/// Starts a program that listens to the bus, and waits until it does.
fn listening(bus: &Bus, words: &str) -> Process {
    let mut command = Command::new(binary("busdctl"));
    command.args(["--address", bus.address()]).args(words.split(' ')).current_dir(bus.dir());
    let mut process = Process::spawn(&mut command);
    eventually("busdctl listens", || {
        assert!(process.is_running(), "{}", process.log());
        process.log().contains("listening")
    });
    process
}

/// Interrupts it once the bus has passed on all that went before.
fn interrupted(bus: &Bus, mut process: Process) -> String {
    bus.client().sync();
    process.signal(rustix::process::Signal::INT);
    process.finish().success()
}

/// Starts `dbus-test-tool echo` or `black-hole`, perhaps through a link.
fn serving(bus: &Bus, program: &Path, mode: &str, name: &str) -> Process {
    let service = Process::spawn(bus.command(program).args([mode, &format!("--name={name}")]));
    eventually("the service has its name", || bus.has_owner(name));
    service
}
