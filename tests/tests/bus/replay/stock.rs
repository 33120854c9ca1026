//! Stock clients, recorded by each of the three tools and replayed on each of the three buses.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::process::Command;

use busway_tests::*;
use rustix::process::Signal;
use rustix::thread::CapabilitySet;
use serde_json::json;

use super::{Witness, is_between_peers, replay, report};

pub fn register(suite: &mut Suite) {
    add!(suite, Target::BUSES, [what_each_tool_recorded_crosses_the_bus_again]);
    add!(suite, &[Target::Reference], [what_each_tool_recorded_crosses_dbus_broker_again]);
    add!(suite, &[Target::Reference], [a_private_dbus_daemon_is_measured, a_private_dbus_broker_is_measured]);
    add!(suite, Target::INLINE, [the_kernel_carries_a_replay_unless_the_stand_ins_are_kept_off_the_lane]);
}

const ECHO: &str = "com.example.Echo";
const CALLS: u64 = 200;

#[derive(Clone, Copy, Debug)]
enum Recorder {
    DbusMonitor,
    Busctl,
    Busdctl,
}

struct Recording {
    file: PathBuf,
    /// What a monitor saw meanwhile.
    seen: Vec<Message>,
    _bus: Bus,
}

impl Recorder {
    fn start(self, bus: &Bus, file: &PathBuf) -> Process {
        let (program, words) = match self {
            Self::DbusMonitor => (tool("dbus-monitor"), "--pcap"),
            Self::Busctl => (tool("busctl"), "capture"),
            Self::Busdctl => (binary("busdctl"), "capture"),
        };
        let mut command = Command::new("sh");
        command.args(["-c", r#"exec "$@" > "$0""#]).arg(file).arg(program);
        Process::spawn(command.args(["--address", bus.address(), words]))
    }

    /// The service is older than the recording. The other programs come and go in it.
    fn record(self, target: Target) -> Recording {
        let bus = Bus::start(target);
        let program = |line: &str| {
            let mut words = line.split(' ');
            let mut command = bus.command(tool(words.next().unwrap()));
            command.args(words);
            command
        };
        let _service = Process::spawn(&mut program(&format!("dbus-test-tool echo --name={ECHO}")));
        eventually("the service has its name", || bus.has_owner(ECHO));
        let file = bus.dir().join("capture");
        let mut recorder = self.start(&bus, &file);
        let mark = |word: &str| {
            eventually("the recorder has written the mark", || {
                bus.has_owner(word);
                fs::read(&file).is_ok_and(|bytes| String::from_utf8_lossy(&bytes).contains(word))
            });
        };
        mark("mark.First");
        let mut witness = Witness::new(&bus);

        let mut listener = Process::spawn(&mut program(&format!("gdbus monitor --session --dest {ECHO}")));
        while !listener.line().contains("is owned by") {}
        for line in [
            format!("dbus-test-tool spam --dest={ECHO} --count={CALLS}"),
            format!("dbus-send --session --print-reply --dest={ECHO} /a a.b.FromLibdbus string:one int32:2"),
            format!("busctl --user call {ECHO} /a a.b FromSdBus a{{sv}} 1 key u 7"),
            format!("gdbus call --session -d {ECHO} -o /a -m a.b.FromGDBus 1.5"),
            "busctl --user emit /a a.b Emitted as 2 x y".into(),
        ] {
            run(&mut program(&line)).success();
        }
        assert!(!run(&mut program("busctl --user call com.example.Missing /a a.b Lost")).status.success());
        let seen = witness.seen();
        mark("mark.Last");
        recorder.signal(Signal::TERM);
        recorder.finish();
        Recording { file, seen, _bus: bus }
    }
}

/// What each peer said to the others, and the rules that it added, without what differs from bus to bus: a unique
/// name becomes the order of its first appearance, and a reply's serial that of its call.
fn transcript(seen: &[Message]) -> BTreeMap<String, Vec<String>> {
    let (mut names, mut calls, mut said) = (Vec::new(), Vec::new(), BTreeMap::<_, Vec<_>>::new());
    let mut alias = |name: &str| {
        if name.starts_with(':') && !names.contains(&name.to_owned()) {
            names.push(name.to_owned());
        }
        names.iter().position(|known| known == name).map_or(name.into(), |index| format!("peer {index}"))
    };
    for message in seen.iter().filter(|message| is_between_peers(message)) {
        let (sender, destination) = (message.sender(), message.text(field::DESTINATION));
        calls.extend((message.kind == kind::CALL).then_some((sender, message.serial)));
        let call = calls
            .iter()
            .position(|&(caller, serial)| (caller, Some(serial)) == (destination, message.answers()));
        let texts =
            [field::PATH, field::INTERFACE, field::MEMBER, field::ERROR_NAME].map(|code| message.text(code));
        let Message { kind, flags, args, .. } = message;
        let sender = alias(sender);
        let line = format!("{kind} {flags} to {} {texts:?} {call:?} {args:?}", alias(destination));
        said.entry(sender).or_default().push(line);
    }
    let rules = seen.iter().filter(|message| message.member() == "AddMatch").map(|call| call.args[0].text());
    said.insert("rules".into(), rules.filter(|rule| rule.contains(ECHO)).map(String::from).collect());
    said
}

fn assert_crosses_again(bus: &Bus, source: Target) {
    let mut witness = Witness::alone(bus);
    for recorder in [Recorder::DbusMonitor, Recorder::Busctl, Recorder::Busdctl] {
        let recording = recorder.record(source);
        let (report, seen) = witness.watch(&recording.file);
        let (recorded, replayed) = (transcript(&recording.seen), transcript(&seen));
        assert!(recorded["peer 0"].len() as u64 == CALLS && !recorded["rules"].is_empty(), "{recorded:?}");
        assert_eq!(replayed, recorded, "{recorder:?}");

        // All arrive but the signal, which nobody wants, and the call to the missing name.
        let crossed = seen.iter().filter(|message| is_between_peers(message)).count();
        let (messages, peers) = (&report["messages"], &report["peers"]);
        assert_eq!(json!([messages["received"], peers["disconnected"]]), json!([crossed - 2, 0]), "{report}");
        assert!(seen.iter().any(|message| message.error_name() == "ServiceUnknown"));
        assert!(peers["most_at_once"].as_u64() < peers["total"].as_u64(), "{report}");
    }
}

fn what_each_tool_recorded_crosses_the_bus_again(target: Target) {
    assert_crosses_again(&Bus::start(target), target);
}

fn what_each_tool_recorded_crosses_dbus_broker_again(_: Target) {
    assert_crosses_again(&Bus::broker(), Target::Daemon);
}

#[track_caller]
fn measure(recording: &Recording, options: &[&str]) -> serde_json::Value {
    let report = report(&mut replay(&recording.file, options));
    assert!(report["messages"]["received"].as_u64().unwrap() > 2 * CALLS, "{report}");
    for figure in [&report["time"], &report["cpu"]["bus"], &report["cpu"]["stand_ins"]] {
        assert!(figure.as_f64().unwrap() > 0.0, "{report}");
    }
    assert!(report["cpu"]["machine"].is_f64(), "{report}");
    report
}

fn a_private_dbus_daemon_is_measured(target: Target) {
    let recording = Recorder::DbusMonitor.record(target);
    assert_eq!(measure(&recording, &["--bus", "dbus-daemon"])["lanes"], json!(null));
    let text = run(replay(&recording.file, &["--bus"]).arg(tool("dbus-daemon"))).success();
    assert!(text.contains("\nCPU of the bus:") && !text.contains("kernel"), "{text}");
}

fn a_private_dbus_broker_is_measured(target: Target) {
    require(CapabilitySet::SYS_ADMIN, "a private /run");
    tool("dbus-broker-launch");
    assert_eq!(measure(&Recorder::Busctl.record(target), &["--bus", "dbus-broker"])["lanes"], json!(null));
}

fn the_kernel_carries_a_replay_unless_the_stand_ins_are_kept_off_the_lane(target: Target) {
    let recording = Recorder::DbusMonitor.record(target);
    let setup = Setup::new(target);
    let mut bus = Process::spawn(&mut setup.command());
    let address = bus.line();
    let carried = || {
        let call = Message::driver("GetStatus").interface("org.busway.Bus1");
        Client::connect(&address, Via::Unix).call(call).value().get("KernelMessages").unwrap().number()
    };

    let off = measure(&recording, &["--address", &address, "--no-inline"]);
    assert_eq!(json!([carried(), off["lanes"]["kernel"], off["peers"]["inline"]]), json!([0, 0, 0]));
    assert!(off["lanes"]["daemon"].as_u64().unwrap() > 2 * CALLS, "{off}");

    // The router may leave a message to a daemon that is still busy with the sender, so not all are counted on.
    let on = measure(&recording, &["--address", &address]);
    assert_eq!(on["lanes"]["kernel"], carried());
    assert!(carried() > CALLS && on["peers"]["inline"] == on["peers"]["total"], "{on}");
    let private = measure(&recording, &[]);
    assert!(private["bus"] == "busd" && private["lanes"]["kernel"].as_u64().unwrap() > CALLS, "{private}");
}
