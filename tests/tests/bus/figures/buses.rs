//! The same traffic of stock clients on each bus, watched live and through each program that captures.

use std::fs::{self, File};
use std::process::Command;

use busway_tests::*;
use serde_json::json;

use super::{Json, interrupted, listening, on_file, parsed, row, serving, shown, traced};

pub fn register(suite: &mut Suite) {
    add!(
        suite,
        Target::ALL,
        [
            stats_counts_by_member_and_by_peer,
            trace_pairs_calls_with_replies,
            a_rule_narrows_a_trace_and_keeps_the_replies,
            the_files_of_stock_tools_give_the_same_figures,
            our_own_capture_gives_them_too_and_names_the_processes,
        ]
    );
    add!(suite, &[Target::Reference], [all_of_that_holds_on_dbus_broker]);
    add!(suite, Target::DAEMON, [a_live_trace_ends_with_its_pipe]);
}

fn all_of_that_holds_on_dbus_broker(_: Target) {
    for test in [
        stats_counts_by_member_and_by_peer,
        trace_pairs_calls_with_replies,
        a_rule_narrows_a_trace_and_keeps_the_replies,
        the_files_of_stock_tools_give_the_same_figures,
        our_own_capture_gives_them_too_and_names_the_processes,
    ] {
        test(&Bus::broker());
    }
}

/// A service that answers, one that does not, and two listeners.
struct Scene {
    echo: Process,
    _hole: Process,
    listeners: [Client; 2],
}

impl Scene {
    fn new(bus: &Bus) -> Self {
        let mut listeners = bus.clients();
        listeners.iter_mut().for_each(|listener| listener.add_match("type='signal',member='Noise'"));
        let program = tool("dbus-test-tool");
        let echo = serving(bus, &program, "echo", "com.example.Echo");
        Self { echo, _hole: serving(bus, &program, "black-hole", "com.example.Hole"), listeners }
    }

    /// Three calls that return, one that fails, one that waits, and two broadcasts, one longer than any snap length.
    fn play(&mut self, bus: &Bus) {
        let send = |words: &str| run(bus.command(tool("dbus-send")).arg("--session").args(words.split(' ')));
        for _ in 0..3 {
            send("--print-reply --dest=com.example.Echo / com.example.Test.Works").success();
        }
        assert!(!send("--print-reply --dest=com.example.Absent / com.example.Test.Fails").status.success());
        self.listeners[0].send(Message::call("com.example.Hole", "Waits"));
        self.listeners[0].sync();
        for len in [10, 5000] {
            send(&format!("/ com.example.Test.Noise string:{}", "x".repeat(len))).success();
            self.listeners.iter_mut().for_each(|listener| assert_eq!(listener.recv().member(), "Noise"));
        }
    }
}

#[track_caller]
fn assert_counted(stats: &Json) {
    let member = |kind, name| row(&stats["members"], json!({ "type": kind, "member": name }));
    for (kind, name, count) in
        [("call", "Works", 3), ("return", "Works", 3), ("error", "Fails", 1), ("signal", "Noise", 2)]
    {
        assert_eq!(member(kind, name)["messages"], count, "{kind} {name}");
    }
    assert!((5000..5200).contains(&member("signal", "Noise")["peak_size"].as_u64().unwrap()));
    assert_eq!(row(&stats["sizes"]["buckets"], json!({ "from": 4097 }))["count"], 1);
    assert_eq!(row(&stats["peers"], json!({ "name": "com.example.Echo" }))["sent"]["messages"], 3);
}

#[track_caller]
fn assert_paired(printed: &str) {
    let (calls, summary) = traced(printed);
    assert_eq!(row(&calls, json!({ "member": "Waits" }))["outcome"], "unanswered");
    assert_eq!(
        row(&calls, json!({ "member": "Fails" }))["error"],
        "org.freedesktop.DBus.Error.ServiceUnknown"
    );
    let works =
        row(&summary["methods"], json!({ "member": "Works", "calls": 3, "errors": 0, "unanswered": 0 }));
    assert_eq!(works["callee"]["name"], "com.example.Echo");
    assert!(works["reply_microseconds"]["mean"].is_number());
    row(&summary["methods"], json!({ "member": "Waits", "unanswered": 1, "reply_microseconds": null }));
}

fn stats_counts_by_member_and_by_peer(bus: &Bus) {
    let mut scene = Scene::new(bus);
    let watcher = listening(bus, "stats --json");
    let has_tap = watcher.log().contains("the tap");
    let knows_recipients = !watcher.log().contains("nor who gets a broadcast");
    scene.play(bus);
    let stats = parsed(&interrupted(bus, watcher));
    assert_counted(&stats);
    row(&stats["peers"], json!({ "pid": scene.echo.id(), "process": "dbus-test-tool" }));
    let noise = row(&stats["members"], json!({ "member": "Noise" }));
    assert_eq!([noise["wakeups"].is_number(), noise["inline"].is_number(), stats["lost"] == 0], [has_tap; 3]);
    let sums =
        json!([noise["peak_recipients"], noise["recipients"], stats["total"]["recipients"].is_number()]);
    assert_eq!(sums, if knows_recipients { json!([2, 4, true]) } else { json!([null, null, false]) });
}

fn trace_pairs_calls_with_replies(bus: &Bus) {
    let mut scene = Scene::new(bus);
    let watcher = listening(bus, "trace --json");
    let drawer = listening(bus, "trace --timeline timeline.json");
    let has_tap = watcher.log().contains("the tap");
    scene.play(bus);
    assert_paired(&interrupted(bus, watcher));

    assert!(interrupted(bus, drawer).starts_with("CALLS"));
    let events = parsed(&fs::read_to_string(bus.dir().join("timeline.json")).unwrap());
    let named = |name| events.as_array().unwrap().iter().filter(move |event| event["name"] == name);
    let echo =
        named("process_name").find(|event| event["args"].to_string().contains("com.example.Echo")).unwrap();
    assert_eq!(named("call com.example.Test.Works").count(), 3);
    for call in named("call com.example.Test.Works") {
        assert_eq!(call["args"]["lane"].is_string(), has_tap);
        row(&events, json!({ "bind_id": call["bind_id"], "flow_in": true, "pid": echo["pid"] }));
    }
}

fn a_rule_narrows_a_trace_and_keeps_the_replies(bus: &Bus) {
    let mut scene = Scene::new(bus);
    let watcher = listening(bus, "trace --json --match member='Works'");
    scene.play(bus);
    let (_, summary) = traced(&interrupted(bus, watcher));
    assert_eq!(row(&summary["methods"], json!({}))["calls"], 3);
    assert_eq!(summary["methods"][0]["unanswered"], 0);
}

fn the_files_of_stock_tools_give_the_same_figures(bus: &Bus) {
    let mut scene = Scene::new(bus);
    let files = ["dbus-monitor.pcap", "busctl.pcapng"].map(|name| bus.dir().join(name));
    let recorders = [("dbus-monitor", "--pcap"), ("busctl", "capture")].into_iter().zip(&files);
    let recorders = recorders.map(|((program, verb), file)| {
        File::create(file).unwrap();
        let mut command = Command::new("sh");
        command.args(["-c", r#"exec "$@" >"$0""#]).arg(file).arg(tool(program));
        Process::spawn(command.args(["--address", bus.address(), verb]))
    });
    let recorders: Vec<_> = recorders.collect();
    let mut marker = bus.client();
    let mut mark = |member: &str| {
        eventually("both have the mark", || {
            marker.send(Message::signal(member));
            files.iter().all(|file| String::from_utf8_lossy(&fs::read(file).unwrap()).contains(member))
        });
    };
    mark("TheBeginning");
    scene.play(bus);
    mark("TheEnd");
    drop(recorders);

    for file in &files {
        let stats = parsed(&shown("stats --json", file));
        assert_counted(&stats);
        assert!(stats["total"]["recipients"].is_null() && stats["lost"].is_null(), "{stats}");
        assert_eq!(stats["recipients"], json!({ "buckets": [], "unknown": stats["total"]["messages"] }));
        assert_paired(&shown("trace --json", file));
        let page = shown("report", file);
        assert!(["Works", "Noise", "Waits", "unanswered"].iter().all(|word| page.contains(word)));

        let whole = fs::read(file).unwrap();
        let last_noise = whole.windows(100).rposition(|bytes| bytes == [b'x'; 100]).unwrap();
        fs::write(file, &whole[..last_noise]).unwrap();
        let output = run(&mut on_file("stats --json", file));
        assert!(output.stderr.contains("is cut off"), "{output:?}");
        row(&parsed(&output.success())["members"], json!({ "member": "Noise", "messages": 1 }));
    }
}

fn our_own_capture_gives_them_too_and_names_the_processes(bus: &Bus) {
    let mut scene = Scene::new(bus);
    let recorder = listening(bus, "capture --output own.pcapng");
    scene.play(bus);
    interrupted(bus, recorder);
    let file = bus.dir().join("own.pcapng");
    assert_counted(&parsed(&shown("stats --json", &file)));
    assert_paired(&shown("trace --json", &file));
    assert!(shown("report", &file).contains("com.example.Echo (dbus-test-tool)"));
}

fn a_live_trace_ends_with_its_pipe(bus: &Bus) {
    let (_, closed) = std::io::pipe().unwrap();
    let mut command = Command::new(binary("busdctl"));
    let mut tracer = command
        .args(["--address", bus.address(), "trace"])
        .stdout(closed)
        .stderr(std::process::Stdio::null())
        .spawn()
        .unwrap();
    let mut client = bus.client();
    eventually("trace ends", || {
        client.sync();
        tracer.try_wait().unwrap().is_some()
    });
    assert!(tracer.wait().unwrap().success());
}
